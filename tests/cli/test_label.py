import json

import pytest
from typer.testing import CliRunner

from commands import tksg
from tksg.errors import TksgError
from tksg.findings import CHEXPERT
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
