import pytest

import stand_in
from films import write_png
from tksg.datasets.loading import Example
from tksg.errors import TksgError
from tksg_bench.folder import lay_out, measure


def test_a_few_studies_are_repeated_into_a_folder_and_all_are_measured(tmp_path):
    example = Example("a", (write_png(tmp_path / "0.png", 0), write_png(tmp_path / "1.png", 1)), "", "test", "a")
    manifest = lay_out([example], 5, tmp_path / "in")
    found = measure(manifest, tmp_path / "out", [], stand_in.COMMAND)
    assert (found.studies, found.reported) == (5, 5)
    assert 0 < found.first_seconds <= found.seconds
    assert found.peak_bytes > 0
    with pytest.raises(TksgError, match="status 2"):
        measure(manifest, tmp_path / "out", ["--format", "docx"], stand_in.COMMAND)
