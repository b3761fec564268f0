"""Drafts the received studies once they are still, and leaves their results in the outbox."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import islice
from pathlib import Path

from tksg.errors import TksgError
from tksg.inputs.files import read_sources
from tksg.inputs.grouping import Study, group_studies
from tksg.inputs.identity import Identity, read_identity
from tksg.inputs.sources import folded
from tksg.outputs.document import Document
from tksg.records import Record
from tksg.service import objects, parts
from tksg.service.audit import Audit
from tksg.service.batching import Batcher
from tksg.service.filters import is_chosen
from tksg.service.health import log_crash
from tksg.service.layout import RESTART, TRIES, digest, write_synced
from tksg.service.ledger import Entry, Ledger, Part, Patient, frontal_film, parse_name
from tksg.service.outbox import Outbox, new_result
from tksg.service.receiver import TIMEOUT
from tksg.service.settings import Settings
from tksg.service.spool import Spool
from tksg.workers import WorkerLostError

BESIDE_THE_KEY = ("issuer", "institution", "birth_date", "sex")  # the tags that tell patients apart within one entry


@dataclass
class _Job:
    """What has come for one key of the ledger."""

    key: str
    changed: float
    entry: Entry = field(default_factory=Entry)
    restart: bool = False
    studies: list[Study] = field(default_factory=list)  # one for each patient, unless nothing is to be drafted
    note: Identity | None = None  # of a rejection note


class Drafting:
    def __init__(self, settings: Settings, spool: Spool, batcher: Batcher, audit: Audit) -> None:
        assert settings.dicom
        self.settings, self.spool, self.batcher, self.audit = settings, spool, batcher, audit
        self.still_seconds, self.workers = settings.dicom.still_seconds, batcher.pipeline.workers
        self.ledger, self.outbox = Ledger(settings.folder), Outbox(settings.folder)
        self.options = digest((batcher.pipeline.fingerprint(Study("", ())), settings.conventions, settings.kinds))
        self._failures = Counter[str]()

    def step(self) -> bool:
        """One batch. False if there was nothing to do. A study that has failed is drafted on its own."""
        self.spool.take_back()
        still = self.spool.still(self.still_seconds, TIMEOUT)
        keys = [key for key in still if key in self._failures][:1] or list(islice(still, self.batcher.size))
        jobs = []
        for key in keys:
            with self._trying(job := _Job(key, still[key])):
                self._prepare(job)
                jobs.append(job)
        with self._trying(*jobs):
            records = iter(self.batcher.report([study for job in jobs for study in job.studies]))
            for job in jobs:
                with self._trying(job):
                    self._finish(job, [next(records) for _ in job.studies])
        return bool(keys)

    def _prepare(self, job: _Job) -> None:
        entry = job.entry = self.ledger.read(job.key)
        files = self.spool.files(job.key)
        notes = [file for file in files if parse_name(file.name).instance == objects.NOTE]
        # With unsent results, these are the images of a draft that a stop interrupted.
        job.restart = notes != files and not entry.unsent and (self.settings.folder / RESTART / job.key).exists()
        if job.restart:
            entry.rejected = set()
        for note in notes:
            instances, job.note = self.workers.submit(objects.read_note, note, self.settings.charset).result()
            entry.rejected |= instances
        films = [file for file in files if parse_name(file.name).instance not in {objects.NOTE, *entry.rejected}]
        names = {film.name for film in films}
        known = [] if job.restart else [p for who in entry.patients for p in parts.without(who.parts, entry.rejected)]
        interrupted = entry.unsent and names <= {name for part in known for name in part.files}
        if not names or interrupted or parts.is_known(names, known, self.options):
            return
        sources = self.workers.submit(read_sources, list(map(str, films)), self.settings.conventions).result()
        rules = self.settings.filter
        if entry.patients or not rules or self.workers.submit(is_chosen, sources, rules.only, rules.skip).result():
            job.studies = group_studies(sources, {str(film): film.name for film in films})
        else:
            self.audit.note("filtered", study=sources[0].tags.study_uid)

    def _finish(self, job: _Job, records: list[Record]) -> None:
        entry, key = job.entry, job.key
        before = [patient.parts for patient in entry.patients]
        for patient in entry.patients:
            patient.parts = parts.without(patient.parts, entry.rejected)
        drafted: dict[int, tuple[Identity, Record]] = {}
        for study, record in zip(job.studies, records, strict=True):
            identity = self.workers.submit(read_identity, study.sources).result()
            files = {Path(source.path).name for source in study.sources}
            part = Part(files=files, images=identity.images, record=record.to_json(), options=self.options)
            number = _patient(entry, study, part, drafted.keys())
            patient = entry.patients[number]
            patient.parts = parts.with_part([] if job.restart else patient.parts, part)
            drafted[number] = identity, record
        drafts = []
        for number, patient in enumerate(entry.patients):
            if number in drafted:
                drafts.append(self._answer(job, number, *drafted[number]))
            elif job.note and patient.parts != before[number]:
                drafts.append(self._answer(job, number, job.note, None))

        if job.restart:  # first, or after a kill it would drop the draft at the next late film
            (self.settings.folder / RESTART / key).unlink(missing_ok=True)
            self.audit.note("restarted", study=drafts[0].study if drafts else None)
        if drafts or job.note:
            self.ledger.write(key, entry)
        if job.note:
            self.audit.note("rejection note", study=job.note["StudyInstanceUID"])
        self.audit.drafted("dicom", drafts)
        if entry.unsent:
            self.outbox.add(entry.unsent)
            self.ledger.write(key, entry.model_copy(update={"unsent": []}))
        self.spool.release(key, job.changed)
        self._failures.pop(key, None)

    def _answer(self, job: _Job, number: int, identity: Identity, own: Record | None) -> Record:
        """Bring the patient's draft up to date, and add its results to the entry. `own` is the new films' record."""
        patient = job.entry.patients[number]
        record = parts.current_draft(patient, self.batcher.pipeline.drafter.writer)
        if record.revision == patient.basis:
            record = Record.from_json(patient.record)
        else:
            patient.basis, patient.sent = record.revision, []
            if record.revision in patient.revisions:  # it cannot replace the drafts that replaced it, under that name
                count = f"This is draft {len(patient.revisions) + 1} of the study."
                record = replace(record, flags=[*record.flags, count])
            patient.record = record.to_json()
        if self.settings.silent and own and (film := frontal_film(own)):
            picture = self.ledger.picture(job.key, number)
            if len(patient.parts) == 1 or not picture.exists() or frontal_film(record) == film:
                write_synced(picture, self.workers.submit(objects.small_picture, film, self.settings.polarity).result())
        if not (kinds := [kind for kind in self.settings.kinds if kind not in patient.sent]):
            return record

        replaces = [revision for revision in patient.revisions if revision != record.revision]
        evidence = list(dict.fromkeys(image for part in patient.parts for image in part.images))
        document = Document(record, identity, datetime.now().astimezone(), replaces, evidence, self.settings.routing)
        writing = self.workers.submit(objects.write_results, document, kinds, own, self.settings.polarity)
        for kind, content in writing.result().items():
            if isinstance(content, str):
                what = f"Study {record.study} gets no {kind.upper()}"
                self.audit.failed("unwritten", what, content, study=record.study, object=kind)
            else:
                job.entry.unsent.append(new_result(kind, record.study, record.revision, content, (job.key, number)))
                patient.sent.append(kind)
        patient.revisions = [*replaces, record.revision]
        return record

    @contextmanager
    def _trying(self, *jobs: _Job) -> Iterator[None]:
        """A fault of the disk is no study's, and passes through."""
        try:
            yield
        except OSError:
            raise
        except Exception as error:
            if isinstance(error, WorkerLostError):
                reason = f"The reader {error} on its files."
            elif isinstance(error, TksgError):
                reason = str(error)
            else:
                reason = f"tksg failed with {log_crash('The drafting', error)}."
            for job in jobs:
                self._hold(job, reason)

    def _hold(self, job: _Job, reason: str) -> None:
        study = next((study.id for study in job.studies), job.key)
        self._failures[job.key] += 1
        if self._failures[job.key] < TRIES:
            self.audit.failed("held", f"Study {study} will be drafted again", reason, key=job.key, study=study)
            self.spool.postpone(job.key, self.still_seconds * self._failures[job.key])
        else:
            self.spool.set_aside(job.key, f"{study}\n{reason}")
            self.audit.failed("set aside", f"Study {study} is set aside", reason, key=job.key, study=study)
            del self._failures[job.key]


def _patient(entry: Entry, study: Study, part: Part, taken: Collection[int]) -> int:
    """The number of the entry's patient whose study this is: the one with the same images, or the same identity."""
    values = ((name, getattr(source.tags, name)) for source in study.sources for name in BESIDE_THE_KEY)
    identity = {name: digest(folded(value)) for name, value in values if value}
    free = [(number, patient) for number, patient in enumerate(entry.patients) if number not in taken]
    corrected = [number for number, patient in free if any(own.within(part.files) for own in patient.parts)]
    number = next(iter(corrected or [number for number, patient in free if patient.agrees(identity)]), None)
    if number is None:
        number = len(entry.patients)
        entry.patients.append(Patient())
    entry.patients[number].identity |= identity
    return number
