import json

import pytest
from PIL import Image

from commands import tksg
from films import write_dicom
from tksg.errors import TksgError


def test_drawn_films_go_through_every_stage_in_each_precision_and_batch_size(tmp_path):
    options = "--backend", "cpu", "--backend", "cpu-float32", "--batch-size", 1, "--batch-size", 2, "--studies", 4
    result = tksg("bench", *options, "--json", "--plot", tmp_path / "speed.png")
    found = json.loads(result.stdout)
    assert (result.exit_code, found["version"], found["not_measured"]) == (0, 1, {})
    assert {"processor", "python", "tksg", "bundle"} <= found["machine"].keys()
    rows = [(row["precision"], row["batch_size"], row["calls"], row["reported"]) for row in found["rows"]]
    assert rows == [("int8", 1, 4, 4), ("int8", 2, 2, 4), ("float32", 1, 4, 4), ("float32", 2, 2, 4)]
    for row in found["rows"]:
        latency, stages = row["latency_ms"], row["stages_ms"]
        assert 0 < latency["p50"] <= latency["p95"] <= latency["p99"]
        assert list(stages) == ["read", "trunk", "check", "retrieve", "guide", "search", "text"]
        assert min(*stages.values(), row["studies_a_second"], row["start_up_s"], row["peak_mib"]) > 0
        if row["calls"] == 2:  # whose median is their mean
            assert 2 * sum(stages.values()) == pytest.approx(latency["p50"], abs=0.1)
    assert Image.open(tmp_path / "speed.png").width > 1000


def test_a_site_is_told_of_refused_studies_and_of_back_ends_that_cannot_run_and_no_patient_is_named(tmp_path):
    write_dicom(tmp_path / "Smith.dcm", PatientID="P4711")
    options = "--backend", "cpu", "--backend", "tensorrt-int8", "--batch-size", 1, "--studies", 2
    result = tksg("bench", tmp_path, *options)
    assert "Only 0 of 2 studies were reported" in result.stdout
    assert all(heading in result.stdout for heading in ("p99 ms", "studies/s", "peak MiB", "search"))
    assert ("tensorrt-int8: not measured." in result.stdout) == (result.exit_code == 1)
    assert not any(secret in result.output for secret in ("Smith", "P4711", str(tmp_path)))
    assert [path.name for path in tmp_path.iterdir()] == ["Smith.dcm"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--backend", "gpu"], "'gpu' is not a back end"),
        (["--batch-size", 9, "--studies", 8], "Raise --studies"),
        (["--plot", "speed.docx"], "Cannot draw"),
        (["--plot", "missing/speed.png"], "Cannot draw"),
        (["--plot", "film.png"], "Name a new"),
        (["missing"], "does not exist"),
        (["."], "No study here can be read"),
    ],
)
def test_bad_options_are_refused_before_anything_is_timed(options, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "film.png").write_text("no picture")
    with pytest.raises(TksgError, match=cause):
        tksg("bench", *options)
