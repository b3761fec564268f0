"""Drafts the received studies once they are still, and leaves their SRs in the ledger."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from tksg.drafting.checked_text import OPEN, REVIEW
from tksg.errors import TksgError
from tksg.inputs.files import read_sources
from tksg.inputs.grouping import Study, group_studies
from tksg.outputs.rendering import start_rendering
from tksg.records import Record, Unwritten
from tksg.service.audit import Audit
from tksg.service.batching import Batcher
from tksg.service.receiver import TIMEOUT
from tksg.service.spool import Entry, Spool
from tksg.workers import WorkerLostError

LATE = "The study came in parts, and this draft rests on only one of them. Send the whole study again."
RETRY_SECONDS = 300
log = logging.getLogger(__name__)


def _instances(names: set[str]) -> set[str]:
    return {name.partition("-")[0] for name in names}


def partial_draft(earlier: Record, new: Record) -> Record:
    """For images that come after the study's others were deleted: the draft that says more, and never a clearance."""
    record = max(new, earlier, key=lambda record: (record.status == "reported", len(record.present)))
    if record.triage == "likely normal":
        record = replace(
            record, triage="review", report=f"{record.report} {OPEN}", impression=f"{REVIEW} {record.impression}"
        )
    return replace(record, flags=list(dict.fromkeys([*record.flags, LATE])), fingerprint=new.fingerprint)


class Drafting:
    def __init__(self, spool: Spool, batcher: Batcher, audit: Audit, still_seconds: float) -> None:
        self.spool, self.batcher, self.audit, self.still_seconds = spool, batcher, audit, still_seconds
        self.workers = batcher.pipeline.workers

    def step(self) -> bool:
        """One batch. False if there was nothing to do."""
        still = dict(
            islice(self.spool.still(self.still_seconds, TIMEOUT).items(), self.batcher.pipeline.engine.batch_size)
        )
        todo = {}
        for key, changed in still.items():
            try:
                entry, files = self.spool.entry(key), self.spool.files(key)
                names = {file.name for file in files}
                # An SR that the PACS may hold is sent again as it is, so that it holds it once.
                if names <= entry.files and (entry.whole or entry.unsent or names != entry.files or not names):
                    self.spool.drafted(key, entry, changed)
                else:
                    todo[key] = entry, names, self._studies(files)
            except (TksgError, WorkerLostError) as error:
                self._hold(key, error)
        records = iter(self.batcher.report([study for _, _, studies in todo.values() for study in studies]))
        for key, (entry, names, studies) in todo.items():
            try:
                self.spool.drafted(
                    key, self._entry(entry, names, studies, [next(records) for _ in studies]), still[key]
                )
            except TksgError as error:
                self._hold(key, error)
        return bool(still)

    def _studies(self, files: Sequence[Path]) -> list[Study]:
        sources = self.workers.submit(read_sources, list(map(str, files))).result()
        return group_studies(sources, {str(file): file.name for file in files})

    def _entry(self, old: Entry, names: set[str], studies: Sequence[Study], records: list[Record]) -> Entry:
        whole = _instances(names) >= _instances(old.files)
        same = len(records) == len(old.records) == 1  # else it is not known whose draft each earlier one is
        if not whole:
            records = [partial_draft(Record.from_json(old.records[0]) if same else new, new) for new in records]
        reports = []
        for record, study in zip(records, studies, strict=True):
            replaces = [revision for revision in old.revisions if same and revision != record.revision]
            report = start_rendering(self.workers, record, study.sources, ["sr"], replaces)()["sr"]
            if isinstance(report, Unwritten):
                raise TksgError(report.reason)
            reports.append(report)
        self.audit.drafted("dicom", records)
        return Entry(
            files=names if whole else names | old.files,
            whole=whole and all(record.status != "failed" for record in records),
            records=[record.to_json() for record in records],
            revisions=list(dict.fromkeys([*old.revisions, *(record.revision for record in records)])),
            unsent=[*old.unsent, *reports],
        )

    def _hold(self, key: str, error: Exception) -> None:
        log.error("The study in %s cannot be drafted, and is kept: %s", self.spool.incoming / key, error)
        self.audit.note("held", key=key, reason=str(error))
        self.spool.postpone(key, RETRY_SECONDS)
