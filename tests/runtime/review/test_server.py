"""`tksg review` without a browser: its guard, its films, its corrections and their export."""

import os
import socket
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from starlette.testclient import TestClient

import stand_in
from commands import tksg
from films import film, stored, write_dicom, write_png
from tksg.datasets.loading import read_dataset
from tksg.datasets.truth import dataset_labels
from tksg.errors import TksgError
from tksg.findings import FINDINGS
from tksg.outputs.page_data import key
from tksg.review.server import Review
from tksg.review.studies import Studies
from tksg.workers import Workers

STUDY, OTHER = f"/studies/{key('1.2.3')}", f"/studies/{key('1.2.4')}"
SAMPLES = stored(film(0, 140, 130), 12)


@pytest.fixture(scope="module")
def workers():
    return Workers(1)


@pytest.fixture
def report(workers, tmp_path):
    write_dicom(tmp_path / "in/a", SAMPLES)
    write_dicom(tmp_path / "in/b", seed=1, StudyInstanceUID="1.2.4", PatientID="=8")
    return lambda: stand_in.make_reporter(workers).report(tmp_path / "in", out=tmp_path / "out", formats=["jsonl"])


@pytest.fixture
def client(report, workers, tmp_path):
    report()
    return client_of(tmp_path / "out", workers)


def client_of(folder, workers):
    review = Review(Studies(folder), workers, "secret")
    return TestClient(review, "http://127.0.0.1:8000", headers={"Authorization": "Bearer secret"})


def correct(client, study, text=None, findings=(), replaces=0):
    edit = {"replaces": replaces, "basis": client.get(study).json()["basis"], "text": text, "findings": dict(findings)}
    return client.put(f"{study}/correction", json=edit)


def get_film(client, study, number=0):
    return client.get(f"{study}/films/{number}", params={"revision": client.get(study).json()["revision"]})


@pytest.mark.parametrize(
    ("header", "value", "status"),
    [
        ("Authorization", "", 401),
        ("Authorization", "Bearer secre", 401),
        ("Host", "rebound.example:8000", 403),
        ("Host", "127.0.0.1.example", 403),
        ("Origin", "http://127.0.0.1:8001", 403),
        ("Origin", "null", 403),
    ],
)
def test_a_caller_without_the_token_or_from_another_site_gets_nothing(client, header, value, status):
    calls = [("GET", "/studies"), ("GET", STUDY), ("GET", f"{STUDY}/films/0"), ("PUT", f"{STUDY}/correction")]
    for method, path in [*calls, ("POST", "/labels")]:
        assert client.request(method, path, headers={header: value}).status_code == status
    assert "1.2.3" not in client.get("/", headers={header: value}).text


def test_a_film_keeps_all_its_shades_and_only_a_records_own_is_served(client, tmp_path):
    answer = get_film(client, STUDY)
    assert (answer.headers["Rows"], answer.headers["Cache-Control"]) == ("140", "no-store")
    assert np.abs(np.frombuffer(answer.content, "<u2").reshape(140, 130) / 65535 * 4095 - SAMPLES).max() < 0.5
    for path in f"{STUDY}/films/-1", "/reports.jsonl", "/studies/..%2Freports.jsonl":
        assert client.get(path).status_code == 404
    assert get_film(client, STUDY, 1).status_code == 404
    assert client.get(f"{STUDY}/films/0?revision=older").status_code == 409
    (tmp_path / "in/a").chmod(0o400)
    assert get_film(client, STUDY).status_code == 200
    os.utime(tmp_path / "in/b", (1, 1))
    (tmp_path / "in/b").replace(tmp_path / "in/a")  # another patient's film, of the same size
    assert "has changed" in get_film(client, STUDY).json()["detail"]
    assert "has moved" in get_film(client, OTHER).json()["detail"]


def test_refused_films_and_odd_file_names_are_served_and_a_rerun_is_seen(client, report, tmp_path):
    write_dicom(tmp_path / "in/leg", seed=2, StudyInstanceUID="1.2.5", BodyPartExamined="LEG")
    write_png(tmp_path / "in" / os.fsdecode(b"M\xfcller.png"))
    report()
    rows = client.get("/studies").json()["rows"]
    assert [row["group"] for row in rows].count("refused") == 1
    for row in rows:
        assert get_film(client, f"/studies/{row['key']}").status_code == 200
        assert correct(client, f"/studies/{row['key']}", "Zwerchfell überbläht.").status_code == 200


def test_of_saves_that_race_one_wins_and_a_rerun_keeps_it(client, report):
    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(lambda number: correct(client, STUDY, f"Text {number}"), range(4)))
    (winner,) = (answer.json() for answer in answers if answer.status_code == 200)
    assert [answer.json()["current"] for answer in answers if answer.status_code == 409] == [winner] * 3
    assert report().skipped == []
    assert client.get(STUDY).json()["correction"] == winner
    assert client.get("/studies").json()["marks"] == {key("1.2.3"): "corrected"}


def test_a_bad_or_damaged_correction_is_refused_and_nothing_is_lost(client, tmp_path):
    assert correct(client, STUDY, findings={"Edema": "maybe"}).status_code == 422
    assert correct(client, STUDY, "x" * 2**20).status_code == 413
    correct(client, STUDY, "Mine.")
    (path,) = (tmp_path / "out/corrections").glob("*.json")
    path.write_text(newer := path.read_text().replace('"version": 1', '"version": 2'))
    assert "newer tksg" in client.get(STUDY).json()["damaged"]
    assert "newer tksg" in correct(client, STUDY, "Other.", replaces=1).json()["detail"]
    assert path.read_text() == newer


def test_exported_labels_are_the_readers_decisions_as_calibrate_and_train_read_them(client, report, tmp_path):
    table = tmp_path / "labels.csv"

    def exported():
        output = tksg("review", tmp_path / "out", "--export", table).output
        studies = read_dataset(table, need_reports=False)
        labels = (dict(zip(FINDINGS, row, strict=True)) for row in dataset_labels(table, studies))
        return output, {s.patient: (s.report, row) for s, row in zip(studies, labels, strict=True)}

    with pytest.raises(TksgError, match="nothing to export"):
        exported()
    with pytest.raises(TksgError, match="own files"):
        tksg("review", tmp_path / "out", "--export", tmp_path / "out/reports.jsonl")
    everything = dict.fromkeys(stand_in.ASSESSED, "absent") | {"Pneumothorax": "present"}
    correct(client, STUDY, "FINDINGS: There is edema.", {"Edema": "absent", "Fracture": "present"})
    correct(client, OTHER, "FINDINGS: Left pneumothorax.", everything)
    _, studies = exported()
    known = {name: label for name, label in studies["007"][1].items() if not np.isnan(label)}
    assert (studies["007"][0], known) == ("", {"Edema": 0, "Fracture": 1, "No Finding": 0})
    assert (studies["=8"][0], studies["=8"][1]["Pneumothorax"]) == ("Left pneumothorax.", 1)
    for number, text in enumerate(["Left pneumothorax. There is edema.", "Left pneumothorax. [Bones: check.]"], 1):
        correct(client, OTHER, text, everything, number)
        assert exported()[1]["=8"][0] == ""

    write_dicom(tmp_path / "in/a", seed=3)
    report()
    output, studies = exported()
    assert list(studies) == ["=8"]
    assert "Left out: 1.2.3: its films or its patient have changed" in output


def test_the_command_names_a_wrong_folder_and_a_port_that_is_taken(tmp_path):
    with pytest.raises(TksgError, match=r"holds no reports\.jsonl"):
        tksg("review", tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(TksgError, match="Cannot listen on port"):
        tksg("review", tmp_path, "--port", taken.getsockname()[1])


def test_a_folder_of_release_0_1_0_is_read_and_corrected_and_left_as_it_was(workers, tmp_path):
    with tarfile.open(Path(__file__).parents[2] / "released/0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    journal = next(tmp_path.glob("*/reports.jsonl"))
    before = journal.read_bytes()
    client = client_of(journal.parent, workers)
    path = f"/studies/{client.get('/studies').json()['rows'][-1]['key']}"
    study = client.get(path).json()
    assert study["draft"].startswith("FINDINGS:\n")
    assert study["films"][0]["jpeg"]
    assert study["films"][0]["problem"] == "The file has moved or was deleted."
    assert correct(client, path, "Mine.").status_code == 200
    assert journal.read_bytes() == before
