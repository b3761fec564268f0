"""The HNSW index of the training reports' embeddings."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import hnswlib
import numpy as np
from safetensors.numpy import save

from tksg.arrays import Arrays, Floats, unit
from tksg.bundle.manifest import INDEX, STUDIES, Bundle, hashed_id
from tksg.records import Similar

LINKS, BUILD_EFFORT, SEARCH_EFFORT = 32, 200, 400  # hnswlib's M, ef_construction and ef
MANY = 20_000  # vectors


def word_sums(words: Floats, reports: Sequence[Sequence[int]]) -> Floats:
    """(reports, embedding), of unit length: the sum of each report's distinct words. Their mean is the `centre`."""
    sums = np.empty((len(reports), words.shape[1]), np.float32)
    for row, report in enumerate(reports):
        sums[row] = words[sorted(set(report))].sum(0, dtype=np.float32)
    return unit(sums)


def embed_reports(words: Floats, centre: Floats, reports: Sequence[Sequence[int]]) -> Floats:
    """The bag-of-words text encoder: (reports, embedding), of unit length."""
    return unit(word_sums(words, reports) - centre)


def index_files(
    embeddings: Floats, ids: Sequence[str], patients: Sequence[str], salt: str, old: "ReportIndex | None" = None
) -> dict[str, bytes]:
    """The files of a bundle that hold its index, from each study's embedding, id and patient. `old` is added to."""
    index = old.index if old else hnswlib.Index("ip", embeddings.shape[1])
    known = index.get_items(range(index.element_count)) if old else embeddings[:0]
    vectors = np.concatenate([known, embeddings.round(6) + 0.0], dtype=np.float32)  # adding zero turns -0 into 0
    _, firsts, kinds = np.unique(vectors.view(f"V{4 * index.dim}")[:, 0], return_index=True, return_inverse=True)
    new = np.sort(firsts[firsts >= len(known)])
    nodes = np.searchsorted(np.append(np.arange(len(known)), new), firsts[kinds[len(known) :]])
    if old:
        index.resize_index(len(known) + len(new))
    else:
        index.init_index(len(new), M=LINKS, ef_construction=BUILD_EFFORT, random_seed=0)
    if len(new):  # one thread gives the same graph every time, and more are for large archives only
        index.add_items(vectors[new], range(len(known), len(known) + len(new)), 1 if len(new) < MANY else -1)
    table: Arrays = {
        "ids": np.array([hashed_id(salt, study) for study in ids], np.uint64),
        "patients": np.array([hashed_id(salt, patient) for patient in patients], np.uint64),
        "nodes": nodes.astype(np.int32),
    }
    if old:
        table = {name: np.append(getattr(old, name), values) for name, values in table.items()}
    order = np.argsort(table["nodes"], kind="stable")
    with TemporaryDirectory() as folder:
        index.save_index(str(Path(folder) / INDEX))
        return {INDEX: (Path(folder) / INDEX).read_bytes(), STUDIES: save({n: v[order] for n, v in table.items()})}


class ReportIndex:
    """Reports with one embedding share one node: hundreds of copies of a stock normal report would trap the search."""

    def __init__(self, bundle: Bundle) -> None:
        self.count: int = bundle.manifest.model["retrieved"]
        self.salt, self.ids, self.patients = bundle.manifest.salt, bundle.studies["ids"], bundle.studies["patients"]
        self.nodes = bundle.studies["nodes"]  # sorted
        self._starts = np.searchsorted(self.nodes, np.arange(self.nodes[-1] + 2))  # of each node's rows
        self._sorted_patients = np.sort(self.patients)
        self.index = hnswlib.Index("ip", bundle.manifest.model["embedding"])
        self.index.load_index(str(bundle.path(INDEX)))
        self.index.set_ef(max(SEARCH_EFFORT, self.count))  # it is not saved with the index

    def retrieve(self, query: Floats, patient: str | None) -> tuple[Floats, list[Similar]]:
        """Equation 4: the mean embedding of the N_R nearest reports of other patients, and which those are."""
        query = unit(query.reshape(self.index.dim))  # another width corrupts the heap
        own = np.uint64(hashed_id(self.salt, patient) if patient else 0)
        spare = int(self._sorted_patients.searchsorted(own, "right") - self._sorted_patients.searchsorted(own))
        wanted = self.count + spare
        (nodes,), (distances,) = self.index.knn_query(query, min(wanted, self.index.element_count), num_threads=1)
        starts = self._starts[nodes]
        sizes = np.minimum(self._starts[nodes + 1] - starts, wanted)
        rows = np.repeat(starts - sizes.cumsum() + sizes, sizes) + np.arange(sizes.sum())
        chosen = np.flatnonzero(self.patients[rows] != own)[: self.count]
        rows, scores = rows[chosen], 1 - np.repeat(distances, sizes)[chosen]
        found = zip(self.ids[rows].tolist(), scores.tolist(), strict=True)
        mean = self.index.get_items(self.nodes[rows]).mean(0) if len(rows) else np.zeros_like(query)
        return mean, [Similar(f"{study:016x}", round(score, 4)) for study, score in found]
