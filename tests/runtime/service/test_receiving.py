"""What a PACS sends over weeks, drafted by the real starter."""

import json
import shutil
import subprocess
from dataclasses import dataclass

import numpy as np
import pytest
from PIL import Image
from pydicom import uid

from commands import tksg
from films import save
from pacs_objects import beside, film, key_object_note, other_objects
from servers import (
    InterfaceEngine,
    Pacs,
    Service,
    current,
    dicom_settings,
    free_port,
    program,
    referenced,
    send,
    until,
    words,
)
from tksg.drafting.merging import IN_PARTS, WORRY
from tksg.findings import NO_FINDING
from tksg.outputs.document import REPLACES
from tksg.service.ledger import is_service_folder, stored_drafts
from tksg.service.parts import WITHDRAWN

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # pydicom's, on writing invalid values
CLASSES = uid.BasicTextSRStorage, uid.SecondaryCaptureImageStorage, uid.EncapsulatedPDFStorage


@pytest.fixture(scope="module")
def pixels(data):
    names = {"sick": "CXR2327_IM-0898/0", "lateral": "CXR2327_IM-0898/1", "well": "CXR2480_IM-1009/0"}
    return {
        key: np.asarray(Image.open(data / f"iu-xray/images/{name}.jpg").convert("L")) for key, name in names.items()
    }


@dataclass
class Site:
    port: int
    pacs: Pacs
    engine: InterfaceEngine
    service: Service
    pixels: dict

    def film(self, study, kind, **tags):
        return film(study, list(self.pixels).index(kind), self.pixels[kind], bits=8, **tags)

    def after(self, *objects):
        """The study's one current SR."""
        assert send(self.port, *objects) == [0] * len(objects)
        until(self.service.idle)
        (report,) = current(self.pacs.of(objects[0].StudyInstanceUID))
        return report

    def record(self, study):
        (record,) = (record for record, _ in stored_drafts(self.service.folder) if record.study == f"1.2.{study}")
        return record


@pytest.fixture(scope="module")
def site(pixels, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("site"), free_port()
    (folder / "in").mkdir()
    with Pacs(CLASSES) as pacs, InterfaceEngine() as engine:
        more = (
            f'objects = ["sr", "overlay", "pdf"]\n[hl7]\nhost = "127.0.0.1"\nport = {engine.port}\n'
            'sending_facility = "North"\nreceiving_application = "RIS"\n[filter]\nskip = { StationName = ["ward*"] }\n'
            '[watch]\nfolder = "in"\nout = "out"\nstill_seconds = 0.4\nformats = ["hl7"]\n'
        )
        with Service(folder, dicom_settings(port, pacs.port, more=more), real=True) as service:
            yield Site(port, pacs, engine, service, pixels)


def worry(record):
    return {name: WORRY[finding.state] for name, finding in record.findings.items() if name != NO_FINDING}


def test_a_whole_study_is_taken_and_gets_valid_results_that_are_never_read_as_films(site, tmp_path):
    films = [site.film(1, kind, ReasonForStudy="Haemoptysis") for kind in ("sick", "lateral")]
    report = site.after(*other_objects(films[0]), beside(films[0], "1.3.46.670589.2.5.1.1", "OT", 4), *films)
    assert referenced(report) == {image.SOPInstanceUID for image in films}
    assert "Haemoptysis" in words(report)
    (overlay,), (pdf,) = site.pacs.of("1.2.1", "OT"), site.pacs.of("1.2.1", "DOC")
    for made in report, overlay, pdf:
        checked = subprocess.run([program("dciodvfy"), save(made, tmp_path / "f")], capture_output=True, text=True)
        assert "Error" not in checked.stderr
    assert (overlay.pixel_array[..., 0] != overlay.pixel_array[..., 2]).any()
    ((header, *_),) = (message for message in site.engine.messages if message[1][3] == "p1")
    assert header[2:6] == ["TKSG", "North", "RIS", ""]

    assert site.after(report, overlay, pdf, *films) == report
    assert site.after(overlay) == report
    logs = site.service.log.read_text() + (site.service.folder / "audit.jsonl").read_text()
    assert not any(private in logs for private in ("Haemoptysis", "Doe"))


def test_a_uid_with_a_leading_zero_gets_its_sr(site):
    assert site.after(site.film(2, "well", StudyInstanceUID="2.25.007.1")).StudyInstanceUID == "2.25.007.1"


@pytest.mark.parametrize(
    ("study", "late", "tags"), [(3, "well", {}), (4, "well", {"SOPInstanceUID": "2.25.41"}), (5, "lateral", {})]
)
def test_a_late_film_or_a_reused_uid_takes_nothing_from_the_draft(study, late, tags, site):
    films = site.film(study, "sick"), site.film(study, late, **tags)
    site.after(films[0])
    first, report, second = site.record(study), site.after(films[1]), site.record(study)
    assert (first.triage, second.triage) == ("abnormal", "abnormal")
    assert all(worry(second)[name] >= before for name, before in worry(first).items())
    assert referenced(report) == {image.SOPInstanceUID for image in films}
    assert all(sentence in words(report) for sentence in (IN_PARTS, REPLACES))
    assert site.after(films[1]) == report
    whole = site.after(*films)  # of two frontal films, a reading rests on one
    assert site.record(study).triage == "abnormal"
    assert late != "lateral" or IN_PARTS not in words(whole)
    assert site.after(*films) == whole


def test_a_rejection_note_takes_the_wrong_film_out_of_the_draft(site):
    wrong, right = site.film(6, "sick"), site.film(6, "well")
    site.after(wrong)
    mixed = site.after(right)
    assert site.after(key_object_note(wrong, "113039")) == mixed  # it has only expired
    assert referenced(report := site.after(key_object_note(wrong, "113037"))) == {right.SOPInstanceUID}
    assert site.after(wrong, right) == report
    site.after(site.film(7, "well"))
    assert worry(site.record(6)) == worry(site.record(7))
    assert WITHDRAWN in words(report := site.after(key_object_note(right, "113001")))
    assert (report.PatientID, referenced(report)) == ("p6", set())


def test_an_operator_starts_a_study_afresh_and_back_again(site):
    films = site.film(8, "sick"), site.film(8, "well")
    site.after(films[0])
    for image in films[1], films[0]:
        tksg("queue", "restart", "A8", "--config", site.service.settings)
        assert referenced(site.after(image)) == {image.SOPInstanceUID}
    assert len(site.pacs.of("1.2.8")) == 3


def test_a_filter_passes_over_whole_studies(site):
    assert send(site.port, site.film(9, "sick", StationName="WARD 3"), site.film(9, "lateral")) == [0, 0]
    until(site.service.idle)
    assert (site.pacs.of("1.2.9"), [event["study"] for event in site.service.events("filtered")]) == ([], ["1.2.9"])


def test_the_watched_folder_outlasts_a_reused_path_a_corrected_id_and_a_lost_share(site):
    folder, out = (site.service.folder.parent / name for name in ("in", "out"))

    def patients():
        return {json.loads(line)["patient_id"] for line in (out / "reports.jsonl").read_text().splitlines()}

    def put(image):
        save(image, folder / "scan.dcm")
        until(lambda: any(f"|{image.PatientID}|" in path.read_text() for path in (out / "hl7").glob("*.hl7")))

    put(site.film(10, "sick"))
    for path in (out / "hl7").iterdir():  # as an interface engine does
        path.unlink()
    put(site.film(11, "well"))
    put(site.film(11, "well", PatientID="corrected"))
    assert patients() >= {"p10", "corrected"}
    assert not any("|p10|" in path.read_text() for path in (out / "hl7").iterdir())
    shutil.rmtree(folder)
    until(lambda: f"The watched folder {folder} cannot be read" in site.service.reasons())
    assert "cannot be read" in site.service.log.read_text()
    put(site.film(12, "well"))
    until(lambda: not site.service.reasons())
    assert b'tksg_waiting{queue="folder"}' in site.service.get("metrics").data


def test_in_silent_mode_it_keeps_what_the_audit_needs_and_calls_nobody(pixels, tmp_path):
    port, image = free_port(), film(1, 0, pixels["sick"], bits=8, PatientSex="F", ViewPosition="AP")
    with Pacs() as pacs:
        settings = dicom_settings(port, pacs.port)
        with Service(tmp_path, f"silent = true\n{settings}", real=True) as service:
            assert send(port, image) == [0]
            until(service.idle)
            ((record, picture),) = stored_drafts(service.folder)
            assert (record.accession, record.sex, record.age, record.images[0].projection) == ("A1", "F", 54, "AP")
            assert is_service_folder(service.folder)
            assert Image.open(picture).format == "JPEG"
            (tmp_path / "ris.csv").write_text("Accession #,MRN,Report Text\nA1,p1,Large pneumothorax.\n")
            tksg("audit", service.folder, "--reports", tmp_path / "ris.csv", "--out", tmp_path / "audit")
            assert "data:image/jpeg" in (tmp_path / "audit/audit.html").read_text()
            assert (service.images(), pacs.tries, service.get("health").json()["silent"]) == ([], {}, True)
        with Service(tmp_path, settings) as service:  # with another model, and no longer silent
            assert service.idle()
            assert send(port, image) == [0]
            (report,) = until(lambda: pacs.of("1.2.1"))
            assert "stand-in" in words(report)
            assert REPLACES not in words(report)
