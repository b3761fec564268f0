"""Installs tksg from the archive that holds this file: python ARCHIVE [FOLDER]

It needs no network, compiler or root, and only the standard library. Its syntax is that of old Pythons too, so that
they can say which version is needed.
"""

import argparse
import hashlib
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import venv
import zipfile
import zlib
from pathlib import Path

SYSTEMS = {"darwin": "macos"}
MACHINES = {"amd64": "x86_64", "aarch64": "arm64"}


def this_platform() -> str:
    system, machine = platform.system().lower(), platform.machine().lower()
    return f"{SYSTEMS.get(system, system)}-{MACHINES.get(machine, machine)}"


def this_python() -> str:
    return ".".join(platform.python_version_tuple()[:2])


def check_machine(about: "dict[str, str]") -> None:
    here = platform.python_implementation(), this_python(), this_platform()
    if here != ("CPython", about["python"], about["platform"]) or sys.maxsize < 2**32:
        sys.exit(
            f"This archive is for 64-bit CPython {about['python']} on {about['platform']}, and this is {here[0]} "
            f"{here[1]} on {here[2]}. Run it with that Python, or make another: "
            f"tksg pack --platform {here[2]} --python {here[1]}"
        )
    needed, found = about["glibc"], platform.libc_ver()[1] or "0"
    if needed and list(map(int, found.split("."))) < list(map(int, needed.split("."))):
        sys.exit(f"This archive needs glibc {needed}, and this machine has {found}. Pack it on a Linux as old as this.")


def unpack(archive: zipfile.ZipFile, folder: Path) -> None:
    for line in archive.read("SHA256SUMS").decode().splitlines():
        expected, name = line.split("  ", 1)
        if hashlib.sha256(Path(archive.extract(name, folder)).read_bytes()).hexdigest() != expected:
            raise zipfile.BadZipFile(f"{name} does not match its checksum")


def install(archive: zipfile.ZipFile, target: Path) -> "list[str]":
    """Returns the command, with the options that name the bundle."""
    with tempfile.TemporaryDirectory(dir=target) as scratch:
        unpack(archive, Path(scratch))
        venv.create(target, symlinks=os.name != "nt")  # without ensurepip, which Debian leaves out
        programs = target / ("Scripts" if os.name == "nt" else "bin")
        wheels = sorted(Path(scratch, "wheels").iterdir())
        pip = next(wheel for wheel in wheels if wheel.name.startswith("pip-")) / "pip"
        command = [str(programs / "python"), "-I", str(pip), "--isolated", "install", "-q", "--no-index", "--no-deps"]
        clean = dict(os.environ, PIP_CONFIG_FILE=os.devnull)
        command += ["--no-cache-dir", "--disable-pip-version-check", *map(str, wheels)]
        subprocess.run(command, check=True, env=clean)
        for name in "README.txt", "LICENCES.txt", "bundle":
            if Path(scratch, name).exists():
                Path(scratch, name).rename(target / name)
    if not (target / "bundle").exists():
        return [str(programs / "tksg")]
    (target / "bundle").chmod(0o700)
    return [str(programs / "tksg"), "--model", str(target / "bundle")]


def main() -> None:
    parser = argparse.ArgumentParser(description="Install tksg into a new folder, and test it.")
    parser.add_argument("folder", nargs="?", type=Path, default=Path("tksg"), help="default: tksg")
    target = parser.parse_args().folder.resolve()
    if target.exists():
        sys.exit(f"{target} exists already. Name a new folder; to upgrade, install beside the old one.")
    try:
        with zipfile.ZipFile(sys.argv[0]) as archive:
            check_machine(json.loads(archive.read("pack.json")))
            print(f"Installing into {target}", flush=True)
            target.mkdir(parents=True)
            try:
                program, *options = install(archive, target)
            except BaseException:
                shutil.rmtree(target)
                raise
    except (zipfile.BadZipFile, zlib.error, KeyError) as error:
        sys.exit(f"The archive is damaged: {error}. Copy it again.")
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"Nothing was installed: {getattr(error, 'strerror', 'pip failed, as it says above')}.")
    print("Installed. Use it so:", program, "report FOLDER --out DRAFTS", *options, "\n", flush=True)
    sys.exit(subprocess.run([program, "doctor", *options], check=False).returncode)


if __name__ == "__main__":
    main()
