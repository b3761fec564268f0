"""The watched folder: `tksg report` on its studies, each once its files have stopped changing."""

import os
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from tksg.inputs.eligibility import Rule
from tksg.inputs.files import stamp_of
from tksg.inputs.grouping import Study
from tksg.reporter import Reporter
from tksg.service.settings import Watch

Stamps = dict[str, tuple[int, ...]]


class Watcher:
    """It polls, which also works on a network share, and trusts no file's clock."""

    def __init__(self, settings: Watch, reporter: Reporter, ignored: Collection[Rule]) -> None:
        self.settings, self.reporter, self.ignored = settings, reporter, ignored
        self.since: dict[tuple[str, tuple[int, ...]], float] = {}  # a file with its stamp -> when it was first seen so
        self.done: set[tuple[str, tuple[int, ...]]] = set()  # those that were still at the last run

    def stamps(self) -> Stamps:
        found, seen = {}, {self.settings.out}
        for folder, below, names in os.walk(self.settings.folder, followlinks=True):
            if (real := Path(folder).resolve()) in seen:
                below.clear()
                continue
            seen.add(real)
            for path in (Path(folder, name) for name in names):
                with suppress(OSError):
                    found[str(path)] = stamp_of(path.stat())
        return found

    def step(self) -> bool:
        settings, now = self.settings, time.monotonic()
        self.since = {file: self.since.get(file, now) for file in self.stamps().items()}
        still = {file for file, since in self.since.items() if now - since >= settings.still_seconds}

        def ready(study: Study) -> bool:
            return all((source.path, source.stamp) in still or not source.stamp for source in study.sources)

        if still - self.done:
            self.reporter.report(
                settings.folder,
                out=settings.out,
                formats=settings.formats,
                group=settings.group,
                ignore_tags=self.ignored,
                only=ready,
            )
            self.done = still
        return False
