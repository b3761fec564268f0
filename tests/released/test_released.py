"""What release 0.1.0 wrote opens whole. write.py made the archive, and says what is in it."""

import base64
import json
import shutil
import tarfile
from io import BytesIO
from pathlib import Path

import cv2
import data_store
import numpy as np
import pydicom
import pytest
from safetensors.numpy import save

from commands import tksg
from servers import Pacs, Service, dicom_settings, free_port, referenced, send, until
from tksg.bundle.manifest import Bundle
from tksg.drafting.chest_check.check import CHEST_CHECK, ChestCheck
from tksg.records import Record
from tksg.reporter import Reporter
from tksg_calibration.chest_check.fit import accepting
from tksg_train.checkpoints import best_model, read_run

DOCUMENTS = ["sr", "pdf", "pdf-dicom", "hl7", "fhir"]


@pytest.fixture
def site(tmp_path):
    with tarfile.open(Path(__file__).with_name("0.1.0.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.fixture
def expected(site):
    return json.loads((site / "expected.json").read_text())


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def records(path):
    return [Record.from_json(line) for line in path.read_text().splitlines()]


def raw_drafts(bundle, site):
    with Reporter(bundle, "cpu") as reporter:
        return reporter.report(site / "films", text="raw")


def train(site, out, *options):
    return tksg("train", site / "data/manifest.csv", "--out", site / out, *options)


@pytest.mark.parametrize(("name", "tolerance"), [("float", 0.002), ("int8", 0.03)])  # int8 differs by processor
def test_a_bundle_gives_the_recorded_probabilities_decisions_and_words(name, tolerance, site, expected):
    for record, before in zip(raw_drafts(site / name, site), expected[name], strict=True):
        assert (record.study, record.status, record.triage) == (before["study"], before["status"], before["triage"])
        assert (record.report, record.model.hash) == (before["raw"], before["model"]["hash"])
        assert [image.view for image in record.images] == [image["view"] for image in before["images"]]
        for finding, was in before.get("findings", {}).items():
            assert record.findings[finding].probability == pytest.approx(was["probability"], abs=tolerance)
            assert record.findings[finding].present is was["present"]


def test_a_run_is_exported_to_the_same_model(site, expected):
    (site / "run" / CHEST_CHECK).write_bytes(save(accepting(ChestCheck.shipped())))  # a new one is slow to fit
    tksg("export", site / "run", "--dataset", site / "data/manifest.csv", "--out", site / "new")
    for record, before in zip(raw_drafts(site / "new", site), expected["float"], strict=True):
        assert (record.status, record.report) == (before["status"], before["raw"])


def test_a_run_resumes_from_its_last_epoch(site):
    before = lines(site / "run/metrics.jsonl")
    assert train(site, "run", "--config", site / "data/settings.toml", "--epochs", 13).exit_code == 0
    *kept, last = lines(site / "run/metrics.jsonl")
    assert (kept, last["epoch"]) == (before, 13)
    assert last["report_loss"] < 1.5 * before[-1]["report_loss"] < before[0]["report_loss"]


def test_a_bundle_is_trained_further(site):
    assert train(site, "further", "--from", site / "float", "--epochs", 1).exit_code == 0
    old, new = (read_run(site / name) for name in ("run", "further"))  # the bundle was exported from the first
    assert new.start == Bundle.open(site / "float").hash
    before, after = (best_model(site / name).state_dict() for name in ("run", "further"))
    words = [word for word in old.vocabulary if word in new.vocabulary]
    by_word = 0
    for name, weights in before.items():
        trained = after[name]
        if weights.ndim == 2 and len(weights) == len(old.vocabulary):
            weights, trained = (
                weights[[*map(old.vocabulary.index, words)]],
                trained[[*map(new.vocabulary.index, words)]],
            )
            by_word += 1
        if weights.ndim == 2 and weights.std() > 0.05:  # one short epoch moves each by less than that
            assert np.corrcoef(weights.flatten(), trained.flatten())[0, 1] > 0.9, name
    assert by_word


def test_a_record_is_migrated_whole_and_keeps_its_revision(site, expected):
    def holds(new, old):
        if isinstance(old, dict):
            return all(holds(new[key], value) for key, value in old.items() if key != "version")
        return len(new) == len(old) and all(map(holds, new, old)) if isinstance(old, list) else new == old

    for record, line in zip(*(read(site / "drafts/reports.jsonl") for read in (records, lines)), strict=True):
        again = Record.from_json(record.to_json())
        assert (again, again.version, again.revision) == (record, 2, expected["revisions"][record.study])
        assert holds(json.loads(record.to_json()), line)
        assert {finding.state for name, finding in record.findings.items() if name in record.not_assessed} <= {
            "not assessed"
        }


def test_an_output_folder_takes_more_studies_and_keeps_its_drafts_and_documents(site, expected):
    out = site / "drafts"
    documents = {path: path.read_bytes() for kind in DOCUMENTS for path in (out / kind).iterdir()}
    film = pydicom.dcmread(site / "films/48.dcm")
    film.StudyInstanceUID, film.SOPInstanceUID, film.PatientID = "1.2.9", "2.25.9", "009"
    film.save_as(site / "more")
    assert tksg("report", site / "more", "--model", site / "float", "--backend", "cpu", "--out", out).exit_code == 0
    revisions = {record.study: record.revision for record in records(out / "reports.jsonl")}
    assert revisions.pop("1.2.9")
    assert revisions == expected["revisions"]
    assert {path: path.read_bytes() for path in documents} == documents
    assert len(list((out / "text").iterdir())) == 7
    for name in "reports.csv", "worklist.html":
        assert all(text in (out / name).read_text("utf-8") for text in ("A1", "46.png", "The heart is enlarged."))


def test_a_rerun_knows_the_released_studies_by_their_films_and_keeps_their_drafts_in_the_history(site, expected):
    out, films = site / "drafts", site / "films"
    cv2.imwrite(str(films / "49.png"), cv2.imread(str(films / "46.png"), cv2.IMREAD_GRAYSCALE)[::-1])  # a reused name
    kept = tksg("report", films / "48.dcm", "--out", out, "--format", "jsonl")
    assert "Another model made the draft" in kept.output

    tksg("report", films, "--model", site / "float", "--backend", "cpu", "--out", out)
    now, before = ({r.study: r for r in records(folder / "reports.jsonl")} for folder in (out, out / "history"))
    added = [study for study in now.keys() - expected["revisions"].keys() if now[study].status != "failed"]
    assert [study.partition("~")[0] for study in added] == ["49.png"]
    assert now["49.png"].revision == expected["revisions"]["49.png"]
    for study in "1.2.1", "1.2.2", "46.png":
        assert (before[study].revision, now[study].triage) == (expected["revisions"][study], before[study].triage)
        assert now[study].draft
    earlier, later = (pydicom.dcmread(next(folder.glob("sr/*1.2.1-*"))) for folder in (out / "history", out))
    (series,) = later.PredecessorDocumentsSequence[0].ReferencedSeriesSequence
    assert series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == earlier.SOPInstanceUID


def test_a_service_folder_delivers_what_was_waiting_and_nothing_twice(site):
    state, port = site / "service/state", free_port()
    log = (state / "audit.jsonl").read_text()
    (waiting,) = (sr for path in state.glob("ledger/*.json") for sr in json.loads(path.read_text())["unsent"])
    with Pacs() as pacs, Service(site / "service", dicom_settings(port, pacs.port)) as service:
        until(service.idle)
        assert pacs.tries == {"1.2.2": 1, "1.2.4": 1}
        assert pacs.of("1.2.2") == [pydicom.dcmread(BytesIO(base64.urlsafe_b64decode(waiting)))]
        late = pydicom.dcmread(site / "films/51.dcm")  # of a study that the release has answered
        assert send(port, late) == [0]
        until(service.idle)
        (report,) = pacs.of(late.StudyInstanceUID)
        assert len(referenced(report, "PredecessorDocumentsSequence")) == 1
    assert (state / "audit.jsonl").read_text().startswith(log)


def test_the_manuals_python_example_runs(site, capsys):
    (site / "march").mkdir()
    shutil.copy(Path(data_store.__file__).parent / "data/RG1_UNCR.dcm", site / "march")
    exec((site / "example.py").read_text().replace("/exports/march", str(site / "march")), names := {})
    record = names["record"]
    assert capsys.readouterr().out == f"{record.study} reported {record.report}\n"
    assert Record.from_json(names["line"]) == record
