"""The HNSW index of the training reports' embeddings."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import hnswlib
import numpy as np
from safetensors.numpy import save

from tksg.bundle import INDEX, STUDIES, Arrays, Bundle, hashed_id
from tksg.drafts import Similar
from tksg.pixels import Floats

LINKS, BUILD_EFFORT, SEARCH_EFFORT = 16, 200, 200  # hnswlib's M, ef_construction and ef


def unit(vectors: Floats) -> Floats:
    """Along the last axis. Zeros stay zeros."""
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12), np.float32)


def word_sums(words: Floats, reports: Sequence[Sequence[int]]) -> Floats:
    """(reports, embedding), of unit length: the sum of each report's distinct words. Their mean is the `centre`."""
    sums = np.empty((len(reports), words.shape[1]), np.float32)
    for row, report in enumerate(reports):
        sums[row] = words[sorted(set(report))].sum(0, dtype=np.float32)
    return unit(sums)


def embed_reports(words: Floats, centre: Floats, reports: Sequence[Sequence[int]]) -> Floats:
    """The bag-of-words text encoder: (reports, embedding), of unit length."""
    return unit(word_sums(words, reports) - centre)


def index_files(embeddings: Floats, ids: Sequence[str], patients: Sequence[str], salt: str) -> dict[str, bytes]:
    """The files of a bundle that hold its index, from each study's embedding, id and patient."""
    distinct, nodes = np.unique(embeddings.round(6), axis=0, return_inverse=True)
    order = np.argsort(nodes, kind="stable")
    table: Arrays = {
        "ids": np.array([hashed_id(salt, study) for study in ids], np.uint64)[order],
        "patients": np.array([hashed_id(salt, patient) for patient in patients], np.uint64)[order],
        "nodes": nodes[order].astype(np.int32),
    }
    return {INDEX: build_index(distinct), STUDIES: save(table)}


def build_index(embeddings: Floats) -> bytes:
    index = hnswlib.Index("ip", embeddings.shape[1])
    index.init_index(len(embeddings), M=LINKS, ef_construction=BUILD_EFFORT, random_seed=0)
    index.add_items(embeddings, num_threads=1)  # one thread gives the same graph every time
    with TemporaryDirectory() as folder:
        index.save_index(str(Path(folder) / INDEX))
        return (Path(folder) / INDEX).read_bytes()


class ReportIndex:
    """Reports with one embedding share one node: hundreds of copies of a stock normal report would trap the search."""

    def __init__(self, bundle: Bundle) -> None:
        self.count: int = bundle.manifest.model["retrieved"]
        self.salt, self.ids, self.patients = bundle.manifest.salt, bundle.studies["ids"], bundle.studies["patients"]
        self.nodes = bundle.studies["nodes"]  # sorted
        self.index = hnswlib.Index("ip", bundle.manifest.model["embedding"])
        self.index.load_index(str(bundle.path(INDEX)))
        self.index.set_ef(max(SEARCH_EFFORT, self.count))  # it is not saved with the index

    def retrieve(self, query: Floats, patient: str | None) -> tuple[Floats, list[Similar]]:
        """Equation 4: the mean embedding of the N_R nearest reports of other patients, and which those are."""
        query = unit(query.reshape(self.index.dim))  # another width corrupts the heap
        own = self.patients == hashed_id(self.salt, patient) if patient else np.zeros(len(self.ids), bool)
        wanted = min(self.count + int(own.sum()), self.index.element_count)
        (nodes,), (distances,) = self.index.knn_query(query, wanted, num_threads=1)
        starts, ends = (np.searchsorted(self.nodes, nodes.astype(self.nodes.dtype), side) for side in ("left", "right"))
        rows = np.concatenate([np.arange(start, end) for start, end in zip(starts, ends, strict=True)])
        chosen = np.flatnonzero(~own[rows])[: self.count]
        rows, scores = rows[chosen], 1 - np.repeat(distances, ends - starts)[chosen]
        similar = [Similar(f"{i:016x}", round(s, 4)) for i, s in zip(self.ids[rows], scores.tolist(), strict=True)]
        return self.index.get_items(self.nodes[rows]).mean(0), similar
