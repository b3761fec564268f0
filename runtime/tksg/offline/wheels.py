"""Gathers every wheel that tksg needs on a target, with pip and whatever index pip is set up for."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from email import message_from_bytes
from email.message import Message
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename
from wheel.wheelfile import WheelFile

from tksg.errors import TksgError
from tksg.offline.targets import Target

PACKAGES = ("tksg", "tksg_train", "tksg_export", "tksg_calibration", "tksg_bench", "tksg_cli")
HNSWLIB = (
    "hnswlib has no published wheel, and one for {0.platform} with Python {0.python} cannot be built here. Run "
    "`tksg pack` on a connected machine of that kind. Or there, with HNSWLIB_NO_NATIVE=1 set, run `pip wheel "
    "--no-cache-dir --no-deps hnswlib` (on Linux, then `auditwheel repair`), and give its folder with --wheels."
)


def metadata(wheel: Path) -> Message:
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.count("/") == 1 and name.endswith(".dist-info/METADATA"))
        return message_from_bytes(archive.read(name))


def own_wheel(folder: Path) -> Path:
    """Of the tksg that is running, however it was installed."""
    installed = distribution("tksg")
    with WheelFile(path := folder / f"tksg-{installed.version}-py3-none-any.whl", "w") as wheel:
        for package in PACKAGES:
            spec = find_spec(package)
            assert spec
            root = Path(str(spec.origin)).parent
            for file in sorted(root.rglob("*")):
                if file.is_file() and "__pycache__" not in file.parts:
                    wheel.writestr(file.relative_to(root.parent).as_posix(), file.read_bytes())
        for name in "METADATA", "WHEEL", "entry_points.txt":
            wheel.writestr(f"{wheel.dist_info_path}/{name}", installed.read_text(name) or "")
    return path


def _run(module: str, *arguments: str | Path, advice: str) -> None:
    programs = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])  # patchelf is among them
    environment = os.environ | {"HNSWLIB_NO_NATIVE": "1", "PATH": programs}
    command = [sys.executable, "-m", module, *arguments]
    ended = subprocess.run(command, capture_output=True, text=True, errors="replace", env=environment, check=False)
    if ended.returncode:
        raise TksgError("\n".join([*ended.stderr.strip().splitlines()[-3:], f"No archive was written. {advice}"]))


def _download(
    wanted: Iterable[str], target: Target, folder: Path, local: Sequence[Path], *more: str, advice: str
) -> None:
    options = [f"--platform={tag}" for tag in target.tags] + [f"--find-links={path}" for path in local]
    options += [f"--python-version={target.python}", "--implementation=cp", "--only-binary=:all:", f"--dest={folder}"]
    _run("pip", "download", *options, *more, *wanted, advice=advice)


def build(requirement: str, folder: Path, scratch: Path) -> None:
    """For any processor of this platform. On Linux it takes the libraries that it links along."""
    arguments = "wheel", "--no-deps", "--no-cache-dir", "--no-binary=hnswlib", f"--wheel-dir={scratch}", requirement
    _run("pip", *arguments, advice="Building needs the package index on this machine, and for hnswlib a C++ compiler.")
    for wheel in scratch.glob("*.whl"):
        if "-linux_" in wheel.name:
            _run("auditwheel", "repair", f"--wheel-dir={folder}", wheel, advice="Install the 'pack' extra.")
        else:
            shutil.copy(wheel, folder)
        wheel.unlink()


def closure(roots: Iterable[Requirement], wheels: Iterable[Path], target: Target) -> tuple[set[Path], list[str]]:
    """The wheels that the requirements lead to on the target, and the requirements that none of them meets."""
    offered = sorted(((*parse_wheel_filename(wheel.name)[:2], wheel) for wheel in wheels), reverse=True)
    chosen, missing, seen, todo = dict[str, Path](), set[str](), set[tuple[str, str]](), list(roots)
    while todo:
        need = todo.pop()
        name, need.marker = canonicalize_name(need.name), None
        fits = [w for n, version, w in offered if n == name and need.specifier.contains(version, prereleases=True)]
        if not fits or chosen.setdefault(name, fits[0]) not in fits:
            missing.add(str(need))
            continue
        for extra in {(name, extra) for extra in ("", *need.extras)} - seen:
            seen.add(extra)
            todo += _needs(metadata(chosen[name]), extra[1], target)
    return set(chosen.values()), sorted(missing)


def _needs(about: Message, extra: str, target: Target) -> Iterator[Requirement]:
    needs = map(Requirement, about.get_all("Requires-Dist") or ())
    return (need for need in needs if not need.marker or need.marker.evaluate(target.markers | {"extra": extra}))


def gather(target: Target, extras: Sequence[str], given: Path | None, scratch: Path) -> list[Path]:
    """pip judges markers by this machine. So they are judged again for the target, until nothing is missing."""
    (built := scratch / "built").mkdir()
    own, local = own_wheel(built), [built, *([given] if given else [])]
    roots = [f"tksg[{','.join(extras)}]", "pip"]
    wanted = closure(map(Requirement, roots), [own], target)[1]
    for need in wanted:
        if need.startswith("hnswlib") and not target.is_here:
            _download([need], target, built, local, "--no-deps", "--no-index", advice=HNSWLIB.format(target))
        elif need.startswith(("hnswlib", "font-roboto")) and not (given and any(given.glob(f"{need[:4]}*.whl"))):
            build(need, built, scratch)  # the second is pure Python, and published as source only

    advice = (
        f"Not every package has a wheel for {target.platform} with Python {target.python}. Choose another --python, "
    )
    for attempt in range(5):
        _download(wanted, target, folder := scratch / str(attempt), local, advice=f"{advice}or give it with --wheels.")
        found, missing = closure(map(Requirement, roots), [own, *folder.iterdir()], target)
        if not missing:
            return sorted(found)
        wanted += missing
    raise TksgError(f"No set of wheels meets {', '.join(missing)} on {target.platform}. Pack on such a machine.")
