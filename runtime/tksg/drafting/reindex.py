"""A site's own reports in a bundle's index. It needs no PyTorch and no training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

from tksg.arrays import Floats, unit
from tksg.bundle.manifest import TEXTS, TRAINED, Bundle
from tksg.bundle.retrieval import ReportIndex, embed_reports, index_files, sealed_index, stored_texts, texts_file
from tksg.bundle.seen import Seen
from tksg.bundle.site_key import SiteKey, public_codes
from tksg.bundle.tokenizer import Vocabulary
from tksg.bundle.weights import Weights
from tksg.datasets.loading import Example
from tksg.errors import TksgError, listing

Embed = Callable[[Sequence[str]], Floats]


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


def with_reports(
    bundle: Bundle, folder: Path, reports: Sequence[Example], embed: Embed, *, add: bool, keep_text: bool
) -> tuple[Bundle, list[str]]:
    """A bundle whose index holds these reports, after the old ones if `add`, and the ids of those that say nothing."""
    key, salt = SiteKey.find_or_make(), bundle.manifest.salt
    bundle = bundle.amend(folder, {TRAINED: Seen.of(bundle).file(key), **sealed_index(bundle)}, name=folder.name)
    old = ReportIndex(bundle) if add else None
    ids = [report.id for report in reports]
    if old and (twice := list(compress(ids, key.among(old.ids, salt, ids)))):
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
    ids = [report.id for report in kept]
    files = index_files(embeddings[usable], ids, [report.patient for report in kept], salt, old)
    texts = stored_texts(bundle) if add else {}
    if keep_text:
        codes = key.seal(public_codes(salt, ids)).tolist()
        texts |= {code: [report.id, report.report] for code, report in zip(codes, kept, strict=True)}
    new = bundle.amend(folder, {**files, TEXTS: texts_file(texts)})
    return new, [report.id for report, fit in zip(reports, usable, strict=True) if not fit]


def search(bundle: Bundle, query: Floats, count: int) -> list[Match]:
    if not query.any():
        raise TksgError("The text has no word of the model's vocabulary. Try other words.")
    index, texts = ReportIndex(bundle), stored_texts(bundle)
    index.count = count
    rows, scores = index.nearest(unit(query.reshape(index.index.dim)), None)
    found = zip(index.similar(rows, scores), index.ids[rows].tolist(), strict=True)
    return [Match(similar.id, similar.score, *texts.get(code, ())) for similar, code in found]
