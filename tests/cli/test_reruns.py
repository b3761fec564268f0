"""Weeks of `tksg report` into one folder. A record belongs to a study and its patient, never to a path."""

import itertools
import os
import random
import shutil
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

import pydicom
import pytest
from PIL import Image

import stand_in
from commands import tksg
from films import film, stored, write_dicom
from tksg import reporter, workers
from tksg.drafting.drafts import Draft, ImageResult
from tksg.drafting.merging import IN_PARTS, WORRY
from tksg.errors import TksgError
from tksg.findings import NO_FINDING
from tksg.inputs.digests import file_digest
from tksg.outputs.journal import read_records
from tksg.outputs.previews import read_previews
from tksg.records import Finding, Record
from tksg.tables import read_table

EFFUSION = "Pleural Effusion"
MARKS = {"normal": 0.1, "doubtful": 0.35, "sick": 0.6, "lateral": 0.9}  # the grey of a film's corner


class MarkReader(stand_in.StandInDrafter):
    """Like the real drafter, it reads one frontal film, and refuses a lateral one alone."""

    def _draft(self, pictures):
        kinds = [min(MARKS, key=lambda kind: abs(MARKS[kind] - picture[4:16, 4:16].mean())) for picture in pictures]
        views = ["lateral" if kind == "lateral" else "frontal" for kind in kinds]
        images = [ImageResult(view, "frontal" in views and at == views.index(view)) for at, view in enumerate(views)]
        if "frontal" not in views:
            return Draft("refused", images, "There is no frontal film.")
        state, triage, text = {
            "normal": ("absent", "likely normal" if views.count("frontal") == 1 else "review", "No pleural effusion."),
            "doubtful": ("indeterminate", "review", "[Pleural effusion: check.]"),
            "sick": ("present", "abnormal", "There is a pleural effusion."),
        }[kinds[views.index("frontal")]]
        findings = {EFFUSION: Finding(0.5, state), NO_FINDING: Finding(0.5, "indeterminate")}
        return Draft("reported", images, report=text, impression=text, triage=triage, findings=findings)


class InThisProcess:
    count = 1

    def submit(self, function, *arguments):
        (future := Future()).set_result(function(*arguments))
        return future

    def close(self):
        pass


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reporter, "load_pipeline", stand_in.load_pipeline)
    monkeypatch.setattr(stand_in, "StandInDrafter", MarkReader)
    monkeypatch.setattr(workers, "Workers", InThisProcess)


def write(path, kind, seed, patient=None, **tags):
    """A DICOM film of the patient's one study, or with no patient a picture."""
    picture, path = film(seed, 140, 130), Path(path)
    picture[:16, :16], picture[-1, :2] = MARKS[kind], (0, 1)
    if patient is None:
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(stored(picture, 8)).save(path)
        return path
    identity = {"PatientID": f"P{patient}", "AccessionNumber": f"A{patient}", "StudyInstanceUID": f"1.2.{patient}"}
    return write_dicom(path, stored(picture, 12), seed=seed, SeriesInstanceUID="1.3", **identity | tags)


def report(*arguments):
    return tksg("report", *arguments, "--out", "out", "--format", "jsonl")


def records(name="out/reports.jsonl"):
    return [Record.from_json(line) for line in Path(name).read_text().splitlines()] if Path(name).exists() else []


def history():
    return records("out/history/reports.jsonl")


def triages():
    return sorted((record.patient_id or "", record.triage or record.status) for record in records())


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def test_another_patients_disc_at_the_same_path_takes_nothing_from_the_first():
    write("disc/IM0001", "sick", 1, patient=1)
    report("disc", "--format", "sr,hl7,txt")
    first, documents = records(), [*Path("out/sr").iterdir(), *Path("out/hl7").iterdir(), *Path("out/text").iterdir()]
    write("disc/IM0001", "normal", 2, patient=2)
    assert report("disc").exit_code == 0
    assert (records()[:1], triages()) == (first, [("P1", "abnormal"), ("P2", "likely normal")])
    assert all(path.exists() for path in documents)
    reports = [pydicom.dcmread(path) for path in sorted(Path("out/sr").iterdir())]
    assert [(sr.PatientID, "PredecessorDocumentsSequence" in sr) for sr in reports] == [("P1", False), ("P2", False)]


@pytest.mark.parametrize("other", [{"PatientID": "P2"}, {"PatientName": "Roe^John"}], ids=str)
def test_two_patients_under_one_study_uid_are_not_merged_across_runs(other):
    write("disc/IM0001", "sick", 1, patient=1)
    report("disc")
    write("disc/IM0001", "normal", 2, patient=1, **other)
    report("disc")
    assert [(record.triage, len(record.images)) for record in records()] == [("abnormal", 1), ("likely normal", 1)]


def test_a_reused_file_name_is_another_study_each_time_and_is_drafted_once():
    for seed, kind in enumerate(["sick", "normal", "doubtful"]):
        write("scan.jpg", kind, seed)
        assert report("scan.jpg").exit_code == 0
    assert triages() == [("", "abnormal"), ("", "likely normal"), ("", "review")]
    assert "1 done in an earlier run" in report("scan.jpg").output
    assert (len(records()), history()) == (3, [])


def test_studies_of_one_name_stay_apart_when_a_folder_is_renamed():
    write("mon/1.jpg", "sick", 1)
    report("mon")
    Path("mon").rename("done")
    write("tue/1.jpg", "normal", 2)
    report("tue")
    before = {record.study: record.triage for record in records()}
    assert sorted(before.values()) == ["abnormal", "likely normal"]
    report("done", "tue")
    assert {record.study: record.triage for record in records()} == before
    assert records()[0].images[0].path == str(Path("done/1.jpg").resolve())


def test_a_corrected_patient_id_moves_the_wrong_patients_draft_into_the_history():
    write("in/1", "sick", 1, patient=1)
    report("in", "--format", "sr")
    write("in/1", "sick", 1, patient=1, PatientID="P9")
    assert report("in").exit_code == 0
    assert (triages(), [record.patient_id for record in history()]) == ([("P9", "abnormal")], ["P1"])
    (current,), (wrong,) = (map(pydicom.dcmread, Path(folder).iterdir()) for folder in ("out/sr", "out/history/sr"))
    assert (current.PatientID, wrong.PatientID, "PredecessorDocumentsSequence" in current) == ("P9", "P1", False)


def test_a_corrected_manifest_moves_a_film_to_its_right_study():
    write("a.png", "normal", 1), write("b.png", "sick", 2), write("c.png", "lateral", 3)
    Path("m.csv").write_text("study,image,patient\n1,c.png,P1\n1,b.png,P1\n2,a.png,P2\n")
    report("--manifest", "m.csv")
    Path("m.csv").write_text("study,image,patient\n1,c.png,P1\n1,a.png,P1\n2,b.png,P2\n")
    report("--manifest", "m.csv")
    assert (triages(), len(history())) == ([("P1", "likely normal"), ("P2", "abnormal")], 2)


@pytest.mark.parametrize("listed", [False, True], ids=["folder", "manifest"])
@pytest.mark.parametrize(
    "mishap", ["frontal moved", "lateral moved", "unmounted", "cut short", "header cut", "emptied"]
)
def test_a_rerun_on_missing_or_damaged_films_leaves_the_drafts_as_they_are(mishap, listed):
    files = [write("share/f.dcm", "sick", 1, patient=1), write("share/l.dcm", "lateral", 2, patient=1)]
    files.append(write("share/p.png", "normal", 3))
    Path("m.csv").write_text("study,image\n1,share/f.dcm\n1,share/l.dcm\n2,share/p.png\n")
    source = ("--manifest", "m.csv") if listed else ("share",)
    report(*source, "--format", "sr,txt")
    before = records(), names("out/sr"), names("out/text")
    for file in files:
        if mishap == "unmounted" or (mishap.endswith("moved") and mishap[0] == file.name[0]):
            file.unlink()
        elif not mishap.endswith("moved"):
            os.truncate(file, {"cut short": file.stat().st_size // 2, "header cut": 150, "emptied": 0}[mishap])
    with suppress(TksgError):  # an empty folder holds no image
        result = report(*source)
        assert "Kept the earlier draft" in result.output
        assert result.exit_code == 1 or mishap.endswith("moved")
    assert (records(), names("out/sr"), names("out/text")) == before


def test_another_model_and_ctrl_c_leave_every_study_a_draft_and_the_replaced_ones_in_the_history(monkeypatch):
    for seed in range(12):
        write(f"in/{seed}.png", "sick", seed)
    report("in")
    first, draft = records(), MarkReader.draft

    def interrupted(self, studies, text):
        if self.studies:
            raise KeyboardInterrupt
        return draft(self, studies, text)

    with monkeypatch.context() as patch:
        patch.setattr(MarkReader, "draft", interrupted)
        assert report("in", "--model", "site").exit_code == 130
    assert ([record.model.name for record in records()], history()) == (["site"] + ["stand-in"] * 11, first[:1])
    assert "Replaced the earlier draft of 11 studies" in report("in", "--model", "site").output
    assert history() == first


@pytest.mark.parametrize(
    "options",
    [("--model", "site"), ("--group", "folder"), ("--manifest", "m.csv"), ("--ignore-tag", "body-part")],
    ids=lambda options: options[0],
)
def test_a_forgotten_option_replaces_nothing_until_that_is_asked_for(options):
    if "body-part" in options:
        write("in/p/0.png", "sick", 1, patient=1, BodyPartExamined="LEG")
    else:
        write("in/p/0.png", "sick", 1), write("in/p/1.png", "lateral", 2)
    Path("m.csv").write_text("study,image,patient\ns,p/0.png,P1\ns,p/1.png,P1\n")
    report("in", *options)
    drafts = [record for record in records() if record.status == "reported"]
    result = report("in")
    assert "Kept the earlier draft of 1 study" in result.output
    assert "--replace" in result.output
    assert [record for record in records() if record.status == "reported"] == drafts
    report("in", "--replace")
    assert (drafts[0] in records(), drafts[0] in history()) == (False, True)
    assert sum(len(record.images) for record in records()) == len(names("in/p"))


@pytest.mark.parametrize("earlier", ["in place", "deleted"])
@pytest.mark.parametrize("late", ["normal", "lateral", "damaged"])
@pytest.mark.parametrize(
    ("first", "state", "triage"), [("sick", "present", "abnormal"), ("doubtful", "indeterminate", "review")]
)
def test_a_late_film_never_makes_a_study_less_worrying(first, state, triage, late, earlier):
    frontal = write("mon/1", first, 1, patient=1, AcquisitionTime="0800")
    report("mon", "--format", "sr")
    before = records()
    if earlier == "deleted":
        frontal.unlink()
    path = write("a-tue/1", late.replace("damaged", "normal"), 2, patient=1, AcquisitionTime="0900")
    if late == "damaged":
        os.truncate(path, 20_000)
    for _ in range(2):
        assert report("a-tue").exit_code == (late == "damaged")
        (record,) = records()
        assert (record.triage, record.findings[EFFUSION].state, len(record.images)) == (triage, state, 2)
        assert "No pleural effusion" not in record.report
        assert (IN_PARTS in record.flags) != (late == "lateral" and earlier == "in place")  # which is read together
        assert (history(), len(names("out/sr")), len(names("out/history/sr"))) == (before, 1, 1)
    assert "PredecessorDocumentsSequence" in pydicom.dcmread(next(Path("out/sr").iterdir()))
    shown = {preview.path: bool(preview.jpeg) for preview in read_previews(Path("out"), record)}
    assert shown == {str(frontal.resolve()): True, str(path.resolve()): late != "damaged"}


def test_a_study_in_two_manifests_keeps_its_finding_when_the_second_is_reported_again():
    for seed, kind in enumerate(["sick", "normal"]):
        Path("m.csv").write_text(f"study,image,patient\n1,{write(f'{kind}.png', kind, seed)},P1\n")
        report("--manifest", "m.csv")
    report("--manifest", "m.csv", "--model", "site")
    assert (triages(), len(records()[0].images)) == ([("P1", "abnormal")], 2)


def test_a_study_in_parts_is_cleared_only_once_its_films_are_read_together():
    write("mon/1", "normal", 1, patient=1), write("tue/1", "lateral", 2, patient=1)
    report("mon")
    Path("mon").rename("away")
    report("tue")
    assert triages() == [("P1", "review")]
    report("away")
    assert (triages(), records()[0].flags) == ([("P1", "likely normal")], [])


def test_a_document_that_another_system_has_collected_is_not_written_again():
    path = write("in/1", "sick", 1, patient=1)
    report("in", "--format", "hl7")
    next(Path("out/hl7").iterdir()).unlink()
    path.chmod(0o400)
    report(Path("in").rename("moved"))
    assert (names("out/hl7"), history()) == ([], [])
    report("moved", "--model", "site")
    assert len(names("out/hl7")) == 1


def test_records_are_not_written_into_a_bundle():
    write("in/1.png", "sick", 1)
    Path("out").mkdir()
    for name in "manifest.json", "weights.safetensors":
        Path("out", name).touch()
    for out in "out", "out/drafts":
        with pytest.raises(TksgError, match="is a model's bundle"):
            tksg("report", "in", "--out", out)
    assert names("out") == ["manifest.json", "weights.safetensors"]


def test_films_in_a_folder_that_is_named_like_an_output_are_read_where_the_input_is_the_output():
    films = [write(f"out/{folder}/1.png", "sick", seed) for seed, folder in enumerate(["pdf", "text", "history"])]
    for options in (), ("--format", "pdf,txt"), ():
        assert "3 files, 3 studies" in report("out", *options).output
    assert [len(names(f"out/{folder}")) for folder in ("pdf", "text")] == [4, 4]
    assert all(path.exists() for path in films)


def test_a_table_that_the_user_saved_in_the_folder_is_not_overwritten():
    write("in/1.png", "sick", 1)
    report("in", "--format", "csv")
    Path("out/reports.xlsx").write_text("my notes")
    report("in")
    with pytest.raises(TksgError, match=r"reports\.xlsx was not written by tksg"):
        report("in", "--format", "xlsx")
    assert Path("out/reports.xlsx").read_text() == "my notes"


def test_the_tables_are_in_the_order_of_accession_numbers_and_keep_leading_zeros():
    for patient, accession in enumerate(["A10", "A9", "0042"], 1):
        write(f"in/{patient}", "sick", patient, patient, AccessionNumber=accession, ViewPosition="AP")
    report("in", "--format", "csv,xlsx,pdf")
    table, workbook = (read_table(Path(f"out/reports.{suffix}"), ["accession"]) for suffix in ("csv", "xlsx"))
    assert table == workbook
    assert [(row["accession"], row["views"]) for row in table] == [(a, "AP frontal") for a in ("0042", "A9", "A10")]
    assert [name.partition("_")[0] for name in names("out/pdf")] == ["0042", "A10", "A9"]


class Killed(BaseException):
    pass


class Hospital:
    """Films come, move, are overwritten and are damaged. It knows which study each one is of."""

    FOLDERS = ("mon", "tue", "wed")

    def __init__(self, seed):
        self.chance, self.seeds = random.Random(seed), itertools.count(1)
        self.films = {}  # digest -> its study (a patient's number, or the picture's own digest)
        self.revisions, self.worry = set(), {}  # of every draft so far; of each study's effusion
        self.writes_left = None

    def place(self):
        return Path(self.chance.choice(self.FOLDERS), f"{self.chance.randrange(3)}.png")

    def arrive(self):
        kind, patient = self.chance.choice(list(MARKS)), self.chance.choice([None, None, 1, 2, 3])
        digest = file_digest(write(self.place(), kind, next(self.seeds), patient))
        self.films[digest] = f"P{patient}" if patient else digest

    def move(self):
        with suppress(OSError):
            self.place().rename(self.place())

    def rename_folder(self):
        old, new = self.chance.sample(self.FOLDERS, 2)
        if Path(old).exists():
            shutil.rmtree(new, ignore_errors=True)
            Path(old).rename(new)

    def unmount(self):
        """Or mount again."""
        folder = self.chance.choice(self.FOLDERS)
        with suppress(OSError):
            os.rename(*((folder, f"{folder}-away") if Path(folder).exists() else (f"{folder}-away", folder)))  # noqa: PTH104

    def damage(self):
        with suppress(OSError):
            os.truncate(path := self.place(), self.chance.choice([0, 150, path.stat().st_size // 2]))

    def report(self):
        folders = self.chance.sample(self.FOLDERS, self.chance.randint(1, 3))
        with suppress(TksgError):  # nothing is mounted
            report(*filter(os.path.exists, folders), *self.chance.choice([(), (), ("--model", "site")]))

    def kill(self):
        self.writes_left = self.chance.randrange(14)
        with suppress(Killed):
            self.report()
        self.writes_left = None

    def write(self, operation, *arguments):
        if self.writes_left is not None:
            if not self.writes_left:
                raise Killed
            self.writes_left -= 1
        operation(*arguments)

    def check(self):
        on_disk = records()
        assert len({record.study for record in on_disk}) == len(on_disk)
        assert self.revisions <= {record.revision for record in (*on_disk, *history())}
        self.revisions |= {record.revision for record in on_disk if record.status == "reported"}
        now = {}
        for record in read_records(Path("out")).values() if on_disk else ():
            studies = {self.films[image.digest] for image in record.images if image.digest}
            assert len(studies) <= 1
            for study in studies:
                assert study not in now
                assert record.patient_id == (study if study.startswith("P") else None)
                now[study] = WORRY[record.findings[EFFUSION].state] if record.findings else -1
                if record.triage == "likely normal":
                    assert all(image.used or image.view == "lateral" for image in record.images)
        assert all(now[study] >= worry for study, worry in self.worry.items())
        self.worry = now


@pytest.mark.parametrize("seed", range(6))
def test_no_sequence_of_events_loses_a_draft_or_gives_one_to_another_patient(seed, monkeypatch):
    hospital, replace = Hospital(seed), os.replace
    monkeypatch.setattr(os, "fsync", lambda descriptor: hospital.write(lambda: None))
    monkeypatch.setattr(os, "replace", lambda *paths: hospital.write(replace, *paths))
    events = {"arrive": 6, "move": 3, "rename_folder": 1, "unmount": 1, "damage": 1, "report": 5, "kill": 3}
    for event in hospital.chance.choices(list(events), list(events.values()), k=50):
        getattr(hospital, event)()
        hospital.check()
    assert len(hospital.revisions) > 3
