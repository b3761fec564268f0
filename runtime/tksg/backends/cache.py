"""What a back end compiles from a bundle, kept for the next start."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from platformdirs import user_cache_path

from tksg.atomic_files import PRIVATE_FOLDER
from tksg.bundle.manifest import file_hash


def cache_folder() -> Path:
    return Path(os.environ.get("TKSG_CACHE") or user_cache_path("tksg", appauthor=False))


def _stem(label: str, key: object) -> str:
    return f"{label}-{hashlib.sha256(ascii(key).encode()).hexdigest()[:16]}"


def _whole(folder: Path, stem: str) -> Path | None:
    for path in folder.glob(f"{stem}-*"):
        with suppress(OSError):  # another process may be replacing it, or the folder may be read-only
            if path.name == f"{stem}-{file_hash(path)[:16]}":
                return path
            path.unlink()
    return None


@contextmanager
def compiled(label: str, key: object, build: Callable[[Path], object], folder: Path | None = None) -> Iterator[Path]:
    """The file that `build` writes for this key. A file's name ends in its checksum, so a damaged one is built again.

    Where the cache cannot be written, the file lasts for the block only.
    """
    folder, stem = folder or cache_folder(), _stem(label, key)
    if path := _whole(folder, stem):
        yield path
        return
    writable = False
    with suppress(OSError):  # os.access ignores Windows's permissions, and mkdtemp would then retry for hours
        folder.mkdir(mode=PRIVATE_FOLDER, parents=True, exist_ok=True)
        (probe := folder / f".probe-{uuid4().hex}").mkdir()
        probe.rmdir()
        writable = True
    with TemporaryDirectory(dir=folder if writable else None, prefix=".building-") as scratch:
        build(built := Path(scratch) / label)
        yield built.replace((folder if writable else built.parent) / f"{stem}-{file_hash(built)[:16]}")


def recall(label: str, key: object) -> bytes | None:
    with suppress(OSError):
        if path := _whole(cache_folder(), _stem(label, key)):
            return path.read_bytes()
    return None


def forget(label: str, key: object) -> None:
    for path in cache_folder().glob(f"{_stem(label, key)}-*"):
        with suppress(OSError):
            path.unlink()


def remember(label: str, key: object, content: bytes) -> None:
    """For what can be found out again, so a full disk is no error."""
    forget(label, key)
    with suppress(OSError), compiled(label, key, lambda path: path.write_bytes(content)):
        pass
