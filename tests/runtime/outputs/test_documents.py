import base64
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import data_store
import pydicom
import pytest
from fhir.resources.R4B.diagnosticreport import DiagnosticReport
from hl7apy.consts import VALIDATION_LEVEL
from hl7apy.parser import parse_message

import stand_in
from films import save, write_dicom, write_png
from tksg.errors import TksgError
from tksg.inputs.files import read_source
from tksg.outputs.document import REPLACES, UNCITED
from tksg.outputs.rendering import render
from tksg.records import NOTICE, Finding
from tksg.reporter import Reporter
from tksg.workers import Workers

FORMATS = ["sr", "pdf", "hl7", "fhir"]
KINDS = [*FORMATS, "pdf-dicom"]
SERIES = {"SeriesInstanceUID": "1.2.3.4"}
LATIN, UTF8 = {"SpecificCharacterSet": "ISO_IR 100"}, {"SpecificCharacterSet": "ISO_IR 192"}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # pydicom's, on writing invalid values


@pytest.fixture(scope="module")
def reporter():
    with stand_in.make_reporter(Workers(1)) as made:
        yield made


def tool(name, *arguments, stdin=None):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    done = subprocess.run([name, *arguments], input=stdin, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    output = done.stdout.decode(errors="replace")
    assert done.returncode == 0, output
    return output


class Checked:
    """One study's documents, each accepted by a validator of its standard, and the text that a reader sees in each."""

    def __init__(self, out):
        self.files = {kind: path for kind in KINDS for path in (out / kind).iterdir()}
        assert len(self.files) == sum(len(list((out / kind).iterdir())) for kind in KINDS)
        self.texts = {}
        for kind, path in self.files.items():
            self.texts[kind] = " ".join(getattr(self, f"_{kind.replace('-', '_')}")(path).split())

    def _dicom(self, path):
        assert "Error" not in tool("dciodvfy", path)
        return pydicom.dcmread(path)

    def _sr(self, path):
        self.sr = self._dicom(path)
        dump = tool("dsrdump", "+Pl", "+U8", path)
        assert not re.search("^[EF]: ", dump, re.MULTILINE)
        return dump

    def _pdf(self, path):
        return tool("pdftotext", "-layout", path, "-")

    def _pdf_dicom(self, path):
        self.wrapped = self._dicom(path)
        return tool("pdftotext", "-layout", "-", "-", stdin=self.wrapped.EncapsulatedDocument)

    def _hl7(self, path):
        text = path.read_bytes().decode()
        assert parse_message(text, validation_level=VALIDATION_LEVEL.STRICT).validate()
        self.segments = [segment.split("|") for segment in text.split("\r")[:-1]]
        _, self.pid, self.obr, self.tq1, *self.obx = self.segments
        return " ".join(segment[5] for segment in self.obx)

    def _fhir(self, path):
        self.fhir = DiagnosticReport.model_validate_json(path.read_bytes())
        plain = base64.b64decode(json.loads(path.read_bytes())["presentedForm"][0]["data"]).decode()
        assert all(paragraph.text in plain for paragraph in ElementTree.fromstring(self.fhir.text.div).iterfind("{*}p"))
        return plain


@pytest.fixture
def run(reporter, tmp_path):
    def report(*paths, **options):
        reports = reporter.report(paths or tmp_path / "in", out=tmp_path / "out", formats=FORMATS, **options)
        return reports, Checked(tmp_path / "out")

    return report


def test_every_document_is_a_marked_draft_of_the_right_patient_study_and_order(run, tmp_path):
    for seed in (1, 2):
        tags = {"IssuerOfPatientID": "North", "PatientSex": "F", "PatientName": "Doe^Jane^Ann^Dr^Jr"}
        write_dicom(tmp_path / f"in/{seed}", seed=seed, **SERIES | tags)
    (record,), found = run()
    assert found.texts.keys() == set(KINDS)
    for text in found.texts.values():
        for part in (NOTICE, record.report, record.impression, "Not assessed: Pleural Other, Fracture.", "stand-in"):
            assert part in text
    for made in (found.sr, found.wrapped):
        assert (made.PatientID, made.IssuerOfPatientID, made.PatientName) == ("007", "North", "Doe^Jane^Ann^Dr^Jr")
        assert (made.StudyInstanceUID, made.AccessionNumber, made.VerificationFlag) == ("1.2.3", "A1", "UNVERIFIED")
    assert len({"1.2.3.4", found.sr.SeriesInstanceUID, found.wrapped.SeriesInstanceUID}) == 3
    assert (found.sr.CompletionFlag, found.sr.PreliminaryFlag) == ("PARTIAL", "PRELIMINARY")
    (series,) = found.sr.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence
    assert [image.ReferencedSOPInstanceUID for image in series.ReferencedSOPSequence] == ["2.25.2", "2.25.3"]
    assert [found.pid[n] for n in (3, 5, 7, 8)] == ["007^^^North", "Doe^Jane^Ann^Jr^Dr", "19700101", "F"]
    assert [found.obr[n] for n in (3, 7, 18, 25)] == ["A1", "20240131081500", "A1", "R"]
    assert {obx[11] for obx in found.obx[:-1]} == {"R"}
    assert (found.fhir.status, found.fhir.subject.identifier.value) == ("partial", "007")
    assert found.fhir.basedOn[0].identifier.value == "A1"
    assert found.fhir.imagingStudy[0].identifier.value == "urn:oid:1.2.3"
    assert found.fhir.conclusion.startswith(NOTICE)
    assert all(part in found.texts["pdf"] for part in ("Doe, Dr Jane Ann Jr", "007", "A1", "1970-01-01", "1.2.3"))
    assert {path.stat().st_mode & 0o077 for path in (tmp_path / "out").rglob("*")} == {0}


def item(**attributes):
    dataset = pydicom.Dataset()
    dataset.update(attributes)
    return [dataset]


def test_a_real_draft_has_all_its_sections_in_every_document(tmp_path):
    film = pydicom.dcmread(Path(data_store.__file__).parent / "data/RG1_J2KI.dcm")
    film.ReasonForStudy = "Fall & <cough>. Rib fracture?"
    with Reporter(backend="cpu", workers=Workers(1)) as real:
        (record,) = reports = real.report(save(film, tmp_path / "in/f"), out=tmp_path / "out", formats=FORMATS)
    found = Checked(tmp_path / "out")
    assert (reports.unwritten, found.sr.PatientID, found.pid[3][:4]) == ([], "9RG1", "9RG1")
    opening = [line.partition(": ")[2] for line in record.draft.split("\n")[:3]]
    for kind, text in found.texts.items():
        for line in [*opening, *record.report.split("\n"), *record.impression.split("\n")]:
            assert line in text.replace("\\T\\", "&"), kind
    codes = ["55112-7", "55111-9", "18785-6", "55114-3", "59776-5", "19005-8"]
    sections = [part for part in found.sr.ContentSequence if part.ValueType == "CONTAINER"]
    assert [part.ConceptNameCodeSequence[0].CodeValue for part in sections] == codes
    assert list(dict.fromkeys(obx[3].split("^")[0] for obx in found.obx if obx[2] == "TX")) == codes


def test_results_carry_the_order_and_coded_findings_with_their_side(run, tmp_path, monkeypatch):
    draft = stand_in.StandInDrafter._draft
    findings = {"Pneumothorax": Finding(0.9, "possible", "left"), "Pleural Other": Finding(0.9, "present")}
    changes = {"findings": findings | {"Edema": Finding(0.1, "absent")}, "triage": "abnormal"}
    monkeypatch.setattr(stand_in.StandInDrafter, "_draft", lambda *given: replace(draft(*given), **changes))
    procedure = item(CodeValue="36643-5", CodingSchemeDesignator="LN", CodeMeaning="XR Chest 2 Views")
    requests = [
        *item(AccessionNumber="other", RequestedProcedureID="wrong"),
        *item(RequestedProcedureID="RP1", RequestedProcedureCodeSequence=procedure),
    ]
    write_dicom(
        tmp_path / "in/f",
        **SERIES,
        PlacerOrderNumberImagingServiceRequest="P|1",
        FillerOrderNumberImagingServiceRequest="F1",
        OrderPlacerIdentifierSequence=item(LocalNamespaceEntityID="EHR"),
        IssuerOfAccessionNumberSequence=item(UniversalEntityID="1.2.8", UniversalEntityIDType="ISO"),
        IssuerOfPatientIDQualifiersSequence=item(UniversalEntityID="1.2.9", UniversalEntityIDType="ISO"),
        RequestAttributesSequence=requests,
    )
    _, found = run()
    (request,) = found.sr.ReferencedRequestSequence
    assert (request.AccessionNumber, request.RequestedProcedureID) == ("A1", "RP1")
    assert (request.PlacerOrderNumberImagingServiceRequest, request.FillerOrderNumberImagingServiceRequest) == (
        "P|1",
        "F1",
    )
    assert list(request.RequestedProcedureCodeSequence) == procedure
    coded = ["36118008", "POSSIBLE", "7771000", "PLEURAL_OTHER", "PRESENT"]
    values = [e.value[0].CodeValue for e in found.sr.iterall() if e.keyword == "ConceptCodeSequence"]
    assert values[2:] == coded
    assert [found.obr[n] for n in (2, 3, 4, 19)] == ["P\\F\\1^EHR", "F1", "36643-5^XR Chest 2 Views^LN", "RP1"]
    assert (found.pid[3], found.obr[27], found.tq1[9]) == ("007^^^&1.2.9&ISO", "^^^^^S", "S")
    assert [obx[5].split("^")[0] for obx in found.obx if obx[2] == "CWE"] == coded
    assert [(order.identifier.value, order.identifier.system) for order in found.fhir.basedOn] == [
        ("A1", "urn:oid:1.2.8"),
        ("P|1", None),
        ("F1", None),
    ]
    assert found.fhir.subject.identifier.system == "urn:oid:1.2.9"
    parts = (part for finding in found.fhir.contained[1:] for part in (finding, *finding.component))
    assert [part.valueCodeableConcept.coding[0].code for part in parts] == coded
    assert "XR Chest 2 Views" in found.texts["pdf"]


@pytest.mark.parametrize(
    ("declared", "encoding", "name"),
    [
        (LATIN, "latin-1", "Müller^Jörg"),
        ({}, "latin-1", "Müller^Jörg"),
        ({}, "utf-8", "Müller^Jörg"),
        (UTF8, "utf-8", "Dvořák^Łucja"),
        ({"SpecificCharacterSet": "ISO_IR 144"}, "iso8859-5", "Иванов^Пётр"),
    ],
)
def test_names_keep_their_letters(declared, encoding, name, run, tmp_path):
    write_dicom(tmp_path / "in/f", PatientName=name.encode(encoding), **SERIES | declared)
    _, found = run()
    assert found.sr.PatientName == found.wrapped.PatientName == found.pid[5] == name
    assert found.fhir.contained[0].name[0].family == name.split("^")[0]
    assert name.replace("^", ", ") in found.texts["pdf"]
    assert name.split("^")[0] in found.texts["sr"]


def test_a_script_that_the_pdf_has_no_font_for_is_spelled_out(run, tmp_path):
    write_dicom(tmp_path / "in/f", PatientName="=王^א", **UTF8)
    _, found = run()
    assert (found.sr.PatientName, found.pid[5]) == ("=王^א", "王^א")
    assert "[U+05D0]" in found.texts["pdf"]
    assert b"STSong" in found.files["pdf"].read_bytes()


def test_absent_tags_stay_empty(run, tmp_path):
    absent = ("PatientName", "PatientBirthDate", "AccessionNumber", "StudyDate", "StudyTime", "Modality")
    write_dicom(tmp_path / "in/f", **dict.fromkeys(absent))
    reports, found = run()
    assert reports.unwritten == []
    assert not any(found.sr[keyword].value for keyword in absent[:-1])
    assert (found.pid[5], found.fhir.contained[0].name, found.fhir.basedOn) == ("^^^^^^U", None, None)


@pytest.mark.parametrize(
    "invalid",
    [
        {"AccessionNumber": "0" * 20, "PatientBirthDate": "31/01/70", "PatientSex": "W", "StudyTime": "08:15:00"},
        {"AccessionNumber": "A\rOBX", "PatientBirthDate": "19700231", "StudyDate": "0", "PatientName": "a^b^c^d^e^f"},
        {"StudyID": "1\\2", "ReferringPhysicianName": "x" * 70, "PatientName": b"J\xf6rg", **UTF8},
    ],
)
def test_invalid_tags_are_written_empty_and_named(invalid, run, tmp_path):
    write_dicom(tmp_path / "in/f", **SERIES | invalid)
    reports, found = run()
    assert reports.unwritten == []
    for keyword in invalid.keys() - UTF8.keys():
        assert not found.sr[keyword].value
        assert not found.wrapped[keyword].value
        assert all(found.sr[keyword].name in text for text in found.texts.values())
    assert found.obr[18] == {"0" * 20: "0" * 20, "A\rOBX": "", None: "A1"}[invalid.get("AccessionNumber")]


def test_text_from_tags_stays_text(run, tmp_path):
    issuer = "Saint Mary's <b>Hospital</b> & Clinics"
    write_dicom(tmp_path / "in/f", PatientID="1|2^3~4&5", IssuerOfPatientID=issuer, PatientName='<b>x</b><br/>^""')
    _, found = run()
    assert found.pid[3] == "1\\F\\2\\S\\3\\R\\4\\T\\5^^^&" + issuer.replace("&", "\\T\\") + "&L"
    assert found.pid[5] == "<b>x</b><br/>^\\X2222\\"
    assert issuer in found.texts["pdf"]
    assert "<b>x</b><br/>" in found.texts["pdf"]


@pytest.mark.parametrize("status", ["refused", "failed"])
def test_a_study_that_was_not_read_never_looks_like_a_report(status, run, tmp_path):
    path = write_dicom(tmp_path / "in/f", BodyPartExamined="LEG" if status == "refused" else "CHEST", **SERIES)
    if status == "failed":
        path.write_bytes(path.read_bytes()[:9000])
    (record,), found = run()
    assert found.texts.keys() == set(KINDS)
    for text in found.texts.values():
        assert f"NOT READ ({status}): {record.reason} This is not a normal result." in text
        assert "Not assessed: Everything." in text
        assert not re.search("finding|impression|triage", text, re.IGNORECASE)
    assert found.sr.SeriesDescription == found.wrapped.DocumentTitle == found.fhir.code.text
    assert found.sr.SeriesDescription.startswith("NOT READ")
    assert (found.obr[25], found.obx[0][11], found.fhir.status) == ("I", "X", "cancelled")


@pytest.mark.parametrize(
    ("tags", "written", "cause"),
    [
        (None, {"pdf"}, "patient id"),
        ({"PatientID": None, "PatientName": "^^"}, {"pdf"}, "patient id"),
        ({"PatientID": None}, {"pdf", "pdf-dicom", "sr"}, "no patient id"),
        ({"PatientID": "7" * 65}, {"pdf"}, "(?i)patient id"),
        ({"PatientID": b"\xf6", **UTF8}, {"pdf"}, "(?i)patient id"),
        ({"StudyInstanceUID": None}, {"pdf", "hl7", "fhir"}, "no Study Instance UID"),
        ({"StudyInstanceUID": "1.02.x"}, {"pdf", "hl7", "fhir"}, "Study Instance UID is not valid"),
    ],
)
def test_no_identity_is_invented(tags, written, cause, run, tmp_path):
    write_png(tmp_path / "in/f") if tags is None else write_dicom(tmp_path / "in/f", **tags)
    reports, found = run()
    assert (reports[0].status, found.files.keys()) == ("reported", written)
    assert {entry.format for entry in reports.unwritten} == set(KINDS) - written
    assert all(re.search(cause, entry.reason) for entry in reports.unwritten)
    listed = (tmp_path / "out/unwritten.jsonl").read_text().splitlines()
    assert list(map(json.loads, listed)) == list(map(vars, reports.unwritten))
    assert ("Not identified" in found.texts["pdf"]) == (cause == "patient id")


def test_a_manifest_gives_pictures_an_identity_for_messages_but_no_dicom_study(run, tmp_path):
    write_png(tmp_path / "in/a.png")
    (tmp_path / "m.csv").write_text("study,image,patient,accession\n1,a.png,P9,A9\n")
    _, found = run(manifest=tmp_path / "m.csv")
    assert found.files.keys() == {"pdf", "hl7", "fhir"}
    assert (found.pid[3], found.obr[18], found.fhir.subject.identifier.value) == ("P9", "A9", "P9")


def test_two_patients_under_one_study_uid_get_a_document_each(reporter, tmp_path):
    for seed, name in enumerate(["Doe^Jane", "Roe^John"]):
        write_dicom(tmp_path / f"in/{seed}", seed=seed, PatientName=name, **SERIES)
    reporter.report(tmp_path / "in", out=tmp_path / "out", formats=["sr"])
    reports = [pydicom.dcmread(path) for path in (tmp_path / "out/sr").iterdir()]
    images = {str(r.PatientName): [e.value for e in r.iterall() if e.tag == 0x00081155] for r in reports}
    assert images == {"Doe^Jane": ["2.25.1"], "Roe^John": ["2.25.2"]}
    assert len({report.SOPInstanceUID for report in reports}) == 2


def test_documents_are_written_once_and_a_new_draft_names_the_one_that_it_replaces(run, tmp_path):
    write_dicom(tmp_path / "in/1", seed=1, **SERIES)
    _, first = run()
    stamps = [path.stat().st_mtime_ns for path in first.files.values()]
    assert [path.stat().st_mtime_ns for path in run()[1].files.values()] == stamps
    write_dicom(tmp_path / "in/2", seed=2, **SERIES)
    _, second = run()
    (series,) = second.sr.PredecessorDocumentsSequence[0].ReferencedSeriesSequence
    assert series.SeriesInstanceUID == first.sr.SeriesInstanceUID
    assert series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == first.sr.SOPInstanceUID
    assert second.sr.SOPInstanceUID != first.sr.SOPInstanceUID
    assert (REPLACES in first.texts["sr"], REPLACES in second.texts["sr"]) == (False, True)


def test_a_draft_that_rests_on_a_film_that_is_gone_says_so(run, tmp_path):
    first = write_dicom(tmp_path / "in/1", seed=1, **SERIES)
    assert UNCITED not in run()[1].texts["sr"]
    first.unlink()
    write_dicom(tmp_path / "in/2", seed=2, **SERIES)
    assert all(note in text for text in run()[1].texts.values() for note in (REPLACES, UNCITED))


def test_a_file_that_now_holds_another_patient_gives_no_document(reporter, tmp_path):
    source = read_source(str(write_dicom(tmp_path / "f")))
    (record,) = reporter.report(source.path)
    write_dicom(tmp_path / "f", PatientName="Roe^Johnny")
    assert all("has changed" in entry.reason for entry in render(record, [source], KINDS, ()).values())


def test_a_model_with_no_topic_detector_and_a_long_draft_fit_every_format(reporter, run, tmp_path, monkeypatch):
    draft = stand_in.StandInDrafter._draft
    changes = {"findings": {}, "impression": None, "triage": "review", "report": "The lungs are clear. " * 400}
    monkeypatch.setattr(stand_in.StandInDrafter, "_draft", lambda *given: replace(draft(*given), **changes))
    write_dicom(tmp_path / "in/f", **SERIES)
    reporter.report(tmp_path / "in", out=tmp_path / "out", formats=["csv", "txt", "html"])
    _, found = run()
    assert all("Triage: review." in text and "mpression" not in text for text in found.texts.values())
    pages = tool("pdftotext", found.files["pdf"], "-").split("\f")[:-1]
    assert len(pages) > 1
    assert all(NOTICE in page and "Doe, Jane, 007, A1" in page for page in pages)


def test_a_missing_extra_is_named_before_any_study_is_drafted(run, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "reportlab", None)
    with pytest.raises(TksgError, match="'pdf' extra"):
        run(write_png(tmp_path / "f.png"))
    assert not (tmp_path / "out/reports.jsonl").exists()
