"""Runs a bundle's stages on a back end: pixels to features, and features to guidance and words."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from tksg.backends import Backend, OutOfMemoryError
from tksg.bundle import Bundle
from tksg.drafts import Similar
from tksg.index import ReportIndex
from tksg.language.tokenizer import Vocabulary
from tksg.pixels import Floats, prepare
from tksg.search import Hypothesis, allowed_words, beam_search

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Encoded:
    features: Floats  # (patches, features)
    query: Floats  # (embedding,)

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.features).all() and np.isfinite(self.query).all())


@dataclass(frozen=True)
class Request:
    views: Sequence[Encoded]  # one or two
    patient: str | None = None
    plan: Sequence[int] = ()  # see `start_state`
    banned: Sequence[int] = ()  # words that the text may not use


@dataclass(frozen=True)
class Answer:
    evidence: Floats  # (2 * patches, 14); a single view stands twice
    keywords: list[str]
    similar: list[Similar]
    hypothesis: Hypothesis


class Inference:
    """Splits work over the back end's lanes. Takes one call at a time."""

    def __init__(self, bundle: Bundle, backend: Backend) -> None:
        self.manifest, self.backend = bundle.manifest, backend
        self.vocabulary = Vocabulary(self.manifest.vocabulary)
        self.allowed = allowed_words(self.vocabulary)
        self.index = ReportIndex(bundle)
        self._lanes = ThreadPoolExecutor(backend.lanes, "tksg-lane")

    def encode(self, pictures: Sequence[Floats]) -> list[Encoded]:
        return self._spread(self._encode, pictures, "image_rows")

    def features(self, pictures: Sequence[Floats]) -> Floats:
        return np.stack([image.features for image in self.encode(pictures)])

    def answer(self, requests: Sequence[Request]) -> list[Answer]:
        return self._spread(self._answer, requests, "study_rows")

    def _spread(self, stage: Callable[[Sequence[T]], list[R]], items: Sequence[T], limit: str) -> list[R]:
        """`limit` names the back end's largest batch, which is halved for good when its memory runs out."""
        while True:
            rows = max(1, min(getattr(self.backend, limit), -(-len(items) // self.backend.lanes)))
            jobs = [self._lanes.submit(stage, items[start : start + rows]) for start in range(0, len(items), rows)]
            errors = [job.exception() for job in jobs]  # waits, so that no lane is busy when this call ends
            if rows == 1 or not any(isinstance(error, OutOfMemoryError) for error in errors):
                return [result for job in jobs for result in job.result()]
            setattr(self.backend, limit, rows // 2)

    def _encode(self, pictures: Sequence[Floats]) -> list[Encoded]:
        space = self.backend.workspace(len(pictures))
        space.put("pixels", np.stack([prepare(picture, self.manifest.preprocessing) for picture in pictures]))
        space.run("encode")
        return list(map(Encoded, space.get("features"), space.get("query")))

    def _answer(self, requests: Sequence[Request]) -> list[Answer]:
        found = [self.index.retrieve(np.mean([view.query for view in r.views], 0), r.patient) for r in requests]
        allowed = np.tile(self.allowed, (len(requests), 1))
        for row, request in zip(allowed, requests, strict=True):
            row[list(request.banned)] = False
        space = self.backend.workspace(len(requests))
        space.put("views", np.stack([np.concatenate([r.views[0].features, r.views[-1].features]) for r in requests]))
        space.put("retrieved", np.stack([mean for mean, _ in found]))
        space.run("guide")
        words, concepts = self.vocabulary.words, self.manifest.concepts
        keywords = [[words[concepts[index]] for index in row] for row in space.get("keywords").tolist()]
        evidence = space.get("evidence")
        hypotheses = beam_search(space, self.manifest.search, allowed, [request.plan for request in requests])
        return list(map(Answer, evidence, keywords, (similar for _, similar in found), hypotheses))
