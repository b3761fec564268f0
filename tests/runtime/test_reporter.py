import os
import shutil
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import data_store
import numpy as np
import pytest
from PIL import Image
from pydicom import examples, uid
from pydicom.fileset import FileSet

import stand_in
import tksg
from films import dataset, film, save, stored, write_dicom, write_png
from tksg import pipeline
from tksg.errors import TksgError
from tksg.inputs import survey
from tksg.inputs.conventions import remedies
from tksg.workers import Workers


@pytest.fixture(scope="module")
def reporter():
    with stand_in.make_reporter(Workers(2)) as made:
        yield made


def used(record):
    return [Path(image.path).name for image in record.images if image.used]


def reasons(reports):
    return {Path(entry.path).name: entry.reason for entry in reports.skipped}


def test_a_dicom_study_is_gathered_from_anywhere_and_under_any_name(reporter, tmp_path):
    write_dicom(tmp_path / "a/IM0001", seed=1)
    write_dicom(tmp_path / "b/c/2.IMA", seed=2)
    write_dicom(tmp_path / "3.png", seed=3)
    bare = dataset(seed=4, syntax=uid.ImplicitVRLittleEndian)
    del bare.file_meta
    bare.save_as(tmp_path / "z.img", implicit_vr=True)
    (record,) = reporter.report(tmp_path)
    assert (record.study, record.status, record.patient_id, record.accession) == ("1.2.3", "reported", "007", "A1")
    assert record.study_datetime == "2024-01-31T08:15:00"
    assert (len(record.images), used(record)) == (4, ["3.png", "IM0001"])
    assert record.flags == ["The draft rests on 2 of the study's 4 images."]


def test_other_images_are_studies_of_their_own_unless_the_user_groups_them(reporter, tmp_path):
    for seed, name in enumerate(["in/p1/0.png", "in/p1/1.png", "in/p2/0.png"]):
        write_png(tmp_path / name, seed)
    folder = tmp_path / "in"
    assert [record.study for record in reporter.report(folder)] == ["p1/0.png", "p1/1.png", "p2/0.png"]
    by_folder = reporter.report(str(folder), group="folder")
    assert {record.study: used(record) for record in by_folder} == {"p1": ["0.png", "1.png"], "p2": ["0.png"]}

    (tmp_path / "m.csv").write_text("Study;Image;Patient\n01;p1\\1.png;007\n01;p1\\0.png;\n02;p3\\0.png;008\n")
    first, second = listed = reporter.report(folder, manifest=tmp_path / "m.csv")
    assert (first.study, first.patient_id, used(first)) == ("01", "007", ["1.png", "0.png"])
    assert (second.status, second.reason) == ("failed", "The file cannot be read: No such file or directory.")
    assert reasons(listed) == {"0.png": "The manifest does not list this file."}


def test_files_of_one_name_in_two_paths_stay_two_studies_and_a_path_given_twice_is_read_once(reporter, tmp_path):
    files = [write_png(tmp_path / site / "1.png") for site in "ab"]
    reports = reporter.report([tmp_path / "a", tmp_path / "b", *files, tmp_path / "a"])
    assert sorted(image.path for record in reports for image in record.images) == list(map(str, files))
    assert len({record.study for record in reports}) == 2


def test_what_else_is_on_a_disc_is_skipped_with_its_reason(reporter, tmp_path):
    FileSet().write(tmp_path)
    write_dicom(tmp_path / "film")
    for name, kind in {
        "dose": uid.XRayRadiationDoseSRStorage,
        "state": uid.GrayscaleSoftcopyPresentationStateStorage,
    }.items():
        (other := dataset(SOPClassUID=kind, Rows=None, Columns=None)).pop("PixelData")
        save(other, tmp_path / name)
    write_dicom(tmp_path / "sheet", SOPClassUID=uid.SecondaryCaptureImageStorage, SeriesDescription="Dose Report")
    write_png(tmp_path / "viewer/skin/splash.png")
    Image.new("L", (32, 32), 9).save(tmp_path / "icon.png")
    for name, content in {
        ".DS_Store": b"\0\0\0\1Bud1" + bytes(200),
        "._x.png": b"\0\5\x16\7" + bytes(200),
        "viewer/view.exe": b"MZ" + bytes(200),
        "viewer/index.dat": struct.pack("<100i", 2, *range(99)),
        "export.zip": b"PK\3\4",
        "empty.txt": b"",
    }.items():
        (tmp_path / name).write_bytes(content)
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "viewer/loop").symlink_to(tmp_path)
    reports = reporter.report(tmp_path)
    assert [used(record) for record in reports] == [["film"]]
    expected = {
        "DICOMDIR": "Media Storage Directory",
        "dose": "Radiation Dose SR",
        "state": "Presentation State",
        "sheet": "dose report",
        "splash.png": "preview",
        "icon.png": "preview",
        ".DS_Store": "macOS",
        "._x.png": "macOS",
        "view.exe": "not a DICOM",
        "index.dat": "not a DICOM",
        "export.zip": "unpack",
        "empty.txt": "empty",
        "pipe": "not a regular file",
        "loop": "read already",
    }
    assert reasons(reports).keys() == expected.keys()
    for name, reason in reasons(reports).items():
        assert expected[name] in reason
    (tmp_path / "DICOMDIR").unlink()  # outside a disc, a picture is not taken for a preview
    elsewhere = reasons(reporter.report(tmp_path))
    assert ("viewer" in elsewhere["splash.png"], "icon" in elsewhere["icon.png"]) == (True, True)


def test_an_unreadable_file_fails_its_study_and_no_other(reporter, tmp_path):
    write_dicom(tmp_path / "frontal", seed=1)
    os.truncate(write_dicom(tmp_path / "lateral", seed=2), 20_000)
    write_png(tmp_path / "good.png")
    (tmp_path / "text.png").write_text("404")
    cut, good, text = reporter.report(tmp_path)
    assert (cut.status, cut.report, cut.findings, used(cut)) == ("failed", None, {}, [])
    assert [bool(image.reason) for image in cut.images] == [False, True]
    assert (good.status, text.status) == ("reported", "failed")


def test_a_folder_that_cannot_be_listed_is_a_failure_and_not_a_silence(reporter, tmp_path, monkeypatch):
    write_png(tmp_path / "closed/a.png")
    scandir = os.scandir

    def guarded(folder):  # permissions would not stop root
        if folder.endswith("closed"):
            raise PermissionError(13, "Permission denied")
        return scandir(folder)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", guarded)
        (record,) = reporter.report(tmp_path)
    assert (record.study, record.status) == ("closed", "failed")
    assert "Permission denied" in record.reason


def test_an_instance_that_was_exported_twice_counts_once(reporter, tmp_path):
    write_dicom(tmp_path / "a")
    write_dicom(tmp_path / "b", syntax=uid.ImplicitVRLittleEndian)
    os.truncate(write_dicom(tmp_path / "c"), 20_000)
    write_dicom(tmp_path / "d", seed=5, SOPInstanceUID="2.25.1")  # another image under the same UID
    reports = reporter.report(tmp_path)
    assert [(len(record.images), used(record)) for record in reports] == [(2, ["a", "d"])]
    assert reasons(reports) == dict.fromkeys("bc", f"This is a duplicate of {tmp_path / 'a'}.")


@pytest.mark.parametrize(
    "raw",
    [{"PresentationIntentType": "FOR PROCESSING"}, {"SOPClassUID": uid.DigitalXRayImageStorageForProcessing}],
    ids=["intent", "class"],
)
def test_raw_detector_data_gives_way_to_the_presentation_image_and_alone_is_refused(raw, reporter, tmp_path):
    write_dicom(tmp_path / "a", seed=1, **raw)
    (alone,) = reporter.report(tmp_path)
    assert alone.status == "refused"
    assert "FOR PROCESSING" in alone.reason
    write_dicom(tmp_path / "b", seed=2, PresentationIntentType="FOR PRESENTATION")
    assert used(*reporter.report(tmp_path)) == ["b"]


@pytest.mark.parametrize(
    ("tags", "rule"),
    [
        ({"Modality": "CT"}, "modality"),
        ({"Modality": None, "SOPClassUID": uid.MRImageStorage}, "modality"),
        ({"Modality": "XC"}, "modality"),
        ({"BodyPartExamined": "LEG"}, "body-part"),
        ({"BodyPartExamined": "EXTREMETY"}, "body-part"),
        ({"BodyPartExamined": "TSPINE"}, "body-part"),
        ({"PatientBirthDate": None, "PatientAge": "006M"}, "age"),
        ({"PatientBirthDate": "20060201"}, "age"),
    ],
)
def test_tags_that_say_not_chest_or_a_child_refuse_unless_they_are_overridden(tags, rule, reporter, tmp_path):
    write_dicom(tmp_path / "f", **tags)
    (refused,) = reporter.report(tmp_path, ignore_tags={"modality", "body-part", "age"} - {rule})
    assert (refused.status, refused.report) == ("refused", None)
    assert [remedy.option for remedy in remedies([refused.reason])] == [f"--ignore-tag {rule}"]
    (forced,) = reporter.report(tmp_path, ignore_tags=[rule])
    assert forced.status == "reported"
    assert "ignored on request" in forced.flags[0]


@pytest.mark.parametrize(
    "tags",
    [
        *({"BodyPartExamined": part} for part in (None, "PORTABLE CHEST", "NON GRID CHEST", "CHESTABDOMEN", "BRUST")),
        {"PatientBirthDate": "20060131"},
        {"PatientBirthDate": None, "Modality": None},
    ],
    ids=str,
)
def test_absent_or_local_tags_refuse_nothing(tags, reporter, tmp_path):
    assert reporter.report(write_dicom(tmp_path / "f", **tags))[0].status == "reported"


def test_the_headers_alone_refuse_all_but_a_few_of_pydicoms_samples(reporter):
    files = sorted((Path(data_store.__file__).parent / "data").glob("*.dcm"))
    passed = {file.stem for file in files if reporter.report(file)[0].status == "reported"}
    chest = {"RG1_J2KI", "RG1_J2KR", "RG1_UNCI", "RG1_UNCR"}
    assert passed == chest | {"OT-PAL-8-face", "mlut_18", "vlut_04"}  # which only their pixels can refuse


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "other",
    [{"PatientID": "008"}, {"PatientName": "Roe^John"}, {"IssuerOfPatientID": "B"}, {"InstitutionName": "South"}],
    ids=str,
)
def test_two_patients_under_one_study_uid_are_kept_apart(other, reporter, tmp_path):
    hospital = {"IssuerOfPatientID": "A", "InstitutionName": "North"}
    write_dicom(tmp_path / "a", seed=1, **hospital)
    write_dicom(tmp_path / "b", seed=2, **hospital | other)
    reports = reporter.report(tmp_path)
    assert sorted(map(used, reports)) == [["a"], ["b"]]
    assert all(record.study_uid == "1.2.3" and "kept apart" in record.flags[0] for record in reports)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("declared", "written", "read"),
    [
        ("ISO_IR 100", "latin-1", "Jörg"),
        ("ISO_IR 192", "utf-8", "Jörg"),
        (None, "latin-1", "Jörg"),
        ("NO SUCH SET", "latin-1", "Jörg"),
        ("ISO_IR 192", "latin-1", "J\ufffdrg"),
    ],
)
def test_a_missing_or_wrong_character_set_is_read(declared, written, read, reporter, tmp_path):
    name = "Jörg".encode(written)
    path = write_dicom(tmp_path / "f", SpecificCharacterSet=declared, PatientID=name, PatientName=name)
    (record,) = reporter.report(path)
    assert (record.status, record.patient_id) == ("reported", read)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_values_that_break_their_representation_are_read_and_flagged(reporter, tmp_path):
    (record,) = reporter.report(write_dicom(tmp_path / "f", AccessionNumber="0" * 20, PatientBirthDate="31/01/70"))
    assert (record.status, record.accession) == ("reported", "0" * 20)
    assert record.flags == [
        f"The {name} in the tags is not valid DICOM." for name in ("accession number", "birth date")
    ]


def test_a_ct_series_a_thumbnail_and_an_overfull_study_are_refused_without_the_drafter(reporter, tmp_path):
    shutil.copy(examples.get_path("ct"), tmp_path / "ct")
    write_dicom(tmp_path / "small", stored(film(0, 64, 64), 12))
    for seed in range(33):
        write_png(tmp_path / "many" / f"{seed}.png", seed)
    before = reporter.pipeline.drafter.studies
    reports = reporter.report(tmp_path, group="folder")
    assert {record.status for record in reports} == {"refused"}
    for record, cause in zip(reports, ["under 128 pixels", "modality CT", "limit is 32"], strict=True):
        assert cause in record.reason
    assert reporter.pipeline.drafter.studies == before


def test_the_drafters_refusal_is_the_studys(reporter, tmp_path):
    Image.fromarray(np.full((200, 200), 80, np.uint8)).save(tmp_path / "blank.png")
    (record,) = reporter.report(tmp_path)
    assert (record.status, record.reason, record.images[0].reason) == ("refused", *["The image is blank."] * 2)


@pytest.mark.parametrize(
    ("module", "name", "faulty"),
    [(pipeline, "read_shown", stand_in.faulty_pixels), (survey, "read_sources", stand_in.faulty_headers)],
    ids=["pixels", "header"],
)
def test_a_reader_that_crashes_or_hangs_costs_one_study(module, name, faulty, monkeypatch, tmp_path):
    for seed, stem in enumerate(["a", "crash", "d", "hang", "y", "z"]):
        write_png(tmp_path / f"{stem}.png", seed)
    monkeypatch.setattr(module, name, faulty)
    with stand_in.make_reporter(Workers(2, timeout=3)) as reporter:
        reports = reporter.report(tmp_path)
    failed = {record.study: record.reason for record in reports if record.status != "reported"}
    assert (len(reports), failed.keys()) == (6, {"crash.png", "hang.png"})
    assert "crashed" in failed["crash.png"]
    assert "no answer in 3 s" in failed["hang.png"]


def test_threads_share_a_reporter(reporter, tmp_path):
    files = [write_png(tmp_path / f"{seed}.png", seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as threads:
        assert [reports[0] for reports in threads.map(reporter.report, files)] == reporter.report(tmp_path)


def test_progress_counts_files_then_studies_and_the_first_study_comes_alone(reporter, tmp_path):
    files, calls = [write_png(tmp_path / f"{seed}.png", seed) for seed in range(9)], []
    reporter.report(files, progress=lambda *call: calls.append(call))
    assert calls[0] == ("files", 0, 9)
    assert [done for what, done, _ in calls if what == "studies"] == [0, 1, 3, 7, 9]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"paths": "no/such/folder"}, "does not exist"),
        ({"paths": []}, "Give a file or a folder"),
        ({"formats": ["docx"]}, "Choose from jsonl, html, txt, csv"),
        ({"ignore_tags": ["sex"]}, "Choose from modality"),
        ({"group": "folder", "manifest": "m.csv"}, "not by both"),
    ],
)
def test_wrong_arguments_are_named(arguments, cause, reporter, tmp_path):
    with pytest.raises(TksgError, match=cause):
        reporter.report(**{"paths": tmp_path} | arguments)


def test_a_closed_reporter_says_so(tmp_path):
    with tksg.Reporter(lazy=True) as reporter:
        pass
    with pytest.raises(TksgError, match="closed"):
        reporter.report(write_png(tmp_path / "f.png"))


def test_reading_and_writing_open_no_socket(tmp_path):
    script = """if True:
        import sys
        sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and print(event))
        import stand_in
        from pathlib import Path
        from tksg.inputs.pictures import read_picture
        from tksg.workers import Workers
        read_picture(Path(sys.argv[1]), 64)  # what a reader process does
        print(stand_in.make_reporter(Workers(1)).report(sys.argv[1], out=sys.argv[2])[0].status)
    """
    command = [sys.executable, "-c", script, write_dicom(tmp_path / "f"), tmp_path / "out"]
    assert subprocess.check_output(command, cwd=Path(stand_in.__file__).parent, text=True) == "reported\n"
