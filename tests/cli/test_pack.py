import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from packaging.requirements import Requirement

from commands import tksg
from servers import isolated, program
from tksg.errors import TksgError
from tksg.offline import installer
from tksg.offline.installer import this_platform, this_python
from tksg.offline.targets import Target
from tksg.offline.wheels import closure

data_store = pytest.importorskip("data_store")
NOBODY = 65534


@pytest.fixture(scope="module")
def archive(tiny_bundle):
    """It needs pip's index and a compiler. Its folder is one that any user can enter."""
    with TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        tksg("pack", "--out", folder, "--model", tiny_bundle.folder)
        (path,) = Path(folder).iterdir()
        assert path.stat().st_mode & 0o777 == 0o600  # it holds a site's bundle
        path.chmod(0o644)
        yield path


def test_it_installs_and_reports_with_no_network_no_compiler_and_no_root(archive):
    folder, python = archive.parent, shutil.which(f"python{this_python()}", path="/usr/bin") or sys._base_executable
    film = shutil.copy(Path(data_store.__file__).parent / "data" / "RG1_J2KR.dcm", folder)
    drop = [program("setpriv"), f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"] * (os.geteuid() == 0)
    bare = [*drop, program("env"), "-i", f"HOME={folder}", "PATH=/nowhere"]

    def run(*command):
        ended = subprocess.run(isolated(*bare, *command), capture_output=True, text=True, cwd=folder)
        assert ended.returncode == 0, ended.stdout + ended.stderr
        return ended.stdout

    installed = run(python, archive, folder / "my tksg")
    assert "self-test passed" in installed
    assert "bundle               tiny" in installed
    run(folder / "my tksg/bin/tksg", "report", film, "--out", "drafts", "--format", "sr,pdf")
    assert json.loads((folder / "drafts/reports.jsonl").read_text())["status"] == "reported"
    assert (folder / "drafts").stat().st_uid != 0
    assert "No broken requirements" in run(folder / "my tksg/bin/python", "-m", "pip", "check")
    run(folder / "my tksg/bin/python", "-c", "import tksg.service.running")

    assert all((folder / "my tksg" / name).exists() for name in ("docs/service.md", "deploy/tksg.service", "README.md"))

    (library,) = (folder / "my tksg").rglob("hnswlib*.so")
    assert "ymm" not in subprocess.run([program("objdump"), "-d", library], capture_output=True, text=True).stdout
    licences = (folder / "my tksg/LICENCES.txt").read_text()
    assert all(name in licences for name in ("hnswlib", "numpy", "CC BY-NC-ND"))
    assert not any(name in licences.lower() for name in ("torch", "tensorrt"))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root installs for another user")
def test_an_upgrade_keeps_the_path_and_the_bundle_and_a_failed_one_changes_nothing(tmp_path, monkeypatch):
    target, previous = tmp_path / "tksg", tmp_path / "tksg.previous"

    def installer_run(doctor, *options, bundle=False):
        def install(archive, folder):
            (folder / "bin").mkdir()
            for name in "pyvenv.cfg", "LICENCES.txt", "bin/tksg":
                (folder / name).write_text(f"#!/bin/sh\nexit {doctor} # {options}\n")
            (folder / "bin/tksg").chmod(0o755)
            if bundle:
                (folder / "bundle").mkdir()
                (folder / "bundle/weights").touch(0o600)

        with zipfile.ZipFile(tmp_path / "a.zip", "w") as made:
            made.writestr("pack.json", json.dumps({"python": this_python(), "platform": this_platform(), "glibc": ""}))
        monkeypatch.setattr(installer, "install", install)
        monkeypatch.setattr(sys, "argv", [str(tmp_path / "a.zip"), str(target), "--service-user=nobody", *options])
        with pytest.raises(SystemExit) as ended:
            installer.main()
        return ended.value.code

    assert installer_run(0, bundle=True) == 0
    first = (target / "bin/tksg").read_text()
    assert "add --upgrade" in installer_run(0)
    assert "Nothing was changed" in installer_run(1, "--upgrade")
    assert ((target / "bin/tksg").read_text(), previous.exists()) == (first, False)
    assert installer_run(0, "--upgrade") == 0
    assert (previous / "bin/tksg").read_text() == first != (target / "bin/tksg").read_text()
    bundle, weights = (target / "bundle").stat(), (target / "bundle/weights").stat()
    assert (bundle.st_gid, bundle.st_mode & 0o777, weights.st_mode & 0o777) == (NOBODY, 0o750, 0o644)
    assert "Remove it first" in installer_run(0, "--upgrade")


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("pack.json", lambda text: text.replace(this_python(), "3.99"), "for 64-bit CPython 3.99"),
        ("pack.json", lambda text: text.replace('"glibc": "2.', '"glibc": "9.'), "needs glibc 9."),
        ("README.txt", str.upper, "README.txt does not match its checksum"),
    ],
)
def test_a_damaged_archive_or_one_for_another_machine_installs_nothing(name, change, cause, archive, tmp_path):
    with zipfile.ZipFile(archive) as source, zipfile.ZipFile(tmp_path / "a.zip", "w") as copy:
        for member in (member for member in source.namelist() if "/" not in member):
            copy.writestr(member, (change if member == name else str)(source.read(member).decode()))
    ended = subprocess.run([sys.executable, "a.zip"], capture_output=True, text=True, cwd=tmp_path)
    assert (ended.returncode, cause in ended.stderr) == (1, True)
    assert not (tmp_path / "tksg").exists()


def test_another_platform_without_its_hnswlib_fails_at_once_and_says_what_to_do(tmp_path):
    with pytest.raises(TksgError, match=r"HNSWLIB_NO_NATIVE=1.*--wheels"):
        tksg("pack", "--out", tmp_path, "--platform", "macos-arm64")
    assert not list(tmp_path.iterdir())


def test_requirements_are_judged_for_the_target_and_not_for_this_machine(tmp_path):
    needs = {
        "app": ["colours; os_name == 'nt'", "loop; os_name != 'nt'", "card>=2; extra == 'gpu'"],
        "loop": [],
        "card": [],
    }
    for name, own in needs.items():
        with zipfile.ZipFile(tmp_path / f"{name}-1-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}-1.dist-info/METADATA", "".join(f"Requires-Dist: {need}\n" for need in own))
    found, missing = closure([Requirement("app[gpu]")], tmp_path.iterdir(), Target("windows-x86_64", "3.12"))
    assert ([wheel.name[:3] for wheel in found], sorted(missing)) == (["app"], ["card>=2", "colours"])
