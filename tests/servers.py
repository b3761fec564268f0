"""The service, a real Orthanc and stand-ins for its receivers on loopback, and a network of a test's own."""

import json
import os
import shutil
import socket
import socketserver
import subprocess
import sys
import threading
import time
import tomllib
import urllib.request
from collections import Counter
from contextlib import suppress
from io import BytesIO

import pydicom
import pytest
import urllib3
from pydicom.uid import BasicTextSRStorage
from pynetdicom import AE, evt

import stand_in

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def program(name):
    """DCMTK's, and not the script of the same name that pynetdicom installs."""
    return shutil.which(name, path="/usr/bin:/usr/sbin:/usr/local/bin") or pytest.skip(f"{name} is not installed")


def isolated(*command):
    """The command in a network namespace that has loopback and nothing else."""
    unshare = [program("unshare"), "--net", *(["--map-root-user"] if os.geteuid() else [])]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no network namespace")
    return [*unshare, "sh", "-c", f'{program("ip")} link set lo up && exec "$@"', "-", *map(str, command)]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(condition, seconds=90):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        with suppress(OSError):
            if found := condition():
                return found
        time.sleep(0.05)
    raise AssertionError("it did not happen in time")


class Process:
    process = None

    def launch(self, command, **options):
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **options)

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()


class Service(Process):
    """With the stand-in drafter, which takes `seconds` for a batch, unless it is `real` or has a `command`."""

    def __init__(self, folder, settings, seconds=0, *, real=False, command=None):
        self.folder, self.log, self.seconds = folder / "state", folder / "service.log", seconds
        self.command = command or ([sys.executable, "-m", "tksg_cli"] if real else stand_in.COMMAND)
        self.settings = folder / "tksg.toml"
        self.settings.write_text(f'folder = "state"\nbackend = "cpu"\n{settings}')

    def start(self):
        environment = os.environ | {"STAND_IN_SECONDS": str(self.seconds), "PYTHONPATH": os.pathsep.join(sys.path)}
        self.launch([*self.command, "serve", "--config", self.settings], env=environment)
        until(lambda: "Ready." in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()

    def events(self, kind):
        lines = (self.folder / "audit.jsonl").read_text().splitlines(keepends=True)
        return [entry for line in lines if line.endswith("}\n") and (entry := json.loads(line))["event"] == kind]

    def images(self):
        return list(self.folder.rglob("*.dcm"))

    def idle(self):
        """Whether all that it has received is drafted, and delivered or set aside."""
        return not any(any((self.folder / name).iterdir()) for name in ("retry", "incoming", "outbox"))

    def get(self, path):
        port = tomllib.loads(self.settings.read_text())["http"]["port"]
        return urllib3.request("GET", f"http://127.0.0.1:{port}/{path}", retries=False)

    def reasons(self):
        answer = self.get("health")
        assert (answer.status, answer.json()["status"]) == (
            (503, "degraded") if answer.json()["reasons"] else (200, "ok")
        )
        return " ".join(answer.json()["reasons"])


class Pacs:
    """A PACS that takes what it is sent, unless `answers` has a status, or "abort", for the study."""

    def __init__(self, classes=(BasicTextSRStorage,)):
        self.port, self.classes, self.title = free_port(), classes, "PACS"
        self.answers, self.tries, self.objects = {}, Counter(), {}

    def start(self):
        self.entity = AE(self.title)
        self.entity.require_called_aet = True
        for sop_class in self.classes:
            self.entity.add_supported_context(sop_class)
        self.entity.start_server(("127.0.0.1", self.port), False, evt_handlers=[(evt.EVT_C_STORE, self._store)])

    def stop(self):
        self.entity.shutdown()

    def _store(self, event):
        received = pydicom.dcmread(BytesIO(event.encoded_dataset()))
        self.tries[received.StudyInstanceUID] += 1
        answer = pydicom.Dataset()
        if (status := self.answers.get(received.StudyInstanceUID, 0)) == "abort":
            event.assoc.abort()
            status = 0xC000
        answer.Status = status
        if status:
            answer.ErrorComment = "Not today"
        else:
            self.objects[received.SOPInstanceUID] = received
        return answer

    def of(self, study, modality="SR"):
        return [o for o in list(self.objects.values()) if (o.StudyInstanceUID, o.Modality) == (study, modality)]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()


class InterfaceEngine(socketserver.TCPServer):
    """It acknowledges each HL7 message, with AA unless `answers` has another code for its patient."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.answers, self.messages = self.server_address[1], {}, []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request, address):
        content = b""
        while not content.endswith(b"\x1c\r"):
            if not (more := request.recv(65536)):
                return
            content += more
        assert content.startswith(b"\x0bMSH|")
        self.messages.append(segments := [segment.split("|") for segment in content[1:-2].decode().split("\r")])
        code = self.answers.get(segments[1][3], "AA")
        request.sendall(
            f"\x0bMSH|^~\\&|||||||ACK|1|P|2.5.1\rMSA|{code}|{segments[0][9]}|No such order\r\x1c\r".encode()
        )

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class Orthanc(Process):
    def __init__(self, folder, service_port):
        self.port, self.web, self.log = free_port(), free_port(), folder / "orthanc.log"
        self.settings = folder / "orthanc.json"
        settings = {
            "StorageDirectory": str(folder / "pacs"),
            "IndexDirectory": str(folder / "pacs"),
            "DicomAet": "PACS",
            "HttpPort": self.web,
            "DicomPort": self.port,
            "DicomModalities": {"tksg": ["TKSG", "127.0.0.1", service_port]},
            "DicomCheckModalityHost": True,
            "DicomAlwaysAllowStore": False,
            "SyncStorageArea": False,
        }
        self.settings.write_text(json.dumps(settings))

    def start(self):
        self.launch([program("Orthanc"), self.settings], env=os.environ | {"TCP_NODELAY": "1"})
        until(lambda: self.call("system"))

    def call(self, path, body=None):
        with DIRECT.open(f"http://127.0.0.1:{self.web}/{path}", body) as answer:
            return answer.read()

    def reports(self):
        found = json.loads(self.call("tools/find", b'{"Level": "Instance", "Query": {"Modality": "SR"}}'))
        return [pydicom.dcmread(BytesIO(self.call(f"instances/{instance}/file"))) for instance in found]


def dicom_settings(port, pacs, dicom="", more=""):
    return (
        f"[http]\nport = {free_port()}\n[dicom]\nport = {port}\nstill_seconds = 0.3\n{dicom}\n"
        f'[pacs]\nhost = "127.0.0.1"\nport = {pacs}\nae_title = "PACS"\nretry_seconds = 0.2\n{more}\n'
    )


def send(port, *objects, title="PACS"):
    """In one association, as a PACS sends a study. Returns the statuses."""
    entity = AE(title)
    for kind in {(found.SOPClassUID, found.file_meta.TransferSyntaxUID) for found in objects}:
        entity.add_requested_context(*kind)
    association = entity.associate("127.0.0.1", port, ae_title="TKSG")
    statuses = [association.send_c_store(found).get("Status") for found in objects]
    association.release()
    return statuses


def referenced(report, keyword="CurrentRequestedProcedureEvidenceSequence"):
    elements = (element for item in report.get(keyword, ()) for element in item.iterall())
    return {element.value for element in elements if element.keyword == "ReferencedSOPInstanceUID"}


def current(reports):
    """Those that no other names as its predecessor."""
    replaced = {uid for report in reports for uid in referenced(report, "PredecessorDocumentsSequence")}
    return [report for report in reports if report.SOPInstanceUID not in replaced]


def words(report):
    return " ".join(element.value for element in report.iterall() if element.keyword == "TextValue")
