"""Against Debian's Orthanc, with DCMTK as a second sender."""

import json
import os
import re
import socket
import ssl
import subprocess
from collections import Counter

import pytest
from pynetdicom import AE

from films import dataset, write_dicom
from servers import Orthanc, Service, free_port, program, until
from tksg.service.drafting import LATE

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # pydicom's, on writing invalid values
NO_DELAY = os.environ | {"TCP_NODELAY": "1"}


def settings(port, pacs, more=""):
    return (
        f"[dicom]\nport = {port}\nstill_seconds = 0.3\n{more}\n"
        f'[pacs]\nhost = "127.0.0.1"\nport = {pacs}\nae_title = "ORTHANC"\nretry_seconds = 0.3\n'
    )


def film(folder, study, view=0, **tags):
    identity = {"StudyInstanceUID": f"1.2.{study}", "SeriesInstanceUID": f"1.3.{study}", "PatientID": f"p{study}"}
    return write_dicom(folder / "films" / f"{study:03}-{view}.dcm", seed=10 * study + view, **identity | tags)


def storescu(port, *files):
    command = [program("storescu"), "-v", "-nh", "-aec", "TKSG", "127.0.0.1", str(port), *files]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=NO_DELAY)


def acknowledged(sender):
    sent = sender.communicate()[0].split("Sending file: ")[1:]
    return [part.partition("\n")[0] for part in sent if "Store Response (Success)" in part]


def current(reports):
    """Those that no other names as its predecessor."""
    items = (item for report in reports for item in report.get("PredecessorDocumentsSequence", ()))
    replaced = {e.value for item in items for e in item.iterall() if e.keyword == "ReferencedSOPInstanceUID"}
    return [report for report in reports if report.SOPInstanceUID not in replaced]


def words(report):
    return " ".join(element.value for element in report.iterall() if element.keyword == "TextValue")


def evidence(report):
    (study,) = report.CurrentRequestedProcedureEvidenceSequence
    return sum(len(series.ReferencedSOPSequence) for series in study.ReferencedSeriesSequence)


@pytest.fixture
def site(tmp_path):
    port = free_port()
    with Orthanc(tmp_path, port) as pacs, Service(tmp_path, settings(port, pacs.port), 0.05) as service:
        yield port, pacs, service


def test_a_study_from_the_pacs_gets_its_sr_in_the_same_study(site, tmp_path):
    _, pacs, service = site
    tags = {"PatientName": "Müller^Jörg", "SpecificCharacterSet": "ISO_IR 100"}
    (study,) = {
        json.loads(pacs.call("instances", film(tmp_path, 1, v, **tags).read_bytes()))["ParentStudy"] for v in (0, 1)
    }
    pacs.call("modalities/tksg/echo", b"{}")
    pacs.call("modalities/tksg/store", study.encode())
    until(lambda: service.events("delivered") and not service.images())
    (report,) = pacs.reports()
    assert json.loads(pacs.call("studies")) == [study]
    assert len(json.loads(pacs.call(f"studies/{study}/instances"))) == 3
    assert (report.PatientName, report.VerificationFlag, evidence(report)) == ("Müller^Jörg", "UNVERIFIED", 2)
    (drafted,) = service.events("drafted")
    assert drafted["model"] == {"name": "stand-in", "hash": "0123456789abcdef"}
    assert f"Draft {drafted['draft']}." in words(report)
    assert not any(b"ller" in path.read_bytes() for path in (service.log, service.folder / "audit.jsonl"))
    assert service.stop() == 0


def test_through_a_kill_and_an_outage_every_acknowledged_study_ends_with_one_current_sr(site, tmp_path):
    port, pacs, service = site
    files = [str(film(tmp_path, study, view)) for study in range(200) for view in range(1 + study % 2)]
    done = acknowledged(storescu(port, *files[:60]))
    until(lambda: len(service.events("delivered")) >= 10)
    pacs.stop()
    done += acknowledged(storescu(port, *files[60:120]))
    until(lambda: len(service.events("drafted")) >= 60)
    sender = storescu(port, *files[120:])
    until(lambda: len(service.images()) >= 150)
    service.kill()
    done += acknowledged(sender)
    assert 120 < len(done) < len(files)
    service.start()
    done += acknowledged(storescu(port, *files[len(done) :]))
    pacs.start()
    until(lambda: len(service.events("delivered")) >= 100)
    service.kill()
    service.start()
    until(lambda: not service.images())
    assert done == files
    reports = current(pacs.reports())
    assert Counter(report.StudyInstanceUID for report in reports) == {f"1.2.{study}": 1 for study in range(200)}
    assert all(report.PatientID == f"p{report.StudyInstanceUID[4:]}" for report in reports)


def test_a_study_that_comes_again_or_in_parts_keeps_one_current_sr(site, tmp_path):
    port, pacs, service = site
    first, second = film(tmp_path, 1), film(tmp_path, 1, 1)

    def after(*files):
        assert len(acknowledged(storescu(port, *files))) == len(files)
        until(lambda: not service.images())
        (report,) = current(reports := pacs.reports())
        return len(reports), LATE in words(report)

    assert [after(first), after(first), after(second), after(first, second), after(second)] == [
        *[(1, False)] * 2,
        (2, True),
        *[(3, False)] * 2,
    ]


def test_only_what_is_stored_and_can_be_answered_is_acknowledged(tmp_path):
    port, limits = free_port(), 'max_waiting_mib = 0.05\nmax_image_mib = 0.5\ncallers = ["PACS"]'

    def associate(title="PACS", called="TKSG"):
        entity = AE(title)
        entity.add_requested_context(dataset().SOPClassUID, dataset().file_meta.TransferSyntaxUID)
        return entity.associate("127.0.0.1", port, ae_title=called)

    with Service(tmp_path, settings(port, free_port(), limits)) as service:
        assert associate("STRANGER").is_rejected
        assert associate(called="OTHER").is_rejected
        association = associate()
        images = dataset(PatientID=None, PatientName=None), dataset(StudyInstanceUID="../x"), dataset(), dataset(seed=1)
        answers = [association.send_c_store(image) for image in images]
        assert [answer.Status for answer in answers] == [0xC000, 0xC000, 0, 0xA700]
        assert "no DICOM patient id" in answers[0].ErrorComment
        assert "Status" not in association.send_c_store(dataset(EncapsulatedDocument=bytes(1 << 20)))
        until(lambda: "does not answer" in service.log.read_text())
        assert len(service.images()) == 1
        assert len(service.events("image refused")) == 4


def test_tls_and_the_list_of_addresses_guard_both_listeners(tmp_path):
    make = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out site.pem -subj /CN=tksg"
    make += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([program("openssl"), *make.split()], cwd=tmp_path, check=True, capture_output=True)
    port, web = free_port(), free_port()
    guards = 'allow = ["127.0.0.1/32"]\ntls = { certificate = "site.pem", key = "key.pem" }\n'
    context = ssl.create_default_context(cafile=tmp_path / "site.pem")

    def echo(source, **options):
        entity = AE()
        entity.add_requested_context("1.2.840.10008.1.1")
        association = entity.associate("127.0.0.1", port, ae_title="TKSG", bind_address=(source, 0), **options)
        answered = association.is_established and association.send_c_echo().Status == 0
        association.release()
        return answered

    def health(source):
        plain = socket.create_connection(("127.0.0.1", web), source_address=(source, 0))
        with context.wrap_socket(plain, server_hostname="127.0.0.1") as connection:
            connection.sendall(b"GET /health HTTP/1.0\r\nHost: localhost\r\nX-Forwarded-For: 127.0.0.1\r\n\r\n")
            return int(re.search(rb" (\d+)", connection.recv(99))[1])

    with (
        Service(tmp_path, settings(port, free_port(), guards) + f"[http]\nport = {web}\n{guards}"),
        socket.create_connection(("127.0.0.1", port)),  # a caller that stays silent
    ):
        tls = {"tls_args": (context, "127.0.0.1")}
        assert [echo("127.0.0.1", **tls), echo("127.0.0.2", **tls), echo("127.0.0.1")] == [True, False, False]
        assert [health("127.0.0.1"), health("127.0.0.2")] == [200, 403]
