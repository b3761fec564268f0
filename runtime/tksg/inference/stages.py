"""Runs a bundle's stages on a back end: pixels to features, and features to maps and words."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tksg.arrays import Floats
from tksg.backends import Backend, Workspace
from tksg.backends.phrases import PhraseTable
from tksg.backends.search import Hypothesis, allowed_words, beam_search
from tksg.bundle.manifest import Bundle
from tksg.bundle.preprocessing import prepare
from tksg.bundle.retrieval import ReportIndex
from tksg.bundle.tokenizer import Vocabulary
from tksg.inference.scheduler import Scheduler
from tksg.records import Similar

Timer = Callable[[str], AbstractContextManager[object]]  # surrounds the work of the stage with this name


@dataclass(frozen=True)
class Encoded:
    features: Floats  # (patches, features)
    query: Floats  # (embedding,); empty for a model with no keywords

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.features).all() and np.isfinite(self.query).all())


@dataclass(frozen=True)
class Detection:
    """A model with no topic detector has no findings."""

    maps: Floats  # (2 * patches, findings), in which a single view stands twice
    logits: Floats  # (findings,)


def following(plan: Sequence[int]) -> Callable[[Detection], Sequence[int]]:
    """A plan that is the same whatever is detected."""
    return lambda detection: plan


@dataclass(frozen=True)
class Request:
    views: Sequence[Encoded]  # one or two
    patient: str | None = None
    plan: Callable[[Detection], Sequence[int]] = following(())  # noqa: RUF009  # see `start_state`
    banned: Sequence[int] = ()  # words that the text may not use


@dataclass(frozen=True)
class Answer:
    detection: Detection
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


class Inference:
    """Threads may share it."""

    def __init__(self, bundle: Bundle, backend: Backend, timer: Timer = nullcontext) -> None:
        self.manifest, self.backend, self.timer = bundle.manifest, backend, timer
        self.vocabulary = Vocabulary(self.manifest.vocabulary)
        self.allowed = allowed_words(self.vocabulary, self.manifest.search)
        self.index = ReportIndex(bundle) if self.manifest.has_keywords else None
        self.phrases: PhraseTable | None = PhraseTable(self.manifest.search)
        self._scheduler = Scheduler(backend)

    @property
    def batch_size(self) -> int:
        """How many studies in one call keep the back end busy."""
        return self.backend.threads * self.backend.batches * self.backend.study_rows

    def encode(self, pictures: Sequence[Floats]) -> list[Encoded]:
        return self._scheduler.run(self._pixels, self._encode, pictures, "image_rows")

    def detect(self, requests: Sequence[Request]) -> list[Detection]:
        """With no search."""
        return self._scheduler.run(self._look_up, lambda *batch: self._guide(*batch)[1], requests, "study_rows")

    def answer(self, requests: Sequence[Request]) -> list[Answer]:
        return self._scheduler.run(self._look_up, self._answer, requests, "study_rows")

    def _pixels(self, pictures: Sequence[Floats]) -> Floats:
        return np.stack([prepare(picture, self.manifest.preprocessing) for picture in pictures])

    def _encode(self, pixels: Floats, alone: bool) -> list[Encoded]:
        with self.timer("trunk"):
            space = self.backend.workspace(len(pixels))
            space.alone = alone
            space.put("pixels", pixels)
            space.run("encode")
            queries = space.get("query") if self.index else np.zeros((len(pixels), 0), np.float32)
            return list(map(Encoded, space.get("features"), queries))

    def _look_up(self, requests: Sequence[Request]) -> _Batch:
        views = np.stack([view.features for request in requests for view in (request.views[0], request.views[-1])])
        views = views.reshape(len(requests), -1, views.shape[2])
        if not self.index:
            return _Batch(requests, views, None, [[] for _ in requests])
        with self.timer("retrieve"):
            found = [self.index.retrieve(np.mean([view.query for view in r.views], 0), r.patient) for r in requests]
        means, similar = zip(*found, strict=True)
        return _Batch(requests, views, np.stack(means), similar)

    def _guide(self, batch: _Batch, alone: bool) -> tuple[Workspace, list[Detection]]:
        with self.timer("guide"):
            space = self.backend.workspace(len(batch.views))
            space.alone = alone
            space.put("views", batch.views)
            if batch.retrieved is not None:
                space.put("retrieved", batch.retrieved)
            space.run("guide")
            if not self.manifest.has_topics:
                return space, [Detection(views[:, :0], views[0, :0]) for views in batch.views]
            return space, list(map(Detection, space.get("evidence"), space.get("logits")))

    def _answer(self, batch: _Batch, alone: bool) -> list[Answer]:
        (space, detections), requests = self._guide(batch, alone), batch.requests
        ranked = space.get("keywords").tolist() if self.index else [()] * len(requests)
        keywords = [[self.vocabulary.words[self.manifest.concepts[index]] for index in row] for row in ranked]
        plans = [request.plan(detection) for request, detection in zip(requests, detections, strict=True)]
        allowed = np.tile(self.allowed, (len(requests), 1))
        for row, request in zip(allowed, requests, strict=True):
            row[list(request.banned)] = False
        with self.timer("search"):
            return list(map(Answer, detections, keywords, batch.similar, self._search(space, allowed, plans)))

    def _search(self, space: Workspace, allowed: NDArray[np.bool_], plans: Sequence[Sequence[int]]) -> list[Hypothesis]:
        if self.phrases and space.scores_trees:
            return self.phrases.search(space, allowed, plans)
        return beam_search(space, self.manifest.search, allowed, plans)
