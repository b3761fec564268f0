"""A site's own reports in a bundle's index. It needs no PyTorch and no training."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tksg.arrays import Floats
from tksg.bundle.manifest import TEXTS, Bundle
from tksg.bundle.retrieval import ReportIndex, embed_reports, index_files
from tksg.bundle.tokenizer import Vocabulary
from tksg.bundle.weights import Weights
from tksg.datasets.labels import check_ids
from tksg.datasets.loading import Example, read_dataset
from tksg.datasets.public import recognise
from tksg.errors import TksgError, listing
from tksg.language.labeler.sections import sections
from tksg.tables import columns, read_table

Embed = Callable[[Sequence[str]], Floats]
PATIENT_COLUMNS = ("patient", "patient_id", "patient id", "patientid", "subject_id")


@dataclass(frozen=True)
class Match:
    id: str  # as in a record's `similar`
    score: float
    study: str | None = None  # both only where the bundle keeps text
    report: str | None = None


def require_index(bundle: Bundle) -> Bundle:
    if not bundle.manifest.has_keywords:
        raise TksgError(f"The bundle {bundle.name} retrieves nothing. Only the variants ksg and tksg have an index.")
    return bundle


def read_reports(path: Path) -> list[Example]:
    """A table with the columns id and report, or a data set's train split."""
    if recognise(path) or {"study", "image"} <= columns(path):
        return [study for study in read_dataset(path) if study.split == "train"]
    rows = read_table(path, ["id", "report"])
    check_ids(path, [row["id"] for row in rows])
    return [
        Example(row["id"], (), sections(row["report"])[0], "train", patient)
        for row in rows
        for patient in [next(filter(None, map(row.get, PATIENT_COLUMNS)), row["id"])]
    ]


def text_encoder(bundle: Bundle) -> Embed:
    """A report with no word of the vocabulary gives zeros."""
    if bundle.manifest.model["tower"]:
        raise TksgError(f"The bundle {bundle.name} has a second tower. Name the model that it came from: --retriever.")
    vocabulary, weights = Vocabulary(bundle.manifest.vocabulary), Weights(bundle)
    words, centre = weights.floats("retriever.words"), weights.floats("retriever.centre")

    def embed(texts: Sequence[str]) -> Floats:
        reports = list(map(vocabulary.encode, texts))
        embeddings = embed_reports(words, centre, reports)
        embeddings[
            [not any(token > vocabulary.stop and vocabulary.words[token][0].isalpha() for token in r) for r in reports]
        ] = 0
        return embeddings

    return embed


def stored_texts(bundle: Bundle) -> dict[str, list[str]]:
    """Opaque id -> the study's id and report."""
    return json.loads(bundle.path(TEXTS).read_bytes()) if TEXTS in bundle.manifest.files else {}


def with_reports(
    bundle: Bundle, folder: Path, reports: Sequence[Example], embed: Embed, *, add: bool, keep_text: bool
) -> tuple[Bundle, list[str]]:
    """A bundle whose index holds these reports, after the old ones if `add`, and the ids of those that say nothing."""
    old = ReportIndex(bundle) if add else None
    held = {f"{study:016x}" for study in old.ids.tolist()} if old else ()
    if twice := [report.id for report in reports if bundle.opaque_id(report.id) in held]:
        raise TksgError(
            f"The index already holds {len(twice)} of these reports ({listing(twice)}). Leave them out, or make the "
            "index anew with `tksg index build`."
        )
    embeddings = embed([report.report for report in reports])
    if embeddings.shape[1] != bundle.manifest.model["embedding"]:
        raise TksgError(f"That retriever is not the one of the bundle {bundle.name}: its vectors have another width.")
    usable = [bool(report.report and row.any()) for report, row in zip(reports, embeddings, strict=True)]
    if not (kept := [report for report, fit in zip(reports, usable, strict=True) if fit]):
        raise TksgError("No report has a word of the model's vocabulary. Check the column report, and its language.")
    files = index_files(embeddings[usable], [r.id for r in kept], [r.patient for r in kept], bundle.manifest.salt, old)
    texts = stored_texts(bundle) if add else {}
    texts |= {bundle.opaque_id(report.id): [report.id, report.report] for report in kept if keep_text}
    new = bundle.amend(folder, {**files, TEXTS: json.dumps(texts).encode() if texts else None}, name=folder.name)
    return new, [report.id for report, fit in zip(reports, usable, strict=True) if not fit]


def search(bundle: Bundle, query: Floats, count: int) -> list[Match]:
    if not query.any():
        raise TksgError("The text has no word of the model's vocabulary. Try other words.")
    index, texts = ReportIndex(bundle), stored_texts(bundle)
    index.count = count
    return [Match(case.id, case.score, *texts.get(case.id, ())) for case in index.retrieve(query, None)[1]]
