"""The archive: a ZIP file that Python can run."""

import hashlib
import json
import re
import sysconfig
import zipfile
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from packaging.utils import parse_wheel_filename

from tksg.atomic_files import replacing
from tksg.bundle.manifest import MANIFEST, Bundle, file_hash
from tksg.errors import TksgError
from tksg.offline import installer
from tksg.offline.targets import Target
from tksg.offline.wheels import gather, metadata
from tksg.records import NOTICE

FORMAT = 1
DRIVER = "NVIDIA 580 or later (CUDA 13)"


def least_glibc(wheels: Sequence[Path]) -> str:
    tags = ([tag.platform for tag in parse_wheel_filename(wheel.name)[3]] for wheel in wheels)
    minors = [min(map(int, re.findall(r"manylinux_2_(\d+)", " ".join(own))), default=0) for own in tags]
    return f"2.{max(minors)}" if any(minors) else ""


def licences(wheels: Sequence[Path], bundles: Sequence[Bundle]) -> str:
    lines = ["As each package states it. The full texts are inside the wheels.", ""]
    for about in map(metadata, wheels):
        classes = [c.rpartition(":: ")[2] for c in about.get_all("Classifier") or () if c.startswith("License ::")]
        stated = about["License-Expression"] or ", ".join(classes) or str(about["License"] or "not stated")
        lines.append(f"{about['Name']} {about['Version']}: {stated.strip().splitlines()[0]}")
    lines += [f"\nThe model {b.name}, trained on: {b.manifest.data}. Licence: {b.manifest.licence}." for b in bundles]
    return "\n".join(lines) + "\n"


def manual() -> dict[str, Path]:
    """The README, the docs and the deploy files: from the source folder, or from where an install has put them."""
    for root in Path(__file__).parents[3], Path(sysconfig.get_path("data"), "share", "tksg"):
        if (root / "deploy" / "tksg.service").exists():
            files = root / "README.md", *(root / "docs").rglob("*"), *(root / "deploy").rglob("*")
            return {file.relative_to(root).as_posix(): file for file in sorted(files) if file.is_file()}
    raise TksgError("This tksg was installed without its manual. Install it again from the source folder.")


def pack(out: Path, target: Target, extras: Sequence[str], model: Path | None, given: Path | None) -> Path:
    """Writes the archive into the folder `out`, whole or not at all. The starter is inside tksg's own wheel."""
    bundles = [Bundle.open(), *([Bundle.open(model)] if model else [])]
    cuda = "cuda" in extras
    if cuda and not target.platform.endswith("x86_64"):
        raise TksgError("ONNX Runtime's CUDA build is for x86-64 only. Leave out --cuda.")
    path = out / f"tksg-{version('tksg')}-{target.platform}-python{target.python}{'-cuda13-driver580' * cuda}.zip"
    if path.exists():
        raise TksgError(f"{path} exists already. Choose another --out, or remove it.")
    documents = manual()
    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=out, prefix=".packing-") as scratch:
        wheels = gather(target, extras, given, Path(scratch).resolve())
        about = {"format": FORMAT, "tksg": version("tksg"), "platform": target.platform, "python": target.python}
        about |= {"glibc": least_glibc(wheels), "driver": DRIVER if cuda else "none: it runs on the CPU"}
        about |= {"extras": ", ".join(extras), "model": f"{bundles[-1].name} {bundles[-1].hash}"}
        facts = "".join(f"{name}: {value}\n" for name, value in about.items() if value)
        texts = {
            "__main__.py": Path(installer.__file__).read_text("utf-8"),
            "pack.json": json.dumps(about, indent=1),
            "README.txt": f"{NOTICE}\n\nTo install, with no need to unpack: python {path.name} FOLDER\n"
            f"The manual begins at README.md, and docs/offline.md says how to upgrade.\n\n{facts}",
            "LICENCES.txt": licences(wheels, bundles),
        }
        files = {f"wheels/{wheel.name}": wheel for wheel in wheels} | documents
        files |= {f"bundle/{name}": b.folder / name for b in bundles[1:] for name in (MANIFEST, *b.manifest.files)}
        sums = {name: hashlib.sha256(text.encode()).hexdigest() for name, text in texts.items()}
        sums |= {name: file_hash(file) for name, file in files.items()}
        texts["SHA256SUMS"] = "".join(f"{checksum}  {name}\n" for name, checksum in sums.items())
        with replacing(path) as file, zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
            for name, text in texts.items():
                archive.writestr(name, text)
            for name, source in files.items():
                archive.write(source, name)
    if not model:  # a site's own bundle counts as patient data
        path.chmod(0o644)
    return path
