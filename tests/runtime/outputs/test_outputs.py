import csv
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import stand_in
from films import write_dicom, write_png
from tksg.errors import TksgError
from tksg.findings import FINDINGS
from tksg.records import NOTICE, Finding, Measurements, Record
from tksg.workers import Workers

EVERY_FORMAT = ["csv", "txt", "html"]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # pydicom's, on writing invalid values


@pytest.fixture(scope="module")
def workers():
    yield (pool := Workers(1))
    pool.close()


@pytest.fixture
def folder(tmp_path):
    write_dicom(tmp_path / "in/frontal", seed=1)
    write_png(tmp_path / "in/a.png", 2)
    write_png(tmp_path / "in/b.png", 3)
    (tmp_path / "in/notes.txt").write_text("Ward 4")
    return tmp_path / "in"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(workers, folder, out):
    """Reports the folder. The answer's `drafted` is how many studies reached the drafter."""

    def report(paths=folder, model=None, **options):
        reporter = stand_in.make_reporter(workers, model)
        reports = reporter.report(paths, **{"out": out} | options)
        reports.drafted = reporter.pipeline.drafter.studies
        return reports

    return report


def lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def snapshot(folder):
    return {path: (path.read_bytes(), path.stat().st_ctime_ns) for path in folder.rglob("*") if path.is_file()}


def test_every_file_is_in_a_record_or_skipped_and_no_input_changes(run, folder, out):
    before = snapshot(folder)
    reports = run()
    records, skipped = lines(out / "reports.jsonl"), lines(out / "skipped.jsonl")
    listed = [entry["path"] for entry in skipped + [image for record in records for image in record["images"]]]
    assert sorted(map(Path, listed)) == sorted(before)
    assert snapshot(folder) == before
    assert [Record.from_json(json.dumps(record)) for record in records] == reports == run(out=None)
    assert records[0]["findings"].keys() == set(FINDINGS)
    assert (records[0]["notice"], records[0]["version"]) == (NOTICE, 2)


def test_the_table_and_the_texts_say_what_the_records_say(run, folder, out):
    (folder / "c.png").write_text("404")
    reports = run(formats=EVERY_FORMAT)
    with (out / "reports.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    texts = [path.read_text() for path in sorted((out / "text").iterdir())]
    assert len(list((out / "text").glob("A1_1.2.3-*.txt"))) == 1
    for record, row, text in zip(reports, rows, texts, strict=True):
        assert (row["study"], row["status"], row["report"]) == (record.study, record.status, record.report or "")
        assert row["notice"] == text.splitlines()[0] == NOTICE
        assert (f"FINDINGS: {record.report}" if record.report else f"NOT READ (failed): {record.reason}") in text
    assert float(rows[0]["Edema"]) == pytest.approx(reports[0].findings["Edema"].probability, abs=1e-4)
    assert (rows[0]["patient_id"], rows[0]["views"], "Fracture" in rows[0]) == ("007", "frontal", False)


def test_outputs_are_for_their_owner_only_and_hold_no_name(run, out):
    umask = os.umask(0)
    try:
        run(formats=EVERY_FORMAT)
    finally:
        os.umask(umask)
    assert {path.stat().st_mode & 0o077 for path in (out, *out.rglob("*"))} == {0}
    assert not any(b"Doe^Jane" in content or b"19700101" in content for content, _ in snapshot(out).values())


def test_text_from_tags_and_file_names_stays_text_in_tables_and_paths(run, folder, out, tmp_path):
    write_dicom(folder / "f", StudyInstanceUID="../../up", PatientID="=1+1", AccessionNumber="@A\nIMPRESSION: x")
    for name in ("-2+3.png", "con.png", "A.png", "x" * 250 + ".png", os.fsdecode(b"M\xfcller.png")):
        write_png(folder / name)
    reports = run(formats=EVERY_FORMAT)
    with (out / "reports.csv").open(encoding="utf-8-sig", newline="") as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell.startswith(tuple("=+-@"))]
    texts = list(tmp_path.rglob("*-????????????.txt"))
    assert {path.parent for path in texts} == {out / "text"}
    assert len({path.name.lower() for path in texts}) == len(reports) == 9
    assert all(path.read_text().count("\nIMPRESSION:") == 1 for path in texts)
    assert run().drafted == 0


def test_a_second_run_repeats_nothing(run, out):
    first, journal = run(), (out / "reports.jsonl").read_bytes()
    second = run(formats=["csv"])
    assert (second, second.drafted, second.resumed) == (first, 0, 3)
    assert (out / "reports.jsonl").read_bytes() == journal
    assert (out / "reports.csv").exists()


def test_a_study_is_redone_when_a_piece_arrives_or_an_image_changes(run, folder, out):
    first = run(formats=EVERY_FORMAT)
    write_dicom(folder / "lateral", seed=4)
    stamp = (folder / "a.png").stat()
    os.utime(write_png(folder / "a.png", 5), ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    second = run(formats=[])
    assert (second.drafted, len(second[0].images), len(lines(out / "reports.jsonl"))) == (2, 2, 4)
    assert [new.findings == old.findings for new, old in zip(second, first, strict=True)] == [False, False, True]
    assert (second.replaced, second.kept) == (first[:1], 1)  # another picture under an old name is another study
    assert "lateral" in (out / "reports.csv").read_text()  # an earlier run's format is not left stale


@pytest.mark.parametrize("change", [{"model": "another"}, {"text": "raw"}, {"ignore_tags": ["age"]}], ids=str)
def test_every_study_is_redone_when_the_model_or_an_option_changes(change, run, out):
    run()
    assert run(**change).drafted == len(lines(out / "reports.jsonl")) == 3
    assert len(list((out / ".tksg/previews").iterdir())) == 3


def test_regrouping_replaces_the_records_and_texts_of_the_same_files(run, out):
    run(formats=["txt"])
    run(group="folder", replace=True)
    assert [record["study"] for record in lines(out / "reports.jsonl")] == ["1.2.3", "in"]
    assert len(list((out / "text").iterdir())) == 2


def test_a_run_on_other_files_loses_nothing(run, out, tmp_path):
    run()
    assert run(write_png(tmp_path / "more/c.png").parent).kept == 3
    assert (len(lines(out / "reports.jsonl")), len(lines(out / "skipped.jsonl"))) == (4, 1)


def test_a_moved_folder_keeps_its_drafts_under_the_new_paths(run, folder, out, tmp_path):
    first, second = run(), run(folder.rename(tmp_path / "moved"))
    assert ([record.revision for record in second], second.kept) == ([record.revision for record in first], 0)
    assert not (out / "history").exists()
    assert str(folder) + "/" not in (out / "reports.jsonl").read_text() + (out / "skipped.jsonl").read_text()


@pytest.mark.parametrize("ending", [b"", bytes(500)], ids=["torn", "zeros after a power cut"])
def test_half_a_line_is_a_study_that_is_not_done(ending, run, out):
    run()
    whole = (out / "reports.jsonl").read_bytes()
    (out / "reports.jsonl").write_bytes(whole[:-700] + ending)
    assert run().drafted == 1
    assert (out / "reports.jsonl").read_bytes() == whole


def test_a_last_record_whose_line_break_an_editor_has_dropped_survives_the_next_append(run, out, tmp_path):
    run()
    (out / "reports.jsonl").write_bytes((out / "reports.jsonl").read_bytes().rstrip())
    on_disk = []
    run(write_png(tmp_path / "c.png", 9), progress=lambda *_: on_disk.append(len(lines(out / "reports.jsonl"))))
    assert (min(on_disk), max(on_disk)) == (3, 4)


def test_boxes_and_lines_are_on_the_image_as_it_is_stored(run, folder, monkeypatch):
    draft, box = stand_in.StandInDrafter._draft, [0.1, 0.2, 0.3, 0.6]
    placed = {"findings": {"Edema": Finding(0.9, "present", boxes=(box,))}, "measurements": Measurements(0.5, box)}
    monkeypatch.setattr(stand_in.StandInDrafter, "_draft", lambda *given: replace(draft(*given), **placed))
    (record,) = run(write_dicom(folder / "upside down", PatientOrientation=["R", "H"], ViewPosition="AP"))
    assert record.findings["Edema"].boxes == ([0.7, 0.4, 0.9, 0.8],)
    assert record.measurements == Measurements(0.5, [0.9, 0.8, 0.7, 0.4])
    assert (record.images[0].projection, record.age, "turned upright" in record.flags[0]) == ("AP", 54, True)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [("reports.jsonl", "my notes\n", "line 1 is not a record"), (".tksg/version", "3\n", "another version")],
)
def test_a_folder_that_cannot_be_understood_is_left_as_it_is(name, content, cause, run, out):
    run()
    (out / name).write_text(content)
    with pytest.raises(TksgError, match=cause):
        run()
    assert (out / name).read_text() == content


def test_a_users_own_file_is_never_overwritten(run, out):
    out.mkdir()
    (out / "reports.csv").write_text("id,report\n")
    with pytest.raises(TksgError, match="would be lost"):
        run(formats=["csv"])
    assert [path.name for path in out.iterdir()] == ["reports.csv"]


@pytest.mark.parametrize("below", ["drafts", "."])
def test_an_output_folder_inside_the_input_is_not_read(below, run, folder):
    first, second = (run(out=folder / below, formats=EVERY_FORMAT) for _ in range(2))
    assert (second, second.skipped, second.drafted) == (first, first.skipped, 0)


def test_the_output_of_another_run_is_skipped(run, folder, out):
    run(formats=EVERY_FORMAT)
    shutil.move(out, folder / "old")
    reasons = {entry.reason for entry in run().skipped if "/old/" in entry.path}
    assert reasons == {"This is the output of another run of tksg."}
