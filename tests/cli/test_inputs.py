"""Hospitals' files, through `tksg report`."""

import json
from dataclasses import replace
from pathlib import Path

import data_store
import numpy as np
import pydicom
import pytest

import stand_in
from commands import tksg
from films import stored, table, write_dicom, write_png
from tksg import reporter
from tksg.bundle.manifest import Bundle
from tksg.inputs.pictures import whole_picture
from tksg.tables import write_table

RG1 = Path(data_store.__file__).parent / "data/RG1_UNCR.dcm"


def report(out, *arguments):
    printed = tksg("report", *arguments, "--out", out).stdout
    records = map(json.loads, (out / "reports.jsonl").read_text().splitlines())
    return {Path(record["images"][0]["path"]).parent.name: record for record in records}, printed


def write_study(folder, samples=None, **tags):
    number = int.from_bytes(folder.name.encode()[:12])
    return write_dicom(folder / "IM1", samples, StudyInstanceUID=f"2.25.{number}", **{"PatientID": folder.name} | tags)


@pytest.fixture
def lenient(monkeypatch):
    """A drafter that clears every routine study that is not AP."""
    draft = stand_in.StandInDrafter.draft

    def clearing(self, studies, text="checked"):
        return [
            replace(drafted, triage="likely normal" if study.routine and study.projection != "AP" else "review")
            for study, drafted in zip(studies, draft(self, studies, text), strict=True)
        ]

    monkeypatch.setattr(stand_in.StandInDrafter, "draft", clearing)
    monkeypatch.setattr(reporter, "load_pipeline", stand_in.load_pipeline)


def test_only_a_whole_study_of_an_adult_in_a_usual_view_is_cleared(lenient, tmp_path):
    films = tmp_path / "in"
    for name, tags in {
        "plain": {},
        "bedside": {"ProtocolName": "Thorax a.p. liegend"},
        "decubitus": {"ViewPosition": "RLD"},
        "child": {"PatientBirthDate": "20220501", "StudyDate": None},
        "incomplete": {},
    }.items():
        write_study(films / name, **tags)
    (films / "incomplete/IM2").touch()
    tksg("report", films, "--out", tmp_path / "out")
    records = map(json.loads, (tmp_path / "out/reports.jsonl").read_text().splitlines())
    assert {record["patient_id"]: record["triage"] or record["status"] for record in records} == {
        "plain": "likely normal",
        **dict.fromkeys(("bedside", "decubitus", "incomplete"), "review"),
        "child": "refused",
        None: "failed",
    }


def test_a_manifest_puts_no_draft_under_the_wrong_patient(lenient, tmp_path):
    for name in ("right", "wrong", "ap"):
        write_study(tmp_path / name)
    write_png(tmp_path / "scan.png")
    rows = [(1, "right/IM1", "right", ""), (2, "wrong/IM1", "8", ""), (3, "ap/IM1", "ap", "AP")]
    rows += [(4, tmp_path / "gone/scan.png", "9", "")]
    write_table(tmp_path / "m.xlsx", ["Exam ID", "File", "MRN", "View"], rows)
    records, printed = report(tmp_path / "out", "--manifest", tmp_path / "m.xlsx")
    outcomes = {name: record["triage"] or record["status"] for name, record in records.items()}
    assert outcomes == {"right": "likely normal", "wrong": "review", "ap": "review", "gone": "failed"}
    assert (records["wrong"]["patient_id"], "another patient id" in records["wrong"]["flags"][0]) == ("wrong", True)
    assert "MRN (as patient)" in printed


def test_a_site_names_its_character_set_and_the_report_carries_the_name(lenient, tmp_path):
    write_study(tmp_path / "in", PatientName="Юлия^Ли".encode("cp1251"))
    assert "--charset" in report(tmp_path / "out", tmp_path / "in")[1]
    report(tmp_path / "out", tmp_path / "in", "--charset", "cp1251", "--format", "sr")
    assert [pydicom.dcmread(path).PatientName for path in (tmp_path / "out/sr").iterdir()] == ["Юлия^Ли"]


def test_the_starter_sees_the_same_film_in_every_form(tmp_path):
    film, window = stored(whole_picture(RG1, 512), 12), {"WindowCenter": 2048, "WindowWidth": 4096}
    forms = {
        "plain": (film, {}),
        "window": (film + 12000, {"bits": 16, **window}),
        "table": (film, {"VOILUTSequence": table(np.arange(256), bits=8), **window}),
        "polarity": (film, {"PresentationLUTShape": "INVERSE"}),
        "turned": (np.rot90(film), {"PatientOrientation": ["F", "R"]}),
    }
    if Bundle.open(None).manifest.preprocessing.trim:
        forms["border"] = (np.pad(film, 40, constant_values=4095), {})
        forms["collimated"] = (np.pad(film.clip(1), ((0, 60), (0, 0))), window)
    for name, (samples, tags) in forms.items():
        write_study(tmp_path / "in" / name, samples, **tags)
    records, _ = report(tmp_path / "out", tmp_path / "in", "--backend", "cpu", "--polarity", "photometric")
    found = {name: [finding["probability"] for finding in records[name]["findings"].values()] for name in forms}
    for name in forms:
        assert found[name] == pytest.approx(found["plain"], abs=0.1 if name in ("border", "collimated") else 0.02), name
