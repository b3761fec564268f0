"""The HNSW index of the training reports' embeddings."""

import hashlib
import json
import secrets
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save

from tksg.arrays import Arrays, Floats, unit
from tksg.bundle.index_file import for_building, for_searching, index_bytes
from tksg.bundle.manifest import INDEX, STUDIES, TEXTS, Bundle, hashed_id
from tksg.bundle.site_key import Codes, SiteKey, public_codes
from tksg.records import Similar

LINKS, BUILD_EFFORT, SEARCH_EFFORT = 32, 200, 400  # hnswlib's M, ef_construction and ef
MANY = 20_000  # vectors
SPARE = 4  # reports that are fetched in case some are the patient's own
Rows = NDArray[np.intp]
# A site's index keeps this much of each patient's code: too little to tell who it is, and enough to pass over a
# patient's own reports on a machine that lacks the site key. One in 256 of the others is passed over with them.
PATIENT_BITS = 0xFF


def word_sums(words: Floats, reports: Sequence[Sequence[int]]) -> Floats:
    """(reports, embedding), of unit length: the sum of each report's distinct words. Their mean is the `centre`."""
    sums = np.empty((len(reports), words.shape[1]), np.float32)
    for row, report in enumerate(reports):
        sums[row] = words[sorted(set(report))].sum(0, dtype=np.float32)
    return unit(sums)


def embed_reports(words: Floats, centre: Floats, reports: Sequence[Sequence[int]]) -> Floats:
    """The bag-of-words text encoder: (reports, embedding), of unit length."""
    return unit(word_sums(words, reports) - centre)


def stored_texts(bundle: Bundle) -> dict[int, list[str]]:
    """The code of a study's id -> that id and its report, where the bundle keeps them."""
    texts = json.loads(bundle.path(TEXTS).read_bytes()) if TEXTS in bundle.manifest.files else {}
    return {int(code, 16): text for code, text in texts.items()}


def texts_file(texts: dict[int, list[str]]) -> bytes | None:
    return json.dumps({f"{code:016x}": text for code, text in texts.items()}).encode() if texts else None


def _studies_file(table: Arrays, keys: Codes) -> bytes:
    """`build` makes the file's checksum random, and with it the ids that records show."""
    if len(keys):
        table = table | {"patients": table["patients"] & np.uint64(PATIENT_BITS)}
    return save(table | {"keys": keys, "build": np.frombuffer(secrets.token_bytes(16), np.uint8)})


def sealed_index(bundle: Bundle) -> dict[str, bytes | None]:
    """The files that put an index of format 1 under the site key. None for a later one."""
    if not bundle.manifest.has_keywords or "keys" in bundle.studies:
        return {}
    key, texts = SiteKey.find_or_make(), stored_texts(bundle)
    codes = key.seal(np.array(list(texts), np.uint64)).tolist()
    return {
        STUDIES: _studies_file(bundle.studies | {"ids": key.seal(bundle.studies["ids"])}, key.names),
        TEXTS: texts_file(dict(zip(codes, texts.values(), strict=True))),
    }


def index_files(
    embeddings: Floats, ids: Sequence[str], patients: Sequence[str], salt: str, old: "ReportIndex | None" = None
) -> dict[str, bytes]:
    """The files of a bundle that hold its index, from each study's embedding, id and patient. `old` is added to."""
    index = for_building(embeddings.shape[1], old.path if old else None)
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
    key = SiteKey.find_or_make()
    table: Arrays = {
        "ids": key.seal(public_codes(salt, ids)),
        "patients": public_codes(salt, patients),
        "nodes": nodes.astype(np.int32),
    }
    if old:
        table = {name: np.append(getattr(old, name), values) for name, values in table.items()}
    keys = np.union1d(old.keys, key.names) if old else key.names
    order = np.argsort(table["nodes"], kind="stable")
    return {
        INDEX: index_bytes(index),
        STUDIES: _studies_file({name: values[order] for name, values in table.items()}, keys),
    }


class ReportIndex:
    """Reports with one embedding share one node: hundreds of copies of a stock normal report would trap the search."""

    def __init__(self, bundle: Bundle) -> None:
        self.count: int = bundle.manifest.model["retrieved"]
        self.salt, self.ids, self.patients = bundle.manifest.salt, bundle.studies["ids"], bundle.studies["patients"]
        self.nodes = bundle.studies["nodes"]  # sorted
        self._starts = np.searchsorted(self.nodes, np.arange(self.nodes[-1] + 2))  # of each node's rows
        self.keys = bundle.studies.get("keys", self.ids[:0])
        noise = hashlib.shake_128(bundle.manifest.files[STUDIES].encode()).digest(8 * len(self.ids))
        self._shown = np.frombuffer(noise, "<u8")  # a record's ids derive from no id of the study
        self.path = bundle.path(INDEX)
        self.index = for_searching(self.path, bundle.manifest.model["embedding"], max(SEARCH_EFFORT, self.count))

    def retrieve(self, query: Floats, patient: str | None) -> tuple[Floats, list[Similar]]:
        """Equation 4: the mean embedding of the N_R nearest reports of other patients, and which those are."""
        query = unit(query.reshape(self.index.dim))  # another width corrupts the heap
        rows, scores = self.nearest(query, patient)
        mean = self.index.get_items(self.nodes[rows]).mean(0) if len(rows) else np.zeros_like(query)
        return mean, self.similar(rows, scores)

    def nearest(self, query: Floats, patient: str | None) -> tuple[Rows, Floats]:
        """The rows of other patients' reports, and their scores."""
        own = hashed_id(self.salt, patient or "")
        own &= PATIENT_BITS if len(self.keys) else own
        wanted = self.count + SPARE
        while True:
            (nodes,), (distances,) = self.index.knn_query(query, min(wanted, self.index.element_count), num_threads=1)
            starts = self._starts[nodes]
            sizes = np.minimum(self._starts[nodes + 1] - starts, wanted)
            rows = np.repeat(starts - sizes.cumsum() + sizes, sizes) + np.arange(sizes.sum())
            chosen = np.flatnonzero((self.patients[rows] != np.uint64(own)) | (not patient))[: self.count]
            if len(chosen) == self.count or wanted >= len(self.ids):
                return rows[chosen], 1 - np.repeat(distances, sizes)[chosen]
            wanted *= 4

    def similar(self, rows: Rows, scores: Floats) -> list[Similar]:
        found = zip(self._shown[rows].tolist(), scores.tolist(), strict=True)
        return [Similar(f"{shown:016x}", round(score, 4)) for shown, score in found]

    def shown_ids(self, studies: Sequence[str]) -> dict[str, str]:
        """The id in a record's `similar` -> the study, for those of these that the index holds."""
        codes = public_codes(self.salt, studies)
        named = dict(zip([*codes.tolist(), *SiteKey.find().seal(codes).tolist()], [*studies] * 2, strict=True))
        rows = zip(self._shown.tolist(), self.ids.tolist(), strict=True)
        return {f"{shown:016x}": named[code] for shown, code in rows if code in named}
