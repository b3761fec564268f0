"""Any trunk, and any table of findings, from training to a report."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import timm
from safetensors.numpy import save
from safetensors.torch import save_file
from transformers import Dinov2Config, Dinov2Model

import tksg as runtime
from commands import tksg
from tiny import HEARTS, SETTINGS, chest, write_dataset
from tksg.backends.gpu.stand_in import StandInBackend
from tksg.backends.self_test import self_test
from tksg.bundle.manifest import Bundle
from tksg.bundle.weights import OUTPUT_RANGE, Weights
from tksg.drafting.chest_check.check import CHEST_CHECK, ChestCheck
from tksg.errors import TksgError
from tksg.tables import read_table, write_table
from tksg_calibration.chest_check.fit import accepting

TUNING = (
    "[tuning]\nepochs = {}\nfrozen_stages = 0\nfirst_sides = [32]\nbatch_size = 6\nwarm_up = 2\nlearning_rate = 0.003\n"
)


def convolutional(folder):
    settings = {"layers": [1, 1, 1, 1], "channels": [8, 16, 16, 32]}
    save_file(timm.create_model("resnet18", **settings).state_dict(), folder / "model.safetensors")
    described = {"architecture": "resnet18", "model_args": settings, "pretrained_cfg": {"first_conv": "conv1"}}
    (folder / "config.json").write_text(json.dumps(described))


def attending(folder):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 16, "image_size": 48}
    Dinov2Model(Dinov2Config(**sizes)).save_pretrained(folder)


def trained(dataset, folder, make, tuning):
    (trunk := folder / "trunk").mkdir()
    make(trunk)
    small = SETTINGS[: SETTINGS.index("[model.trunk]")] + SETTINGS[SETTINGS.index("[search]") :]
    (folder / "settings.toml").write_text(small + tuning.replace("{trunk}", trunk.as_posix()))
    options = "--trunk", trunk, "--side", 64, "--epochs", 1, "--config", folder / "settings.toml"
    tksg("train", dataset, "--out", folder / "run", *options)
    shutil.rmtree(trunk)  # a bundle needs nothing but itself
    accept(folder / "run")
    tksg("export", folder / "run", "--out", folder / "float", "--parity-studies", 3)
    return folder / "float"


def accept(run):
    (run / CHEST_CHECK).write_bytes(save(accepting(ChestCheck.shipped())))


def films(folder):
    (folder / "films").mkdir()
    for number in range(48, 52):
        cv2.imwrite(str(folder / "films" / f"{number}.png"), chest(number).repeat(4, 0).repeat(4, 1))
    return folder / "films"


def records(out):
    return [json.loads(line) for line in (out / "reports.jsonl").read_text().splitlines()]


def test_a_convolutional_trunk_is_distilled_learns_from_boxes_and_runs_in_int8(tmp_path):
    dataset = write_dataset(tmp_path / "data")
    boxes = [[f"s{number}", "Pleural Effusion", 0.12, 0.68, 0.44, 0.88] for number in range(50) if number // 2 % 2]
    write_table(dataset.with_name("boxes.csv"), ["study", "finding", "left", "top", "right", "bottom"], boxes)
    teacher = '[[tuning.teachers]]\ntrunk = "{trunk}"\nside = 64\nepochs = 12\nlearning_rate = 0.003\nseed = 1\n'
    exported = trained(dataset, tmp_path, convolutional, TUNING.format(8) + teacher)
    tksg("quantize", dataset, "--model", exported, "--out", tmp_path / "int8")
    bundle = Bundle.open(tmp_path / "int8")
    assert any(name.endswith(OUTPUT_RANGE) for name in Weights(bundle).stored)
    assert max(self_test(bundle, StandInBackend(bundle)).values()) < 0.1
    assert str(tmp_path) not in (bundle.folder / "manifest.json").read_text()

    tksg("report", films(tmp_path), "--model", bundle.folder, "--out", tmp_path / "out")
    effusions = [record["findings"]["Pleural Effusion"] for record in records(tmp_path / "out")]
    assert [found["present"] is True for found in effusions] == [False, False, True, True]
    for found in effusions[2:]:
        across, down = np.reshape(found["boxes"][0], (2, 2)).mean(0)
        assert across < 0.5 < down
    with pytest.raises(TksgError, match="Only Swin-T can be pruned"):
        tksg("quantize", dataset, "--model", exported, "--out", tmp_path / "pruned", "--prune")


def test_a_transformers_trunk_runs_at_another_size_than_its_own_and_in_the_gpus_form(tiny_dataset, tmp_path):
    bundle = Bundle.open(trained(tiny_dataset, tmp_path, attending, TUNING.format(1)))
    assert bundle.manifest.preprocessing.side == 64
    assert bundle.manifest.scores["parity_drift"] < 1e-4
    assert max(self_test(bundle, StandInBackend(bundle)).values()) < 0.03


def test_a_trunk_that_is_no_model_is_explained(tiny_dataset, tmp_path):
    with pytest.raises(TksgError, match=r"cannot be loaded\. Name a model of timm or of transformers"):
        tksg("train", tiny_dataset, "--trunk", tmp_path, "--out", tmp_path / "run")


HERNIA = """
[Hernia]
region = "mediastinum"
noun = "hiatal hernia"
present = "There is a hiatal hernia."
absent = "No hiatal hernia."
urgency = 0.05
"""


def test_a_finding_is_added_by_editing_the_table_alone(tmp_path):
    """It trains in a copy of the runtime with one more row. The unchanged runtime then drafts with the bundle."""
    source, dataset = Path(runtime.__file__).parent, write_dataset(tmp_path / "data")
    copy = shutil.copytree(source, tmp_path / "edited" / "tksg", ignore=shutil.ignore_patterns("starter"))
    (copy / "findings.toml").write_text((source / "findings.toml").read_text() + HERNIA)
    rows = read_table(dataset, ["study"])
    for row in rows:
        row["report"] = row["report"].replace(HEARTS[0], "No hiatal hernia.").replace(HEARTS[1], "Hiatal hernia.")
    write_table(dataset, list(rows[0]), (row.values() for row in rows))
    (tmp_path / "check").mkdir()
    accept(tmp_path / "check")
    script = f"""
import shutil
from tksg_cli.main import app
app(["train", "../data/manifest.csv", "--config", "../data/settings.toml", "--out", "run"], standalone_mode=False)
shutil.copy("../check/{CHEST_CHECK}", "run")
app(["export", "run", "--out", "bundle", "--parity-studies", "2"], standalone_mode=False)
"""
    subprocess.run([sys.executable, "-c", script], cwd=copy.parent, check=True)
    tksg("report", films(tmp_path), "--model", copy.parent / "bundle", "--out", tmp_path / "out")
    found = records(tmp_path / "out")
    assert [record["findings"]["Hernia"]["present"] is True for record in found] == [False, True, False, True]
    assert ["hiatal hernia." in record["impression"].lower() for record in found] == [False, True, False, True]
