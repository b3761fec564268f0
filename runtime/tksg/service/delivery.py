"""Sends the results to one receiver. One that it refuses never holds up the others."""

import time
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from tksg.errors import TksgError
from tksg.service.audit import Audit
from tksg.service.outbox import Kind, Outbox, Result, read_result, series_of

LONGEST = 8  # the longest pause, in units of retry_seconds


class UnreachableError(Exception):
    """The receiver cannot be called. No result is to blame, so this counts against none."""


@dataclass(frozen=True)
class Refusal:
    reason: str
    tries: int | None  # after how many of these the result is set aside; None where the receiver is only busy
    broken: bool = False  # the connection has ended


class Destination(Protocol):
    name: str  # within a sentence
    kinds: Collection[Kind]

    def connect(self) -> AbstractContextManager[Callable[[Result], Refusal | None]]: ...


@dataclass
class _Backoff:
    failures: int = 0
    until: float = 0

    def wait(self, seconds: float) -> None:
        self.until = time.monotonic() + seconds * min(2**self.failures, LONGEST)
        self.failures += 1


@dataclass
class _Retry(_Backoff):
    reason: str = ""
    refusals: int = 0  # those of the failures that count


class Delivery:
    """With nothing to send, it calls the receiver every `retry_seconds`, so that health follows it."""

    def __init__(
        self, destination: Destination, retry_seconds: float, outbox: Outbox, audit: Audit, facts: dict[str, str]
    ) -> None:
        """`facts` go into the audit log with each event."""
        self.destination, self.retry_seconds, self.outbox, self.audit = destination, retry_seconds, outbox, audit
        self.facts, self.part = facts, f"Delivery to {destination.name}"
        self._outage, self._next_call = _Backoff(), 0.0
        self._retries: dict[Path, _Retry] = {}
        audit.health.checks.append(self._stuck)

    def waiting(self) -> list[Path]:
        return self.outbox.waiting(self.destination.kinds)

    def step(self) -> bool:
        if time.monotonic() < self._outage.until:
            return False
        if not (due := self._due()) and time.monotonic() < self._next_call:
            return False
        try:
            with self.destination.connect() as send:
                self._outage = _Backoff()
                self.audit.health.report(self.part, None)
                for path in due:
                    if (refusal := self._send(path, send)) and refusal.broken:
                        break
        except UnreachableError as error:
            self._outage.wait(self.retry_seconds)
            self.audit.events.labels("delivery failed").inc()
            self.audit.health.report(self.part, str(error))
        self._next_call = time.monotonic() + self.retry_seconds
        return bool(due)

    def _due(self) -> list[Path]:
        """A result waits for the one that it replaces, or the older draft could arrive last."""
        oldest: dict[str, Path] = {}
        for path in self.waiting():
            oldest.setdefault(series_of(path), path)
        self._retries = {path: self._retries[path] for path in oldest.values() if path in self._retries}
        now = time.monotonic()
        return [path for path in oldest.values() if path not in self._retries or self._retries[path].until <= now]

    def _send(self, path: Path, send: Callable[[Result], Refusal | None]) -> Refusal | None:
        try:
            result = read_result(path)
        except FileNotFoundError:  # an operator has discarded it
            return None
        except TksgError as error:
            self.outbox.set_aside(path, str(error))
            self.audit.failed("set aside", self.part, str(error))
            return None
        facts = {"study": result.study, "draft": result.draft, "object": result.kind} | self.facts
        if not (refusal := send(result)):
            self._retries.pop(path, None)
            self.outbox.delivered(path)
            self.audit.note("delivered", **facts)
            return None
        retry, what = self._retries.setdefault(path, _Retry()), f"The {result.kind.upper()} of study {result.study}"
        retry.wait(self.retry_seconds)
        retry.refusals += refusal.tries is not None
        self.audit.events.labels("delivery failed").inc()
        if refusal.tries and retry.refusals >= refusal.tries:
            del self._retries[path]
            self.outbox.set_aside(path, refusal.reason)
            self.audit.failed("set aside", f"{what} is set aside", refusal.reason, **facts)
        elif refusal.reason != retry.reason:
            retry.reason = refusal.reason
            self.audit.failed("refused", f"{what} will be sent again", refusal.reason, **facts)
        return refusal

    def _stuck(self) -> str | None:
        count = len(self._retries)
        return f"Results that {self.destination.name} did not take are being sent again: {count}." if count else None
