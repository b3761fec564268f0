"""What every back end must do. `stand-in` runs the GPU's graphs, buffers and loop on the CPU; it is no GPU."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from tiny import chest
from tksg.arrays import sigmoid
from tksg.backends import OutOfMemoryError
from tksg.backends.cache import compiled
from tksg.backends.cpu import CpuBackend
from tksg.backends.gpu.discovery import Gpu, Gpus
from tksg.backends.gpu.stand_in import StandInBackend
from tksg.backends.self_test import self_test
from tksg.bundle.tokenizer import SENTENCE
from tksg.drafting.chest_check.network import resized
from tksg.errors import TksgError
from tksg.inference.choice import choose_backend
from tksg.inference.plan import plan
from tksg.inference.stages import Inference, Request, following
from tksg.inference.trial import Trial
from tksg_bench.backends import EagerBackend
from tksg_export.torch_backend import TorchBackend, TorchBucket

BACKENDS = {
    "cpu": CpuBackend,
    "stand-in": StandInBackend,
    "torch": TorchBackend,
    "torch-float16": lambda bundle: TorchBackend(bundle, half=True),
}


def requests(inference, count=7):
    side = inference.manifest.preprocessing.picture_side
    views = inference.encode([resized(chest(number).astype(np.float32) / 255, side) for number in range(count + 1)])
    plans = [plan(names, inference.vocabulary) for names in (["Cardiomegaly"], ["Pleural Effusion", "Pneumothorax"])]
    return [Request(views[n : n + 1 + (n % 3 == 0)], plan=following(plans[n % 2])) for n in range(count)]


def texts(answers):
    return [answer.hypothesis.tokens for answer in answers]


@pytest.fixture(scope="module")
def expected(tiny_bundle):
    eager = Inference(tiny_bundle, EagerBackend(tiny_bundle))
    return eager.answer(requests(eager))


@pytest.fixture(scope="module", params=BACKENDS)
def inference(request, tiny_bundle):
    return Inference(tiny_bundle, BACKENDS[request.param](tiny_bundle))


def test_it_gives_what_eager_pytorch_gives(inference, expected):
    answers = inference.answer(requests(inference))
    assert len({tuple(text) for text in texts(expected)}) > 1
    assert texts(answers) == texts(expected)
    for ours, theirs in zip(answers, expected, strict=True):
        assert sigmoid(ours.detection.logits) == pytest.approx(sigmoid(theirs.detection.logits), abs=0.01)


def test_a_study_does_not_depend_on_its_batch(inference):
    asked = requests(inference)
    alone = [inference.answer([request])[0] for request in asked]
    assert texts(inference.answer(asked[::-1]))[::-1] == texts(alone)


def test_the_text_follows_its_plan_and_avoids_banned_words(inference):
    words = inference.vocabulary
    request, opening = requests(inference, 1)[0], words.encode("No pneumothorax.")
    planned, free = inference.answer(
        [
            replace(request, plan=following([*opening, SENTENCE, *opening])),
            replace(request, banned=[words.ids["heart"]]),
        ]
    )
    tokens = planned.hypothesis.tokens
    second_ends = tokens.index(words.stop, len(opening)) + 1
    assert tokens[: len(opening)] == tokens[second_ends : second_ends + len(opening)] == opening
    assert words.ids["heart"] not in free.hypothesis.tokens


def test_a_study_that_is_not_finite_fails_alone_and_leaves_nothing_behind(inference, expected):
    asked = requests(inference)[:4]
    view = asked[0].views[0]
    answers = inference.answer([Request([replace(view, features=view.features * np.nan)]), *asked[1:]])
    assert not np.isfinite(answers[0].detection.maps).all()
    assert texts(answers[1:]) == texts(expected[1:4])
    assert texts(inference.answer(asked)) == texts(expected[:4])


def test_running_out_of_memory_halves_the_batch_until_one_study_does_not_fit(tiny_bundle, expected):
    class Small(StandInBackend):
        room = 2

        def bucket(self, size):
            if size > self.room:
                raise OutOfMemoryError("full")
            return super().bucket(size)

    inference = Inference(tiny_bundle, backend := Small(tiny_bundle))
    asked = requests(inference)
    assert texts(inference.answer(asked)) == texts(expected)
    assert backend.image_rows == backend.study_rows == 2
    backend.release()
    backend.room = 0
    with pytest.raises(OutOfMemoryError, match="--backend cpu"):
        inference.answer(asked)


def test_the_loop_looks_at_the_device_every_eighth_step_only(tiny_bundle, monkeypatch):
    inference = Inference(tiny_bundle, backend := StandInBackend(tiny_bundle))
    asked, space, reads = requests(inference, 1), backend.workspace(1), []
    read = space.bucket.read
    monkeypatch.setattr(space.bucket, "read", lambda name: reads.append(name) or read(name))
    inference.answer(asked)
    assert 8 * reads.count("done") == read("position")[0] >= 8
    buffers = space.bucket.buffers
    assert buffers["cache_keys_0"].address == buffers["next_cache_keys_0"].address


def test_a_back_end_that_gives_zeros_fails_the_self_test(tiny_bundle):
    backend = TorchBackend(tiny_bundle)
    encode = backend.stages["encode"]
    backend.stages["encode"] = lambda inputs: {name: 0 * value for name, value in encode(inputs).items()}
    with pytest.raises(TksgError, match="encode graph is off by 100%"):
        self_test(tiny_bundle, backend)


def idle_replays(backend, monkeypatch):
    start = TorchBucket.start
    monkeypatch.setattr(TorchBucket, "start", lambda bucket, graph: start(bucket, graph) and (lambda: None))


def first_row_for_all(backend, monkeypatch):
    encode = backend.stages["encode"]
    backend.stages["encode"] = lambda inputs: {name: x[:1].expand_as(x) for name, x in encode(inputs).items()}


def constant_query(backend, monkeypatch):
    encode = backend.stages["encode"]
    backend.stages["encode"] = lambda inputs: (found := encode(inputs)) | {"query": torch.ones_like(found["query"])}


def lost_cache(backend, monkeypatch):
    step = backend.stages["step"]
    backend.stages["step"] = lambda state: step({n: 0 * x if n.startswith("cache_") else x for n, x in state.items()})


@pytest.mark.parametrize("fault", [idle_replays, first_row_for_all, constant_query, lost_cache])
def test_a_broken_back_end_fails_the_self_test_before_its_first_batch(fault, tiny_bundle, monkeypatch):
    fault(backend := TorchBackend(tiny_bundle), monkeypatch)
    with pytest.raises(TksgError, match=r"With a batch of 2.*failed the self-test"):
        backend.workspace(2)


def test_torch_compile_traces_each_stage_whole(tiny_bundle, expected):
    backend = TorchBackend(tiny_bundle)
    backend.image_rows = backend.study_rows = 1
    backend.compiled = {
        graph: torch.compile(stage, backend="aot_eager", fullgraph=True) for graph, stage in backend.stages.items()
    }
    inference = Inference(tiny_bundle, backend)
    assert texts(inference.answer(requests(inference))) == texts(expected)
    assert not backend.remarks


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
@pytest.mark.parametrize("name", ["cuda", "tensorrt"])
def test_a_back_end_asked_for_by_name_never_falls_back(name, tiny_bundle):
    with pytest.raises(TksgError, match=f"{name} cannot run.*NVIDIA GPU.*--backend cpu"):
        choose_backend(tiny_bundle, name)


def test_auto_takes_the_fastest_that_passes_and_says_why(tiny_bundle, monkeypatch, tmp_path):
    monkeypatch.setenv("TKSG_CACHE", str(tmp_path))  # `doctor` leaves real trials in the shared one
    trials = {
        "cuda": Trial("cuda", "It failed the self-test."),
        "tensorrt": Trial("tensorrt", "Install the extra."),
        "torch": Trial("torch", milliseconds=5),
        "cpu": Trial("cpu", milliseconds=90),
    }
    monkeypatch.setattr("tksg.inference.choice.find_gpus", lambda: Gpus((Gpu("H100", 89, 8192, (13, 0)),)))
    monkeypatch.setattr("tksg.inference.trial.trial", lambda bundle, name: trials[name])
    choice = choose_backend(tiny_bundle, "auto")
    assert choice.name == "torch"
    assert "torch 5.0 ms, cpu 90.0 ms" in choice.note
    assert "cuda: It failed the self-test." in choice.note
    trials["torch"] = Trial("torch", "Install the extra.")
    assert "The H100 is not used" in choose_backend(tiny_bundle, "auto").note


def test_a_gpu_with_no_driver_is_named(tiny_bundle, monkeypatch):
    monkeypatch.setattr("tksg.inference.choice.find_gpus", lambda: Gpus(problem="its driver is not installed"))
    assert "GPU is not used: its driver is not installed" in choose_backend(tiny_bundle, "auto").note


def test_a_compiled_file_is_built_once_and_again_when_stale_damaged_or_interrupted(tmp_path):
    built = []

    def load(key, fail=False):
        def build(path):
            path.write_text(json.dumps(key))
            if fail:
                raise KeyboardInterrupt
            built.append(key)

        with compiled("engine", key, build, tmp_path) as path:
            assert json.loads(path.read_text()) == key
            return path

    with pytest.raises(KeyboardInterrupt):
        load("sm86", fail=True)
    assert not list(tmp_path.iterdir())
    assert load("sm86") == load("sm86") != load("sm89")
    load("sm86").write_text("damaged")
    load("sm86")
    assert built == ["sm86", "sm89", "sm86"]
