"""From studies to records: the reader processes decode the next studies while the model drafts."""

import hashlib
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple, Protocol, cast

import numpy as np

from tksg.bundle.preprocessing import Preprocessing
from tksg.drafting.drafts import Draft, ImageResult, StudyPictures
from tksg.drafting.style import Style
from tksg.drafting.writer import Writer
from tksg.inputs.conventions import OVERRULED
from tksg.inputs.digests import file_digest
from tksg.inputs.eligibility import Rule, coverage, objections, ruled_out
from tksg.inputs.framing import Framing, Picture
from tksg.inputs.grouping import Study
from tksg.inputs.sources import Problem, Source
from tksg.outputs.previews import Preview, read_shown
from tksg.records import VERSION, Image, Model, Projection, Record, Skipped, Text
from tksg.workers import WorkerLostError, Workers

SAME_PICTURE = 0.01  # mean difference; above the error of a lossy copy
_COPIED = Draft.__dataclass_fields__.keys() & Record.__dataclass_fields__.keys() - {"images", "flags"}


class Drafting(Protocol):
    """What the pipeline needs of a drafter. Several threads may be in `draft` at once."""

    @property
    def backend_name(self) -> str: ...
    @property
    def backend_note(self) -> str: ...
    @property
    def batch_size(self) -> int: ...
    @property
    def writer(self) -> Writer | None: ...
    def draft(self, studies: Sequence[StudyPictures], /, text: Text = ...) -> list[Draft]: ...


class Result(NamedTuple):
    record: Record
    previews: list[Preview]  # one for each of its images. They hold no picture unless the pipeline makes previews


@dataclass
class _Reading:
    """A study on its way to the drafter. Each file ends up in `pictures`, `problems` or `duplicates`."""

    study: Study
    pending: dict[Source, Future[tuple[Picture | Problem, Preview]]]
    problems: dict[Source, Problem]
    pictures: dict[Source, Picture] = field(default_factory=dict)
    duplicates: dict[Source, Source] = field(default_factory=dict)
    previews: dict[Source, Preview] = field(default_factory=dict)

    @property
    def sources(self) -> list[Source]:
        return [source for source in self.study.sources if source not in self.duplicates]

    def for_drafter(self) -> StudyPictures:
        study, covered = self.study, coverage(self.study, self.pictures, self.duplicates)
        pixels = [picture.pixels for picture in self.pictures.values()]
        return StudyPictures(
            pixels, study.patient_id, covered.projection, covered.routine, indication=study.indication or ""
        )

    def verdict(self) -> Problem | None:
        """Why the drafter is not asked. A damaged film fails its study, since it may be the one with the finding."""
        failure = next((problem for problem in self.problems.values() if problem.status == "failed"), None)
        return failure or (None if self.pictures else next(iter(self.problems.values())))


@dataclass(frozen=True)
class Pipeline:
    drafter: Drafting
    model: Model
    preprocessing: Preprocessing
    workers: Workers
    style: Style | None = None  # the drafter's
    text: Text = "checked"
    ignored: Collection[Rule] = ()
    previews: bool = False
    observe: Callable[[list[Record]], None] | None = None  # sees each batch before the caller does

    def fingerprint(self, study: Study) -> str:
        """Changes whenever the study's record might."""
        files = [(source.path, source.stamp, source.conventions) for source in study.sources]
        options = self.text, sorted(set(self.ignored)), self.style and self.style.model_dump_json()
        inputs = VERSION, self.model, options, replace(study, sources=()), files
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
                following = min(2 * size, self.drafter.batch_size)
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
        decoded = [source for source in study.sources if source not in problems]
        if self.previews and not decoded:  # so that a reader can see what the tags have ruled out
            decoded = [source for source in study.sources if not source.problem][:1]
        pending = {s: self.workers.submit(read_shown, s, self.preprocessing, self.previews) for s in decoded}
        return _Reading(study, pending, problems)

    def _finish(self, reading: _Reading) -> _Reading:
        for source, future in reading.pending.items():
            try:
                picture, reading.previews[source] = future.result()
            except WorkerLostError as error:
                picture = Problem("failed", f"The decoder {error} on this file.")
            if source in reading.problems:
                continue
            if isinstance(picture, Problem):
                reading.problems[source] = picture
                continue
            # Some anonymisers give different images one instance UID, so the pixels must agree too.
            for first in _same_instance(source, reading.pictures):
                if np.abs(picture.pixels - reading.pictures[first].pixels).mean() < SAME_PICTURE:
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
        studies = [reading.for_drafter() for reading in batch if not reading.verdict()]
        drafts = iter(self.drafter.draft(studies, text=self.text) if studies else [])
        results = []
        for reading in batch:
            if problem := reading.verdict():
                unused = [ImageResult(None, used=False)] * len(reading.pictures)
                draft = Draft("failed" if problem.status == "failed" else "refused", unused, problem.reason)
            else:
                draft = next(drafts)
            previews = [reading.previews.get(s) or Preview(s.path, s.stamp) for s in reading.sources]
            results.append(Result(self._record(reading, draft), previews))
        return results

    def _record(self, reading: _Reading, draft: Draft) -> Record:
        study, seen = reading.study, dict(zip(reading.pictures, draft.images, strict=True))
        images = [_image(source, seen.get(source) or reading.problems[source], study) for source in reading.sources]
        used = [source for source in seen if seen[source].used]
        flags = [*study.flags, *draft.flags, *(flag for source in used for flag in reading.pictures[source].flags)]
        if draft.status == "reported":
            flags += coverage(study, reading.pictures, reading.duplicates).flags
            flags += [f"{text} {OVERRULED}" for source in used for text in objections(source.tags).values()]
            if len(used) < len(images):
                flags.append(f"The draft rests on {len(used)} of the study's {len(images)} images.")
            frontal = next((source for source in used if seen[source].view == "frontal"), used[0])
            draft = _on_stored_image(draft, reading.pictures[frontal].framing)
        elif not reading.verdict():  # how a film was displayed may be why the drafter did not take it
            displayed = (flag for picture in reading.pictures.values() for flag in picture.flags)
            draft = replace(draft, reason=" ".join(dict.fromkeys([draft.reason or "", *displayed])))
        tags = [source.tags for source in study.sources]
        name = next(filter(None, (tag.name_digest for tag in tags)), None)
        return Record(
            study=study.id,
            study_uid=study.uid,
            patient_id=study.patient_id,
            patient_issuer=study.issuer,
            accession=study.accession,
            study_datetime=study.study_datetime,
            sex=next(filter(None, (tag.sex for tag in tags)), None),
            age=min((tag.age for tag in tags if tag.age is not None), default=None),
            name_check=name and hashlib.sha256(ascii((study.uid, name)).encode()).hexdigest()[:3],
            images=images,
            duplicates=[Skipped(s.path, f"This is a duplicate of {o.path}.") for s, o in reading.duplicates.items()],
            indication=study.indication,
            flags=list(dict.fromkeys(flags)),
            model=self.model,
            backend=self.drafter.backend_name,
            fingerprint=self.fingerprint(study),
            **{name: getattr(draft, name) for name in _COPIED},
        )


def _image(source: Source, outcome: ImageResult | Problem, study: Study) -> Image:
    uid = source.tags.instance_uid or None
    if isinstance(outcome, Problem):
        digest = None if outcome.status == "failed" else file_digest(source.path)
        return Image(source.path, reason=outcome.reason, uid=uid, digest=digest)
    stated = (source.tags.projection or study.projection) if outcome.view == "frontal" else ""
    projection = outcome.projection or cast(Projection | None, stated or None)
    return Image(source.path, outcome.view, outcome.used, outcome.problem, projection, uid, file_digest(source.path))


def _on_stored_image(draft: Draft, framing: Framing) -> Draft:
    """The drafter's boxes and lines are on the picture that it saw, which may have been trimmed and turned."""
    findings = {
        name: replace(finding, boxes=tuple(map(framing.stored_box, finding.boxes))) if finding.boxes else finding
        for name, finding in draft.findings.items()
    }
    lines = draft.measurements.heart_line, draft.measurements.chest_line
    heart, chest = (line and framing.stored_line(line) for line in lines)
    return replace(
        draft, findings=findings, measurements=replace(draft.measurements, heart_line=heart, chest_line=chest)
    )


def _same_instance(source: Source, others: Iterable[Source]) -> list[Source]:
    return [other for other in others if other.tags.instance_uid == source.tags.instance_uid != ""]
