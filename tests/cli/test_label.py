import json

import pytest
from typer.testing import CliRunner

from tksg.errors import TksgError
from tksg.findings import FINDINGS
from tksg_cli.main import app


def label(folder, table, *options):
    (folder / "reports.csv").write_text(table)
    return CliRunner().invoke(app, ["label", str(folder / "reports.csv"), *map(str, options)], catch_exceptions=False)


def test_labels_come_in_chexberts_layout_and_sentences_with_their_details(tmp_path):
    table = 'id,report\n007,"Mild cardiomegaly. No edema, but possible left pneumonia."\nb,\n'
    result = label(tmp_path, table, "--out", tmp_path / "l.csv", "--sentences", tmp_path / "s.jsonl")
    assert "1 have none. Labeler: built-in" in result.output
    lines = (tmp_path / "l.csv").read_text().splitlines()
    assert lines == [",".join(["id", *FINDINGS]), "007,,1,,,0,,-1,,,,,,,0", "b" + "," * 14]
    sentences = json.loads((tmp_path / "s.jsonl").read_text().splitlines()[0])["sentences"]
    assert sentences[1]["mentions"][1]["side"] == "left"


def test_the_reports_are_never_overwritten(tmp_path):
    with pytest.raises(TksgError, match="overwritten"):
        label(tmp_path, "id,report\na,Edema.\n", "--out", tmp_path / "reports.csv")


def test_repeated_ids_are_named(tmp_path):
    with pytest.raises(TksgError, match="repeated ids: a"):
        label(tmp_path, "id,report\na,Edema.\na,Clear.\n", "--out", tmp_path / "l.csv")
