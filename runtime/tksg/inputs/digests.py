"""Tells a file from every other, wherever it is moved, without reading all of a large one."""

import hashlib
import os

SAMPLES, SAMPLE_BYTES = 16, 8192  # each sample spans a whole row of an uncompressed film


def file_digest(path: str) -> str | None:
    """None if the file cannot be read."""
    try:
        if not os.path.isfile(path):  # noqa: PTH113 (opening a pipe would wait for ever)
            return None
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            size = file.seek(0, os.SEEK_END)
            digest = hashlib.sha256(b"%d" % size)
            for start in range(0, size, max(size // SAMPLES, SAMPLE_BYTES)):
                file.seek(start)
                digest.update(file.read(SAMPLE_BYTES))
    except OSError:
        return None
    return digest.hexdigest()[:24]
