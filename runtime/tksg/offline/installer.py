"""Installs tksg from the archive that holds this file: python ARCHIVE [FOLDER] [--upgrade]

It needs no network, compiler or root, and only the standard library. Its syntax is that of old Pythons too, so that
they can say which version is needed.
"""

import argparse
import hashlib
import io
import json
import os
import platform
import shutil
import subprocess
import sys
import venv
import zipfile
import zlib
from pathlib import Path

SYSTEMS = {"darwin": "macos"}
MACHINES = {"amd64": "x86_64", "aarch64": "arm64"}
BESIDE = ("README.txt", "README.md", "LICENCES.txt", "docs", "deploy", "bundle")  # what is kept beside the program
# On Windows, pip will not install pip when it is called by its own name.
PIP = "import runpy, sys; sys.path.insert(0, sys.argv.pop(1)); runpy.run_module('pip', run_name='__main__')"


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


def program(target: Path, name: str) -> str:
    return str(target / ("Scripts" if os.name == "nt" else "bin") / name)


def install(archive: zipfile.ZipFile, target: Path) -> None:
    scratch = target / ".unpacked"  # not one of tempfile's: on Windows, what is moved out of those stays private
    scratch.mkdir(0o777 if os.name == "nt" else 0o700)
    unpack(archive, scratch)
    venv.create(target, symlinks=os.name != "nt")  # without ensurepip, which Debian leaves out
    wheels = sorted((scratch / "wheels").iterdir())
    pip = next(wheel for wheel in wheels if wheel.name.startswith("pip-"))
    command = [program(target, "python"), "-I", "-c", PIP, str(pip), "--isolated", "install", "-q", "--no-index"]
    command += ["--no-deps", "--no-cache-dir", "--disable-pip-version-check", "--no-warn-script-location"]
    subprocess.run([*command, *map(str, wheels)], check=True, env=dict(os.environ, PIP_CONFIG_FILE=os.devnull))
    for name in BESIDE:
        if (scratch / name).exists():
            (scratch / name).rename(target / name)
    shutil.rmtree(scratch)


def protect(bundle: Path, user: str) -> None:
    """A site's bundle counts as patient data. Where root installs it, the service's user may read it, and no more."""
    if sys.platform == "win32":  # it has its folder's permissions
        return
    import pwd

    bundle.chmod(0o700)
    for file in bundle.iterdir():
        file.chmod(0o644)
    if os.geteuid() == 0:
        try:
            group = pwd.getpwnam(user).pw_gid
        except KeyError:
            print(f"There is no user {user} yet. For the service: chgrp {user} {bundle} && chmod 750 {bundle}")
            return
        os.chown(bundle, 0, group)
        bundle.chmod(0o750)


def check_target(target: Path, previous: "Path | None") -> None:
    ours = (target / "pyvenv.cfg").exists() and (target / "LICENCES.txt").exists()
    if not previous and target.exists():
        sys.exit(f"{target} exists already. " + ("To replace it, add --upgrade." if ours else "Name a new folder."))
    if previous and not ours:
        sys.exit(f"{target} holds no tksg that an archive installed, so there is nothing to upgrade.")
    if previous and previous.exists():
        sys.exit(f"{previous} is left from the last upgrade. Remove it first.")


def set_up(archive: zipfile.ZipFile, target: Path, previous: "Path | None", user: str) -> int:
    """An environment cannot be moved, so an upgrade moves the old one away, and back if anything fails."""
    if previous:
        target.rename(previous)
    try:
        target.mkdir(parents=True)
        install(archive, target)
        bundle = target / "bundle"
        if previous and (previous / "bundle").exists() and not bundle.exists():
            shutil.copytree(previous / "bundle", bundle)
        options = ["--model", str(bundle)] if bundle.exists() else []
        if options:
            protect(bundle, user)
        print("Installed. Use it so:", program(target, "tksg"), "report FOLDER --out DRAFTS", *options, flush=True)
        return subprocess.run([program(target, "tksg"), "doctor", *options], check=bool(previous)).returncode
    except BaseException:
        shutil.rmtree(target, ignore_errors=True)
        if previous:
            previous.rename(target)
        raise


def main() -> None:
    parser = argparse.ArgumentParser(description="Install tksg into a folder, and test it.")
    parser.add_argument("folder", nargs="?", type=Path, default=Path("tksg"), help="default: tksg")
    parser.add_argument("--upgrade", action="store_true", help="replace the tksg in it, which moves to FOLDER.previous")
    parser.add_argument("--service-user", default="tksg", help="who may read a bundle that root installs (tksg)")
    arguments = parser.parse_args()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    target = arguments.folder.resolve()
    previous = target.with_name(f"{target.name}.previous") if arguments.upgrade else None
    check_target(target, previous)
    os.umask(0o022)  # the service's user must be able to run the program
    try:
        with zipfile.ZipFile(sys.argv[0]) as archive:
            check_machine(json.loads(archive.read("pack.json")))
            print(f"Installing into {target}", flush=True)
            status = set_up(archive, target, previous, arguments.service_user)
    except (zipfile.BadZipFile, zlib.error, KeyError) as error:
        sys.exit(f"The archive is damaged: {error}. Copy it again.")
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"Nothing was changed: {getattr(error, 'strerror', 'a step failed, as it says above')}.")
    if previous:
        print(f"Restart the service. The old version is in {previous}; remove that once the new one runs.")
    sys.exit(status)


if __name__ == "__main__":
    main()
