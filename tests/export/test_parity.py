from tksg.datasets.loading import read_splits
from tksg_export.parity import measure_parity


def test_a_bundle_writes_what_a_plain_search_in_pytorch_writes(tiny_bundle, tiny_dataset):
    parity = measure_parity(tiny_bundle, read_splits(tiny_dataset)[1], lambda *_: None)
    assert (parity.studies, parity.same_tokens, parity.recall) == (22, 1, 1)
    assert parity.drift < 1e-4
