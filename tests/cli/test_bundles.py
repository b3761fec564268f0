"""From a manifest to reports, through the commands."""

import json
import shutil

import cv2
import pytest

from commands import tksg
from tiny import chest
from tksg.bundle.manifest import WEIGHTS, Bundle
from tksg.errors import TksgError
from tksg_calibration.compression import gate
from tksg_train.checkpoints import load_model, read_run


@pytest.fixture(scope="module")
def exported(tiny_run, tmp_path_factory):
    out = tmp_path_factory.mktemp("exported") / "site"
    assert "100.0% of its texts are PyTorch's" in tksg("export", tiny_run, "--out", out).output
    return out


def enlarged_hearts(model, folder):
    images = [folder / f"{number}.png" for number in range(46, 50)]
    for image in images:  # the data set's own are small enough to be skipped as thumbnails
        cv2.imwrite(str(image), chest(int(image.stem)).repeat(4, 0).repeat(4, 1))
    tksg("report", *images, "--model", model, "--out", folder / "out")
    records = [json.loads(line) for line in (folder / "out" / "reports.jsonl").read_text().splitlines()]
    assert {record["model"]["name"] for record in records} == {model.name}
    return [record["findings"]["Cardiomegaly"]["present"] is True for record in records]


def test_a_trained_and_quantised_model_reports_what_the_pictures_show(exported, tiny_dataset, tmp_path):
    tksg("quantize", tiny_dataset, "--model", exported, "--out", tmp_path / "small")
    assert Bundle.open(tmp_path / "small").manifest.precision == "int8"
    assert enlarged_hearts(tmp_path / "small", tmp_path) == [False, True, False, True]


def test_a_pruned_model_is_smaller_reports_the_same_and_can_be_trained_further(exported, tiny_dataset, tmp_path):
    small = tmp_path / "small"
    tksg("quantize", tiny_dataset, "--model", exported, "--out", small, "--prune")
    before, after = Bundle.open(exported), Bundle.open(small)
    sizes = [sum(weight.numel() for weight in load_model(bundle).trunk.parameters()) for bundle in (before, after)]
    assert sizes[1] < 0.9 * sizes[0]
    assert enlarged_hearts(small, tmp_path) == [False, True, False, True]
    tksg("train", tiny_dataset, "--from", small, "--epochs", 1, "--out", tmp_path / "run")
    assert read_run(tmp_path / "run").config.model.trunk == load_model(after).config.trunk


def test_a_model_that_fails_the_gate_is_not_written(exported, tiny_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(gate, "MAX_DRIFT", 0)
    with pytest.raises(TksgError, match="fails the accuracy gate"):
        tksg("quantize", tiny_dataset, "--model", exported, "--out", tmp_path / "small")
    assert not list(tmp_path.iterdir())


def test_calibration_changes_no_weight_and_refuses_studies_that_were_trained_on(exported, tiny_dataset, tmp_path):
    assert "Cardiomegaly: AUROC" in tksg("calibrate", tiny_dataset, "--model", exported, "--out", tmp_path / "a").output
    assert (tmp_path / "a" / WEIGHTS).read_bytes() == (exported / WEIGHTS).read_bytes()
    assert not Bundle.open(tmp_path / "a").manifest.calibration.local
    with pytest.raises(TksgError, match="was trained on 24 of these studies"):
        tksg("calibrate", tiny_dataset, "--model", exported, "--split", "all", "--out", tmp_path / "b")


def test_export_never_replaces_a_folder(tiny_run, exported):
    with pytest.raises(TksgError, match="exists already"):
        tksg("export", tiny_run, "--out", exported)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("index.hnsw", lambda content: content[:-9], "index.hnsw does not match"),
        ("manifest.json", lambda content: content[:99], "manifest.json cannot be read"),
        ("manifest.json", lambda content: content.replace(b'"beams": 3', b'"beams": 4'), "json does not match"),
        ("manifest.json", lambda content: content.replace(b'"format": 2', b'"format": 99'), "format 99.*Upgrade"),
    ],
)
def test_a_damaged_or_newer_bundle_is_refused_by_name(name, change, cause, tiny_bundle, tmp_path):
    folder = shutil.copytree(tiny_bundle.folder, tmp_path / "mine")
    (folder / name).write_bytes(change((folder / name).read_bytes()))
    with pytest.raises(TksgError, match=f"mine.*{cause}"):
        tksg("demo", "--model", folder)


def test_doctor_tests_each_back_end(tiny_bundle):
    found = json.loads(tksg("doctor", "--json", "--model", tiny_bundle.folder).stdout)
    trials = {trial["name"]: trial for trial in found["backends"]}
    assert set(trials) == {"cpu", "cpu-float32", "cuda", "tensorrt", "tensorrt-int8", "torch"}
    assert all(trials[name]["milliseconds"] > 0 and not trials[name]["problem"] for name in ("cpu", "torch"))
    assert "onnx" in found["machine"]


def test_compile_builds_three_engines_with_no_gpu_and_keeps_them(tiny_bundle, tmp_path):
    pytest.importorskip("tensorrt_rtx")
    command = "compile", "--model", tiny_bundle.folder, "--target", "sm89", "--out", tmp_path
    tksg(*command)
    built = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    tksg(*command)
    assert len(built) == 3
    assert {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()} == built
