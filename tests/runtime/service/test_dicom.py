"""Against Debian's Orthanc, with DCMTK as a second sender."""

import json
import os
import re
import resource
import socket
import ssl
import subprocess
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from pydicom import uid
from pynetdicom import AE

from films import dataset, save
from pacs_objects import film, other_objects
from servers import Orthanc, Service, current, dicom_settings, free_port, program, referenced, until, words

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # pydicom's, on writing invalid values
NO_DELAY = os.environ | {"TCP_NODELAY": "1"}


STUDIES = int(os.environ.get("TKSG_PACS_STUDIES", "12"))  # with 200, it is the long run, on the real starter


def storescu(port, *files):
    command = [program("storescu"), "-v", "-R", "-nh", "-aec", "TKSG", "127.0.0.1", str(port), *files]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=NO_DELAY)


def acknowledged(sender):
    sent = sender.communicate()[0].split("Sending file: ")[1:]
    return [part.partition("\n")[0] for part in sent if "Store Response (Success)" in part]


def test_a_study_from_the_pacs_gets_its_sr_in_the_same_study(tmp_path):
    port, tags = free_port(), {"PatientName": "Müller^Jörg", "SpecificCharacterSet": "ISO_IR 100"}
    with Orthanc(tmp_path, port) as pacs, Service(tmp_path, dicom_settings(port, pacs.port)) as service:
        films = [film(1, view, **tags) for view in (0, 1)]
        files = (save(found, tmp_path / "f").read_bytes() for found in (*other_objects(films[0]), *films))
        (study,) = {json.loads(pacs.call("instances", file))["ParentStudy"] for file in files}
        pacs.call("modalities/tksg/echo", b"{}")
        for _ in range(2):  # the second time, with our own SR
            assert json.loads(pacs.call("modalities/tksg/store", study.encode()))["FailedInstancesCount"] == 0
            until(service.idle)
        (report,) = pacs.reports()
        assert json.loads(pacs.call("studies")) == [study]
        assert (report.PatientName, report.VerificationFlag, len(referenced(report))) == (
            "Müller^Jörg",
            "UNVERIFIED",
            2,
        )
        (drafted,) = service.events("drafted")
        assert drafted["model"] == {"name": "stand-in", "hash": "0123456789abcdef"}
        assert f"Draft {drafted['draft']}." in words(report)
        assert not any(
            re.search(b"[^a]ller", path.read_bytes()) for path in (service.log, service.folder / "audit.jsonl")
        )
        assert service.stop() == 0


def test_through_an_outage_a_full_disk_and_kills_every_study_ends_with_one_current_sr(tmp_path, request):
    port, real, files, samples = free_port(), STUDIES >= 200, [], [None] * 2 * STUDIES
    if real:
        folders = sorted((request.getfixturevalue("data") / "iu-xray/images").iterdir())
        pairs = [pair for folder in folders if len(pair := sorted(folder.iterdir())) == 2][:STUDIES]
        samples = [np.asarray(Image.open(path).convert("L")) for pair in pairs for path in pair]
    for study in range(STUDIES):
        films = [film(study, view, samples[2 * study + view], bits=8) for view in range(1 + study % 2)]
        for found in *other_objects(films[0])[study % 4 :][:2], *films:
            files.append(str(save(found, tmp_path / f"films/{len(files):04}.dcm")))
    quarter = len(files) // 4

    with (
        Orthanc(tmp_path, port) as pacs,
        Service(tmp_path, dicom_settings(port, pacs.port), 0.05, real=real) as service,
    ):
        done = acknowledged(storescu(port, *files[:quarter]))
        until(lambda: service.events("delivered"))
        pacs.stop()
        done += acknowledged(storescu(port, *files[quarter : 2 * quarter]))
        # No file can grow, as on a full disk, while images wait to be drafted and SRs to be sent.
        resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        pacs.start()
        assert len(acknowledged(storescu(port, *files[2 * quarter :][:8]))) < 8
        until(lambda: not any((service.folder / "outbox").iterdir()), 300)
        assert "File too large" in service.reasons()
        until(lambda: "PACS" not in service.reasons())
        resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        until(lambda: not service.reasons())
        sender = storescu(port, *files[2 * quarter :])
        until(lambda: len(service.images()) >= 3)
        service.kill()
        sent = acknowledged(sender)
        service.start()
        done += sent + (acknowledged(storescu(port, *rest)) if (rest := files[2 * quarter + len(sent) :]) else [])
        drafted = len(service.events("drafted"))
        until(lambda: len(service.events("drafted")) > drafted or service.idle())
        service.kill()
        service.start()
        until(service.idle, 300)
        assert done == files
        reports = current(pacs.reports())
    assert Counter(report.StudyInstanceUID for report in reports) == {f"1.2.{study}": 1 for study in range(STUDIES)}
    assert all(report.PatientID == f"p{report.StudyInstanceUID[4:]}" for report in reports)
    assert all(len(referenced(report)) == 1 + int(report.PatientID[1:]) % 2 for report in reports)


def test_only_what_is_stored_and_can_be_answered_is_acknowledged(tmp_path):
    port, limits = free_port(), 'max_waiting_mib = 0.05\nmax_image_mib = 0.5\ncallers = ["PACS"]'

    def associate(title="PACS", called="TKSG"):
        entity = AE(title)
        entity.add_requested_context(dataset().SOPClassUID, dataset().file_meta.TransferSyntaxUID)
        return entity.associate("127.0.0.1", port, ae_title=called)

    with Service(tmp_path, dicom_settings(port, free_port(), limits).replace("0.3", "60")) as service:
        assert associate("STRANGER").is_rejected
        assert associate(called="OTHER").is_rejected
        association = associate()
        images = dataset(PatientID=None, PatientName=None), dataset(StudyInstanceUID="../x"), dataset(), dataset(seed=1)
        answers = [association.send_c_store(image) for image in images]
        assert [answer.Status for answer in answers] == [0xC000, 0xC000, 0, 0xA700]
        assert "no DICOM patient id" in answers[0].ErrorComment
        assert "Status" not in association.send_c_store(dataset(EncapsulatedDocument=bytes(1 << 20)))
        until(lambda: "does not answer" in service.reasons())
        assert "max_waiting_mib" in service.reasons()
        assert len(service.images()) == 1
        assert [event["study"] for event in service.events("image refused")] == ["1.2.3", "../x", "1.2.3", ""]
        assert [event["reason"] for event in service.events("caller refused")] == [
            "Calling AE title not recognised: STRANGER called TKSG.",
            "Called AE title not recognised: PACS called OTHER.",
        ]
        entity = AE("PACS")
        entity.add_requested_context(dataset().SOPClassUID, [uid.JPEGBaseline8Bit, uid.JPEGLSLossless])
        association = entity.associate("127.0.0.1", port, ae_title="TKSG")
        assert association.accepted_contexts[0].transfer_syntax == [uid.JPEGLSLossless]
        association.release()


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
        Service(tmp_path, f"silent = true\n[dicom]\nport = {port}\n{guards}[http]\nport = {web}\n{guards}") as service,
        socket.create_connection(("127.0.0.1", port)),  # a caller that stays silent
    ):
        tls = {"tls_args": (context, "127.0.0.1")}
        assert [echo("127.0.0.1", **tls), echo("127.0.0.2", **tls), echo("127.0.0.1")] == [True, False, False]
        assert [health("127.0.0.1"), health("127.0.0.2")] == [200, 403]
        refused = {(event["protocol"], event["address"]) for event in service.events("caller refused")}
        assert refused == {("DICOM", "127.0.0.2"), ("DICOM", "127.0.0.1"), ("HTTP", "127.0.0.2")}
