"""Files that hold patient data: readable by their owner only, and never seen half-written."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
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


def append_lines(path: Path, lines: Sequence[str]) -> None:
    """All of them or none, and safe from a power cut. Half a line that a kill has left at the end is dropped."""
    if not lines:
        return
    content = "".join(f"{line}\n" for line in lines).encode()
    with open(path, "a+b", buffering=0, opener=owner_only) as file:
        end = file.seek(0, os.SEEK_END)
        file.seek(max(end - 1, 0))
        if file.read(1) not in (b"", b"\n"):
            file.truncate(end := sum(map(len, whole_lines(path))))
        try:
            while content:
                content = content[file.write(content) :]
        except BaseException:  # a full disk must not leave half a line
            file.truncate(end)
            raise
        os.fsync(file.fileno())


def whole_lines(path: Path) -> Iterator[bytes]:
    """Those that `append_lines` has finished. A file that does not exist has none."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        yield from (line for line in file if line.endswith(b"\n"))


def sync_folder(path: Path) -> None:
    """Makes a rename in it safe from a power cut. Windows cannot open a folder, and leaves that to NTFS's journal."""
    if os.name != "nt":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
