"""Which films a draft rests on, and when a study may be cleared."""

import pytest
from pydicom import Dataset, uid

from commands import tksg
from films import write_dicom, write_png
from tksg.errors import TksgError
from tksg.inputs.conventions import Conventions
from tksg.inputs.dicom_header import read_header
from tksg.inputs.eligibility import coverage, ruled_out
from tksg.inputs.files import read_source
from tksg.inputs.grouping import study_of
from tksg.inputs.manifests import read_manifest
from tksg.inputs.survey import Survey
from tksg.workers import Workers

CAPTURE = {"SOPClassUID": uid.SecondaryCaptureImageStorage}


@pytest.fixture(scope="module")
def workers():
    pool = Workers(1)
    yield pool
    pool.close()


@pytest.fixture
def survey(workers, tmp_path):
    def run(manifest=None):
        if manifest:
            (tmp_path / "m.csv").write_text(manifest)
        return Survey([tmp_path], workers, "file", manifest and tmp_path / "m.csv").result(lambda *_: None)

    return run


def read(study):
    return [source for source in study.sources if source not in ruled_out(study.sources, ())]


def names(sources):
    return [source.path.rpartition("/")[2] for source in sources]


def routine(study):
    return coverage(study, read(study)).routine


def item(**attributes):
    made = Dataset()
    made.update(attributes)
    return [made]


@pytest.mark.parametrize("content", [0, 50_000, 300], ids=["empty", "zeros", "cut"])
@pytest.mark.parametrize("name", ["a/S1/IM3", "a/S3/1.2.840.3"])
def test_a_damaged_file_beside_a_study_keeps_it_from_being_cleared(content, name, survey, tmp_path):
    whole = write_dicom(tmp_path / "a/S1/IM1").read_bytes()
    write_dicom(tmp_path / "b/IM1", StudyInstanceUID="1.2.4", PatientID="8")
    (tmp_path / "b/LOCKFILE").touch()
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(whole[:300] if content == 300 else bytes(content))
    (beside, other, damaged), _ = survey()
    assert (routine(beside), routine(other), damaged.sources[0].problem.status) == (False, True, "failed")
    assert "may be another film" in beside.flags[0]


def test_a_third_film_is_one_that_is_not_read(survey, tmp_path):
    for seed in range(3):
        write_dicom(tmp_path / str(seed), seed=seed)
        assert routine(survey()[0][0]) == (seed < 2)


@pytest.mark.parametrize(
    ("tags", "projection", "special"),
    [
        ({"ViewPosition": "PA", "StudyDescription": "XR CHEST PA OR AP"}, "PA", False),
        ({"StudyDescription": "XR CHEST AP PORTABLE", "ViewPosition": "PA"}, "AP", False),
        ({"ProtocolName": "Thorax_ap"}, "AP", False),
        ({"SeriesDescription": "Thorax a.p. liegend"}, "AP", False),
        ({"SeriesDescription": "Thorax p.a."}, "PA", False),
        ({"StudyDescription": "Radiografía de tórax portátil", "SpecificCharacterSet": "ISO_IR 100"}, "AP", False),
        ({"ViewCodeSequence": item(CodeValue="R-10206")}, "AP", False),
        ({"ViewCodeSequence": item(CodeValue="X", CodeMeaning="postero-anterior")}, "PA", False),
        ({"StudyDescription": "Chest, apical scarring, port placement"}, "", False),
        ({"ViewPosition": "LLD"}, "", True),
        ({"SeriesDescription": "PA left lateral decubitus"}, "PA", True),
    ],
)
def test_the_projection_comes_from_any_tag_that_gives_it(tags, projection, special, survey, tmp_path):
    write_dicom(tmp_path / "f", **tags)
    (study,), _ = survey()
    assert (coverage(study, read(study)).projection, routine(study)) == (projection, not special)


@pytest.mark.parametrize(
    ("column", "cell", "doubt"), [("MRN", "007", ""), ("MRN", "8", "patient id"), ("Accession #", "B2", "accession")]
)
def test_a_manifest_that_contradicts_the_tags_clears_nothing(column, cell, doubt, survey, tmp_path):
    write_dicom(tmp_path / "f", ViewPosition="PA")
    (study,), _ = survey(f"study,image,{column},View\ns,f,{cell},a.p.")
    assert (study.patient_id, study.accession, study.projection, routine(study)) == ("007", "A1", "AP", not doubt)
    assert doubt in "".join(study.flags)
    assert study_of(*read_manifest(tmp_path / "m.csv")) == study


@pytest.mark.parametrize(("patient", "films", "cleared"), [("007", 1, True), ("", 1, False), ("8", 0, False)])
def test_a_film_found_for_another_machines_path_is_trusted_as_far_as_its_tags_agree(
    patient, films, cleared, survey, tmp_path
):
    write_dicom(tmp_path / "films/f")
    (study,), _ = survey(f"study,image,patient\ns,D:\\export\\films\\f,{patient}")
    assert (len(read(study)), routine(study)) == (films, cleared)


@pytest.mark.parametrize(
    ("birth", "day", "stated", "age"),
    [
        ("00010101", "00010101", "064Y", 64),
        ("20200101", "20240131", "064Y", 64),
        ("19700101", "20240131", "007Y", 7),
        ("19700101", "20240131", "000Y", 54),
        ("19000101", "19000101", None, None),
        ("20240131", "20240131", None, 0),
    ],
)
def test_a_stated_age_outranks_the_dates(birth, day, stated, age, tmp_path):
    path = write_dicom(tmp_path / "f", PatientBirthDate=birth, StudyDate=day, PatientAge=stated)
    assert read_source(str(path)).tags.age == age


@pytest.mark.parametrize("day", [None, "19000101"])
def test_a_child_is_refused_without_a_study_date(day, survey, tmp_path):
    write_dicom(tmp_path / "f", PatientBirthDate="20220501", StudyDate=day)
    (problem,) = ruled_out(survey()[0][0].sources, ()).values()
    assert "a child" in problem.reason
    assert "--" not in problem.reason


@pytest.mark.parametrize(
    ("tags", "films", "cleared"),
    [
        ({"SeriesDescription": "PA Bone"}, 1, True),
        ({"ImageType": ["DERIVED", "PRIMARY", "SOFT_TISSUE"]}, 1, True),
        ({"SeriesDescription": "AI result", **CAPTURE}, 1, True),
        ({"PhotometricInterpretation": "RGB", **CAPTURE}, 1, True),
        (CAPTURE, 1, False),
        ({"PhotometricInterpretation": "RGB", "ViewPosition": "LL", **CAPTURE}, 1, False),
        ({"ViewPosition": "LL", **CAPTURE}, 2, True),
    ],
)
def test_a_subtracted_image_or_another_tools_picture_is_no_second_view(tags, films, cleared, survey, tmp_path):
    write_dicom(tmp_path / "other", seed=1, AcquisitionTime="235959", **tags)
    assert names(read(*survey()[0])) == ["other"]
    write_dicom(tmp_path / "standard")
    (study,), _ = survey()
    assert (names(read(study)), routine(study)) == (["standard", "other"][:films], cleared)


def test_previews_are_no_second_study(survey, tmp_path):
    write_dicom(tmp_path / "disc/DICOM/IM1")
    (tmp_path / "disc/INDEX.HTM").touch()
    write_dicom(tmp_path / "export/1.dcm", StudyInstanceUID="1.2.4")
    for name in ("disc/HTML/IM1.JPG", "export/1.png", "export/2.png"):
        write_png(tmp_path / name)
    studies, skipped = survey()
    assert [study.id for study in studies] == ["1.2.3", "1.2.4", "export/2.png"]
    assert sorted(names(entry for entry in skipped if "preview" in entry.reason)) == ["1.png", "IM1.JPG"]


def test_letter_case_and_spaces_do_not_split_a_study(survey, tmp_path):
    write_dicom(tmp_path / "a", PatientName="Van der Berg^Jo", InstitutionName="St. Mary Hospital")
    write_dicom(tmp_path / "b", seed=1, PatientName="VANDERBERG^JO^^", InstitutionName="ST MARY  HOSPITAL")
    assert len(survey()[0]) == 1


@pytest.mark.parametrize(
    ("encoding", "charset"), [("cp1251", "cp1251"), ("iso8859_5", "ISO_IR 144"), ("utf-8", ""), ("gbk", "GB18030")]
)
def test_an_undeclared_character_set_is_flagged_unless_the_site_names_it(encoding, charset, tmp_path):
    request = item(ReasonForTheRequestedProcedure="Кашель".encode(encoding))
    path = write_dicom(tmp_path / "f", PatientName="Юлия^Ли".encode(encoding), RequestAttributesSequence=request)
    assert "character set" in read_source(str(path)).tags.flags[0]
    tags = read_source(str(path), Conventions(charset=charset)).tags
    assert (bool(tags.flags), tags.reasons) == (not charset, ("Кашель",))
    assert read_header(path, charset).PatientName == "Юлия^Ли"


def test_a_character_set_that_does_not_exist_is_refused():
    with pytest.raises(TksgError, match="not a character set"):
        Conventions(charset="klingon")


def test_the_indication_is_each_reason_once_as_given(survey, tmp_path):
    request = item(ReasonForTheRequestedProcedure="Fall. Rib fracture?")
    write_dicom(tmp_path / "a", RequestAttributesSequence=request, ReasonForStudy="Fall. Rib fracture?")
    write_dicom(tmp_path / "b", seed=1, AdmittingDiagnosesCodeSequence=item(CodeMeaning="Syncope"))
    assert survey()[0][0].indication == "Fall. Rib fracture?; Syncope"
    assert survey("study,image,Reason for Exam\ns,b,Cough")[0][0].indication == "Cough; Syncope"


def test_the_command_prints_its_version():
    assert tksg("--version").stdout.startswith("tksg 0.")
