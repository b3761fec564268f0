"""What is wrong now, what went wrong lately, and what is waiting."""

import logging
import traceback
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from prometheus_client import CollectorRegistry, Gauge

RECENT = 50
log = logging.getLogger(__name__)


def now() -> str:
    return datetime.now().astimezone().isoformat("T", "seconds")


def traceback_of(error: BaseException) -> str:
    """Where it happened, without the error's own text, which may quote a patient's data."""
    return "\n" + "".join(traceback.format_tb(error.__traceback__)).rstrip()


def log_crash(what: str, error: BaseException) -> str:
    """Returns the error's kind."""
    log.error("%s failed with %s:%s", what, type(error).__name__, traceback_of(error))
    return type(error).__name__


@dataclass(frozen=True)
class Failure:
    time: str
    what: str
    reason: str


class Health:
    """A reason is shown without a token, so it names no study. A failure may."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self._waiting = Gauge("tksg_waiting", "What is under way", ["queue"], registry=self.registry)
        Gauge("tksg_healthy", "1 unless degraded", registry=self.registry).set_function(lambda: not self.reasons())
        self.failures = deque[Failure](maxlen=RECENT)  # the newest first
        self.checks: list[Callable[[], str | None]] = []  # each gives a reason while something is wrong
        self._problems: dict[str, str] = {}  # by part
        self._queues: dict[str, Callable[[], int]] = {}

    def report(self, part: str, problem: str | None, detail: str = "") -> None:
        """A part's state, which holds until that part reports another. A change is logged."""
        if problem and problem != self._problems.get(part):
            self._problems[part] = problem
            self.failed(part, f"{problem} {detail}".strip())
        elif not problem and part in self._problems:
            del self._problems[part]
            log.info("%s: working again.", part)

    def failed(self, what: str, reason: str) -> None:
        log.warning("%s: %s", what, reason)
        self.failures.appendleft(Failure(now(), what, reason))

    def reasons(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [*self._problems.values(), *(check() for check in self.checks)])))

    def add_queue(self, name: str, label: str, length: Callable[[], int]) -> None:
        """`name` is for Prometheus, and `label` for people."""
        self._waiting.labels(name).set_function(length)
        self._queues[label] = length

    def queues(self) -> dict[str, int]:
        return {label: length() for label, length in self._queues.items()}
