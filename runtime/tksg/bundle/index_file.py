"""The index file. hnswlib has no published wheel, so Windows searches it without hnswlib, and needs no compiler."""

import sys
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tksg.arrays import Floats
from tksg.errors import needs_extra

HEADER = 96  # bytes, which begin with six 64-bit sizes


class ExactIndex:
    """As much of `hnswlib.Index` as a search needs. It compares the query with every vector in the file."""

    def __init__(self, path: Path, dim: int) -> None:
        _, _, count, size, label_at, vector_at = np.fromfile(path, "<u8", 6).tolist()
        elements = np.fromfile(path, np.uint8, count * size, offset=HEADER).reshape(count, size)
        vectors, labels = elements[:, vector_at:label_at].view("<f4"), elements[:, label_at:].view("<u8")[:, 0]
        self.dim, self.element_count = dim, count
        self._vectors: Floats = vectors[np.argsort(labels)]  # the labels are 0, 1, 2 and so on

    def get_items(self, labels: Iterable[int]) -> Floats:
        return self._vectors[np.fromiter(labels, np.intp)]

    def knn_query(self, query: Floats, k: int, num_threads: int = 1) -> tuple[NDArray[np.uint64], Floats]:
        distances = 1 - self._vectors @ query
        nearest = np.argpartition(distances, k - 1)[:k]
        nearest = nearest[np.lexsort((nearest, distances[nearest]))]
        return nearest[None].astype(np.uint64), distances[None, nearest]


def for_searching(path: Path, dim: int, effort: int) -> Any:
    if sys.platform == "win32":
        return ExactIndex(path, dim)
    index = for_building(dim, path)
    index.set_ef(effort)  # it is not saved with the index
    return index


def for_building(dim: int, path: Path | None = None) -> Any:
    """An `hnswlib.Index`: the one in this file, or one that is yet to be initialised."""
    with needs_extra("index"):
        import hnswlib

    index = hnswlib.Index("ip", dim)
    if path:
        index.load_index(_narrow(path))
    return index


def index_bytes(index: Any) -> bytes:
    with TemporaryDirectory() as folder:
        index.save_index(_narrow(path := Path(folder, "index")))
        return path.read_bytes()


def _narrow(path: Path) -> bytes:
    """hnswlib opens a file by a name of bytes, which Windows reads in its ANSI code page."""
    return str(path).encode("mbcs") if sys.platform == "win32" else bytes(path)
