import json

import numpy as np
import pytest
from typer.testing import CliRunner

from commands import tksg
from tksg.datasets.loading import read_dataset
from tksg.datasets.truth import dataset_labels
from tksg.errors import TksgError
from tksg.findings import CHEXPERT
from tksg.tables import read_table, write_table
from tksg_cli.main import app


def label(folder, table, *options):
    (folder / "reports.csv").write_text(table)
    return CliRunner().invoke(app, ["label", str(folder / "reports.csv"), *map(str, options)], catch_exceptions=False)


def test_labels_come_in_chexberts_layout_and_sentences_with_their_details(tmp_path):
    table = 'id,report\n007,"Mild cardiomegaly. No edema, but possible left pneumonia."\nb,\n'
    result = label(tmp_path, table, "--out", tmp_path / "l.csv", "--sentences", tmp_path / "s.jsonl")
    assert "1 have none. Labeler: built-in" in result.output
    lines = (tmp_path / "l.csv").read_text().splitlines()
    assert lines == [",".join(["id", *CHEXPERT]), "007,,1,,,0,,-1,,,,,,,0", "b" + "," * 14]
    sentences = json.loads((tmp_path / "s.jsonl").read_text().splitlines()[0])["sentences"]
    assert sentences[1]["mentions"][1]["side"] == "left"


def test_the_reports_are_never_overwritten(tmp_path):
    with pytest.raises(TksgError, match="overwritten"):
        label(tmp_path, "id,report\na,Edema.\n", "--out", tmp_path / "reports.csv")


def test_repeated_ids_are_named(tmp_path):
    with pytest.raises(TksgError, match="repeated ids: a"):
        label(tmp_path, "id,report\na,Edema.\na,Clear.\n", "--out", tmp_path / "l.csv")


@pytest.mark.parametrize("command", ["label", "chain"])
def test_only_the_commands_own_output_is_replaced(command, tmp_path):
    (manifest := tmp_path / "m.csv").write_text("study,image,report,split\na,a.png,Edema.,train\n")
    (records := tmp_path / "reports.jsonl").write_text('{"version": 1, "study": "a", "status": "reported"}\n')
    (other := tmp_path / "other.csv").write_text(manifest.read_text())
    (tmp_path / "link.csv").hardlink_to(manifest)
    for out in manifest, records, other, tmp_path / "link.csv":
        before = out.read_bytes()
        with pytest.raises(TksgError, match="overwritten"):
            tksg(command, manifest, "--out", out)
        assert out.read_bytes() == before
    for _ in range(2):
        assert tksg(command, manifest, "--out", tmp_path / "out").exit_code == 0


def test_label_and_training_read_one_truth_from_the_whole_signed_report(tmp_path):
    reports = {
        "FINDINGS: Clear lungs.\nIMPRESSION: Small pneumothorax.": ("1", "", "0"),
        "FINDINGS: Clear lungs.\nSigned by Dr Roe\nADDENDUM: Small pneumothorax.": ("1", "", "0"),
        "IMPRESSION: Small right pneumothorax.\nADDENDUM: It is a skin fold. No pneumothorax.": ("0", "", "1"),
        "FINDINGS:\nLungs: No consolidation\nPleura: Large left effusion": ("", "1", "0"),
        "NO PNEUMOTHORAX\nLARGE LEFT PLEURAL EFFUSION": ("0", "1", "0"),
        "effusion:none\npneumothorax:none": ("0", "0", "1"),
        "CLINICAL INFORMATION: Heart failure. Previous left effusion.\nThe lungs are clear.": ("", "", "1"),
        "Ohne Befund.": ("", "", ""),
    }
    names, manifest = ("Pneumothorax", "Pleural Effusion", "No Finding"), tmp_path / "m.csv"
    write_table(manifest, ["study", "image", "report"], [(n, f"{n}.png", text) for n, text in enumerate(reports)])
    tksg("label", manifest, "--out", tmp_path / "l.csv")
    rows = read_table(tmp_path / "l.csv", ["id"])
    assert [tuple(row[name.lower()] for name in names) for row in rows] == list(reports.values())
    truth = dataset_labels(manifest, read_dataset(manifest, need_films=False))[:, list(map(CHEXPERT.index, names))]
    assert truth[:-1].tolist() == [[cell == "1" for cell in cells] for cells in reports.values()][:-1]
    assert np.isnan(truth[-1]).all()
