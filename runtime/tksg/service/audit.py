"""What the service has done: the audit log, and the counts for Prometheus."""

import json
import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import datetime
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from tksg.atomic_files import owner_only
from tksg.records import Record

VERSION = 1


class Audit:
    """A line names a study and a draft, and holds no name or text."""

    def __init__(self, path: Path) -> None:
        self.path, self._lock, self.registry = path, threading.Lock(), CollectorRegistry()
        self.events = Counter("tksg_events", "Events, by kind", ["event"], registry=self.registry)
        self.studies = Counter("tksg_studies", "Studies that were read", ["source", "status"], registry=self.registry)
        self.waiting = Gauge("tksg_waiting", "What is under way", ["queue"], registry=self.registry)
        self.seconds = Histogram("tksg_request_seconds", "The time of an HTTP report", registry=self.registry)
        if path.exists() and path.stat().st_size:
            with path.open("r+b") as file:  # a kill may have torn the last line
                file.seek(-1, os.SEEK_END)
                file.write(b"" if file.read(1) == b"\n" else b"\n")

    def note(self, event: str, **facts: object) -> None:
        self._append(event, [facts])

    def drafted(self, source: str, records: Sequence[Record]) -> None:
        for record in records:
            self.studies.labels(source, record.status).inc()
        lines = [
            {"source": source, "study": r.study, "draft": r.revision, "status": r.status}
            | {"model": asdict(r.model), "backend": r.backend}
            for r in records
        ]
        self._append("drafted", lines)

    def _append(self, event: str, lines: Sequence[Mapping[str, object]]) -> None:
        head = {"version": VERSION, "time": datetime.now().astimezone().isoformat("T", "seconds"), "event": event}
        self.events.labels(event).inc(len(lines))
        with self._lock, open(self.path, "ab", opener=owner_only) as file:
            file.write("".join(json.dumps({**head, **line}) + "\n" for line in lines).encode())
            file.flush()
            os.fsync(file.fileno())
