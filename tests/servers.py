"""The service and a real Orthanc as processes on loopback, and a network of a test's own."""

import json
import os
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import suppress
from io import BytesIO

import pydicom
import pytest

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
    """With the stand-in engine, which takes `seconds` for a batch."""

    def __init__(self, folder, settings, seconds=0):
        self.folder, self.log, self.seconds = folder / "state", folder / "service.log", seconds
        self.settings = folder / "tksg.toml"
        self.settings.write_text(f'folder = "state"\n{settings}')

    def start(self):
        environment = os.environ | {"STAND_IN_SECONDS": str(self.seconds)}
        self.launch([*stand_in.COMMAND, "serve", "--config", self.settings], env=environment)
        until(lambda: "Ready." in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()

    def events(self, kind):
        lines = (self.folder / "audit.jsonl").read_text().splitlines(keepends=True)
        return [entry for line in lines if line.endswith("}\n") and (entry := json.loads(line))["event"] == kind]

    def images(self):
        return list(self.folder.rglob("*.dcm"))


class Orthanc(Process):
    def __init__(self, folder, service_port):
        self.port, self.web, self.log = free_port(), free_port(), folder / "orthanc.log"
        self.settings = folder / "orthanc.json"
        settings = {
            "StorageDirectory": str(folder / "pacs"),
            "IndexDirectory": str(folder / "pacs"),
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
