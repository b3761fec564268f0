"""Runs a bundle's stages on a back end: pixels to features, and features to guidance and words."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from tksg.arrays import Floats
from tksg.backends import Backend, OutOfMemoryError, Workspace
from tksg.backends.phrases import PhraseTable
from tksg.backends.search import Hypothesis, allowed_words, beam_search
from tksg.bundle.manifest import Bundle
from tksg.bundle.preprocessing import prepare
from tksg.bundle.retrieval import ReportIndex
from tksg.bundle.tokenizer import Vocabulary
from tksg.inference.plan import plan
from tksg.records import Finding, Similar

T = TypeVar("T")
P = TypeVar("P")
R = TypeVar("R")


@dataclass(frozen=True)
class Encoded:
    features: Floats  # (patches, features)
    query: Floats  # (embedding,); empty for a model with no keywords

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.features).all() and np.isfinite(self.query).all())


@dataclass(frozen=True)
class Request:
    views: Sequence[Encoded]  # one or two
    patient: str | None = None
    plan: Sequence[int] | None = None  # see `start_state`. By default, the detectors make it
    banned: Sequence[int] = ()  # words that the text may not use


@dataclass(frozen=True)
class Answer:
    evidence: Floats  # (2 * patches, 14), in which a single view stands twice; no columns for a model with no topics
    findings: dict[str, Finding]
    keywords: list[str]
    similar: list[Similar]
    hypothesis: Hypothesis


@dataclass(frozen=True)
class _Batch:
    """Requests whose look-ups are done."""

    requests: Sequence[Request]
    views: Floats
    retrieved: Floats | None
    similar: Sequence[list[Similar]]
    allowed: NDArray[np.bool_]


class Inference:
    """Splits work over the back end's lanes. Threads may share it, since only the lanes touch the back end."""

    def __init__(self, bundle: Bundle, backend: Backend) -> None:
        self.manifest, self.backend = bundle.manifest, backend
        self.vocabulary = Vocabulary(self.manifest.vocabulary)
        self.allowed = allowed_words(self.vocabulary, self.manifest.search)
        self.index = ReportIndex(bundle) if self.manifest.has_keywords else None
        self.phrases: PhraseTable | None = PhraseTable(self.manifest.search)
        self._lanes = ThreadPoolExecutor(backend.lanes, "tksg-lane")
        self._host = ThreadPoolExecutor(1, "tksg-host")

    @property
    def batch_size(self) -> int:
        """How many studies in one call keep the back end busy."""
        return self.backend.lanes * self.backend.batches * self.backend.study_rows

    def encode(self, pictures: Sequence[Floats]) -> list[Encoded]:
        return self._spread(self._pixels, self._encode, pictures, "image_rows")

    def features(self, pictures: Sequence[Floats]) -> Floats:
        return np.stack([image.features for image in self.encode(pictures)])

    def answer(self, requests: Sequence[Request]) -> list[Answer]:
        return self._spread(self._look_up, self._answer, requests, "study_rows")

    def plan(self, findings: Mapping[str, Finding]) -> list[int]:
        named = [name for name, finding in findings.items() if finding.present]
        return plan(named, self.vocabulary) if self.manifest.chain else []

    def _spread(
        self, ready: Callable[[Sequence[T]], P], stage: Callable[[P, bool], list[R]], items: Sequence[T], limit: str
    ) -> list[R]:
        """`ready` is the host's part of a batch, and `stage` the back end's. On a GPU the first runs ahead.

        `stage` is also told whether its batch is the only one.
        `limit` names the back end's largest batch, which is halved for good when its memory runs out.
        """

        def submit(batch: Sequence[T], ahead: bool) -> Future[list[R]]:
            inputs = self._host.submit(ready, batch).result if ahead else partial(ready, batch)
            return self._lanes.submit(lambda: stage(inputs(), len(batch) == len(items)))

        while True:
            rows = max(1, min(getattr(self.backend, limit), -(-len(items) // self.backend.lanes)))
            ahead = self.backend.batches > 1 and len(items) > rows
            jobs = [submit(items[start : start + rows], ahead) for start in range(0, len(items), rows)]
            errors = [job.exception() for job in jobs]  # waits, so that none of these jobs outlives the call
            if rows == 1 or not any(isinstance(error, OutOfMemoryError) for error in errors):
                return [result for job in jobs for result in job.result()]
            setattr(self.backend, limit, min(rows // 2, getattr(self.backend, limit)))

    def _pixels(self, pictures: Sequence[Floats]) -> Floats:
        return np.stack([prepare(picture, self.manifest.preprocessing) for picture in pictures])

    def _encode(self, pixels: Floats, alone: bool) -> list[Encoded]:
        space = self.backend.workspace(len(pixels))
        space.alone = alone
        space.put("pixels", pixels)
        space.run("encode")
        queries = space.get("query") if self.index else np.zeros((len(pixels), 0), np.float32)
        return list(map(Encoded, space.get("features"), queries))

    def _look_up(self, requests: Sequence[Request]) -> _Batch:
        allowed = np.tile(self.allowed, (len(requests), 1))
        for row, request in zip(allowed, requests, strict=True):
            row[list(request.banned)] = False
        views = np.stack([view.features for request in requests for view in (request.views[0], request.views[-1])])
        views = views.reshape(len(requests), -1, views.shape[2])
        if not self.index:
            return _Batch(requests, views, None, [[] for _ in requests], allowed)
        found = [self.index.retrieve(np.mean([view.query for view in r.views], 0), r.patient) for r in requests]
        means, similar = zip(*found, strict=True)
        return _Batch(requests, views, np.stack(means), similar, allowed)

    def _answer(self, batch: _Batch, alone: bool) -> list[Answer]:
        manifest, requests, space = self.manifest, batch.requests, self.backend.workspace(len(batch.views))
        space.alone = alone
        space.put("views", batch.views)
        if batch.retrieved is not None:
            space.put("retrieved", batch.retrieved)
        space.run("guide")
        ranked = space.get("keywords").tolist() if self.index else [()] * len(requests)
        keywords = [[self.vocabulary.words[manifest.concepts[index]] for index in row] for row in ranked]
        evidence = space.get("evidence") if manifest.has_topics else batch.views[..., :0]
        findings = [
            manifest.calibration.reading(len(request.views)).decide(patches.mean(0)) if manifest.has_topics else {}
            for request, patches in zip(requests, evidence, strict=True)
        ]
        plans = [self.plan(found) if r.plan is None else r.plan for r, found in zip(requests, findings, strict=True)]
        return list(map(Answer, evidence, findings, keywords, batch.similar, self._search(space, batch.allowed, plans)))

    def _search(self, space: Workspace, allowed: NDArray[np.bool_], plans: Sequence[Sequence[int]]) -> list[Hypothesis]:
        if self.phrases and space.scores_trees:
            return self.phrases.search(space, allowed, plans)
        return beam_search(space, self.manifest.search, allowed, plans)
