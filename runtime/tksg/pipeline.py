"""From studies to records: the reader processes decode the next studies while the engine drafts."""

import hashlib
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Protocol

import numpy as np

from tksg.arrays import Floats
from tksg.drafting.drafts import Draft, ImageResult, StudyPictures
from tksg.inputs.eligibility import Rule, objections, ruled_out
from tksg.inputs.files import read_pixels
from tksg.inputs.grouping import Study
from tksg.inputs.sources import Problem, Source
from tksg.records import VERSION, Image, Model, Record, Skipped, Text
from tksg.workers import WorkerLostError, Workers

SAME_PICTURE = 0.01  # mean difference; above the error of a lossy copy


class Drafting(Protocol):
    """What the pipeline needs of an engine. Several threads may be in `draft` at once."""

    @property
    def backend_name(self) -> str: ...
    @property
    def backend_note(self) -> str: ...
    @property
    def batch_size(self) -> int: ...
    def draft(self, cases: Sequence[StudyPictures], text: Text = ...) -> list[Draft]: ...


@dataclass(frozen=True)
class Film:
    """A picture that the engine saw."""

    source: Source
    picture: Floats
    look: ImageResult


@dataclass(frozen=True)
class Result:
    record: Record
    films: list[Film]


@dataclass
class _Reading:
    """A study on its way to the engine. Each file ends up in `pictures`, `problems` or `duplicates`."""

    study: Study
    pending: dict[Source, Future[Floats | Problem]]
    problems: dict[Source, Problem]
    pictures: dict[Source, Floats] = field(default_factory=dict)
    duplicates: dict[Source, Source] = field(default_factory=dict)

    def case(self) -> StudyPictures:
        tags = [source.tags for source in self.pictures]
        twins = all(source.tags.for_processing for source in self.problems)  # of films that are read
        routine = twins and not any(objections(source.tags) for source in self.study.sources)
        projection = min(filter(None, (tag.projection for tag in tags)), default="")  # AP, if any film is
        return StudyPictures(list(self.pictures.values()), self.study.patient_id, projection, routine)

    def verdict(self) -> Problem | None:
        """Why the engine is not asked. A damaged film fails its study, since it may be the one with the finding."""
        failure = next((problem for problem in self.problems.values() if problem.status == "failed"), None)
        return failure or (None if self.pictures else next(iter(self.problems.values())))


@dataclass(frozen=True)
class Pipeline:
    engine: Drafting
    model: Model
    side: int
    workers: Workers
    text: Text = "checked"
    ignored: Collection[Rule] = ()
    observe: Callable[[list[Record]], None] | None = None  # sees each batch before the caller does

    def fingerprint(self, study: Study) -> str:
        """Changes whenever the study's record might."""
        files = [(source.path, source.stamp) for source in study.sources]
        inputs = (VERSION, self.model, self.text, sorted(set(self.ignored)), replace(study, sources=()), files)
        return hashlib.sha256(ascii(inputs).encode()).hexdigest()[:32]

    def run(self, studies: Iterable[Study], size: int = 1) -> Generator[list[Result], None, None]:
        """The results in order, batch by batch. The first has `size` studies: by default one, so it comes soon."""
        with closing(self._batches(studies, size)) as batches:
            for results in batches:
                if self.observe:
                    self.observe([result.record for result in results])
                yield results

    def _batches(self, studies: Iterable[Study], size: int) -> Generator[list[Result], None, None]:
        """After the first, two are under way at once: the model runs for one while the host sees to the other."""
        started = map(self._start, studies)
        ahead: deque[_Reading] = deque()
        drafting: deque[Future[list[Result]]] = deque()
        threads, waiting = ThreadPoolExecutor(2, "tksg-draft"), 0
        try:
            ahead.extend(islice(started, size))
            while ahead:
                following = min(2 * size, self.engine.batch_size)
                ahead.extend(islice(started, following))
                batch = [self._finish(ahead.popleft()) for _ in range(min(size, len(ahead)))]
                drafting.append(threads.submit(self._draft, batch))
                while len(drafting) > (waiting if ahead else 0):
                    yield drafting.popleft().result()
                size, waiting = following, 1
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            for reading in ahead:
                for future in reading.pending.values():
                    future.cancel()

    def _start(self, study: Study) -> _Reading:
        problems = ruled_out(study.sources, self.ignored)
        usable = [source for source in study.sources if source not in problems]
        pending = {source: self.workers.submit(read_pixels, source, self.side) for source in usable}
        return _Reading(study, pending, problems)

    def _finish(self, reading: _Reading) -> _Reading:
        for source, future in reading.pending.items():
            try:
                picture = future.result()
            except WorkerLostError as error:
                picture = Problem("failed", f"The decoder {error} on this file.")
            if isinstance(picture, Problem):
                reading.problems[source] = picture
                continue
            # Some anonymisers give different images one instance UID, so the pixels must agree too.
            for first in _same_instance(source, reading.pictures):
                if np.abs(picture - reading.pictures[first]).mean() < SAME_PICTURE:
                    reading.duplicates[source] = first
            if source not in reading.duplicates:
                reading.pictures[source] = picture
        firsts: dict[tuple[str, Problem], Source] = {}
        for source, problem in list(reading.problems.items()):
            first = firsts.setdefault((source.tags.instance_uid or source.path, problem), source)
            if problem.status == "failed":  # a whole copy stands in for a damaged one
                first = next(iter(_same_instance(source, reading.pictures)), first)
            if first is not source:
                reading.duplicates[source] = first
                del reading.problems[source]
        return reading

    def _draft(self, batch: list[_Reading]) -> list[Result]:
        cases = [r.case() for r in batch if not r.verdict()]
        drafts = iter(self.engine.draft(cases, text=self.text) if cases else [])
        results = []
        for reading in batch:
            if problem := reading.verdict():
                looks = [ImageResult(None, used=False)] * len(reading.pictures)
                draft = Draft("failed" if problem.status == "failed" else "refused", looks, problem.reason)
            else:
                draft = next(drafts)
            films = [Film(*seen, look) for seen, look in zip(reading.pictures.items(), draft.looks, strict=True)]
            results.append(Result(self._record(reading, draft, films), films))
        return results

    def _record(self, reading: _Reading, draft: Draft, films: list[Film]) -> Record:
        study = reading.study
        known = {s: Image(s.path, reason=problem.reason) for s, problem in reading.problems.items()}
        known |= {f.source: Image(f.source.path, f.look.view, f.look.used, f.look.problem) for f in films}
        images = [known[source] for source in study.sources if source in known]
        flags = [*study.flags, *draft.flags]
        if draft.status == "reported":
            overruled = (text for film in films if film.look.used for text in objections(film.source.tags).values())
            flags += [f"{text} This was ignored on request." for text in dict.fromkeys(overruled)]
            if (used := sum(image.used for image in images)) < len(images):
                flags.append(f"The draft rests on {used} of the study's {len(images)} images.")
        return Record(
            study=study.id,
            study_uid=study.uid,
            patient_id=study.patient_id,
            patient_issuer=study.issuer,
            accession=study.accession,
            study_datetime=study.study_datetime,
            status=draft.status,
            reason=draft.reason,
            images=images,
            duplicates=[Skipped(s.path, f"This is a duplicate of {o.path}.") for s, o in reading.duplicates.items()],
            report=draft.report,
            impression=draft.impression,
            triage=draft.triage,
            findings=draft.findings,
            not_assessed=draft.not_assessed,
            keywords=draft.keywords,
            similar=draft.similar,
            chain=draft.chain,
            flags=flags,
            model=self.model,
            backend=self.engine.backend_name,
            fingerprint=self.fingerprint(study),
        )


def _same_instance(source: Source, others: Iterable[Source]) -> list[Source]:
    return [other for other in others if other.tags.instance_uid == source.tags.instance_uid != ""]
