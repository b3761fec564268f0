"""Files that hold patient data: readable by their owner only, and never seen half-written."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PRIVATE_FOLDER = 0o777 if os.name == "nt" else 0o700  # on Windows, a folder takes its parent's permissions


def owner_only(path: str, flags: int) -> int:
    """An `opener` for `open`."""
    return os.open(path, flags, 0o600)


@contextmanager
def replacing(path: Path, *, sync: bool = True) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once it is whole and, with `sync`, safe from a power cut."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with open(partial, "wb", opener=owner_only) as file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def sync_folder(path: Path) -> None:
    """Makes a rename in it safe from a power cut. Windows cannot open a folder, and leaves that to NTFS's journal."""
    if os.name != "nt":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
