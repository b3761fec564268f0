"""What the service has done: the audit log, and the counts for Prometheus."""

import json
import logging
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from prometheus_client import Counter, Histogram

from tksg.atomic_files import append_lines
from tksg.inputs.conventions import Remedy, remedies
from tksg.records import Record
from tksg.service.health import Health, now

VERSION = 1
QUIET_SECONDS = 60  # between two lines on one refused caller
log = logging.getLogger(__name__)


class Audit:
    """A line names a study and a draft, and holds no name or text. While the disk is full, lines wait in memory."""

    def __init__(self, path: Path, health: Health) -> None:
        self.path, self.health, self._lock, registry = path, health, threading.Lock(), health.registry
        self.events = Counter("tksg_events", "Events, by kind", ["event"], registry=registry)
        self.studies = Counter("tksg_studies", "Studies that were read", ["source", "status"], registry=registry)
        self.seconds = Histogram("tksg_request_seconds", "The time of an HTTP report", registry=registry)
        self._unwritten: list[str] = []
        self._advised: set[Remedy] = set()
        self._callers: dict[tuple[str, str], float] = {}  # when each was last noted, by address and reason

    def note(self, event: str, **facts: object) -> None:
        self._append(event, [facts])

    def failed(self, event: str, what: str, reason: str, **facts: object) -> None:
        """An event that is also logged, and listed among the recent failures under `what`."""
        self.health.failed(what, reason)
        self.note(event, **facts, reason=reason)

    def caller_refused(self, protocol: str, address: str, reason: str) -> None:
        moment = time.monotonic()
        with self._lock:
            self._callers = {caller: at for caller, at in self._callers.items() if moment - at < QUIET_SECONDS}
            repeated = (address, reason) in self._callers
            self._callers.setdefault((address, reason), moment)
        if not repeated:
            what = f"A call over {protocol} from {address} was refused"
            self.failed("caller refused", what, reason, protocol=protocol, address=address)

    def drafted(self, source: str, records: Sequence[Record]) -> None:
        for record in records:
            self.studies.labels(source, record.status).inc()
            if record.status == "failed":
                self.health.failed(f"Study {record.study}", str(record.reason))
        for remedy in set(remedies(text for r in records for text in (r.reason, *r.flags))) - self._advised:
            self._advised.add(remedy)
            log.info("%s, the setting is %s: %s.", remedy.condition, remedy.setting, remedy.value)
        lines = [
            {"source": source, "study": r.study, "draft": r.revision, "status": r.status}
            | {"model": asdict(r.model), "backend": r.backend}
            for r in records
        ]
        self._append("drafted", lines)

    def flush(self) -> None:
        with self._lock:
            try:
                append_lines(self.path, self._unwritten)
                self._unwritten.clear()
                self.health.report("Audit log", None)
            except OSError as error:
                self.health.report("Audit log", f"The audit log cannot be written: {error.strerror}.")

    def _append(self, event: str, lines: Sequence[Mapping[str, object]]) -> None:
        head = {"version": VERSION, "time": now(), "event": event}
        self.events.labels(event).inc(len(lines))
        with self._lock:
            self._unwritten += [json.dumps({**head, **line}) for line in lines]
        self.flush()
