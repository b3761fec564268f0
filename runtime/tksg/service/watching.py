"""The watched folder: `tksg report` on its studies, each once its files have stopped changing."""

import os
import time
from contextlib import suppress
from pathlib import Path

from tksg.errors import TksgError
from tksg.inputs.files import stamp_of
from tksg.inputs.grouping import Study
from tksg.reporter import Reporter
from tksg.service.filters import is_chosen
from tksg.service.settings import Settings
from tksg.workers import WorkerLostError

File = tuple[str, tuple[int, ...]]  # a path, and its stamp


class FolderGoneError(TksgError):
    """Its text names no study."""


class Watcher:
    """It polls, which also works on a network share, and trusts no file's clock."""

    def __init__(self, settings: Settings, reporter: Reporter) -> None:
        assert settings.watch
        self.settings, self.watch, self.reporter = settings, settings.watch, reporter
        self.since: dict[File, float] = {}  # when each was first seen so
        self.done: set[File] = set()  # those that were still at the last run
        self._device = self.watch.folder.stat().st_dev
        self._chosen: dict[tuple[File, ...], bool] = {}  # by the filter

    def __len__(self) -> int:
        """The files that are new or changed, and not yet read."""
        return len(self.since.keys() - self.done)

    def step(self) -> bool:
        watch, now = self.watch, time.monotonic()
        self._check_folder()
        self.since = {file: self.since.get(file, now) for file in self._files()}
        still = {file for file, since in self.since.items() if now - since >= watch.still_seconds}

        def ready(study: Study) -> bool:
            files = tuple((source.path, source.stamp) for source in study.sources)
            return all(file in still or not file[1] for file in files) and self._passes(study, files)

        if still - self.done:
            self._chosen = {files: chosen for files, chosen in self._chosen.items() if files[0] in still}
            self.reporter.report(
                watch.folder,
                out=watch.out,
                formats=self.settings.watched_formats,
                group=watch.group,
                ignore_tags=self.settings.ignore_tags,
                polarity=self.settings.polarity,
                charset=self.settings.charset,
                only=ready,
            )
            self.done = still
        return False

    def _passes(self, study: Study, files: tuple[File, ...]) -> bool:
        if (rules := self.settings.filter) and files not in self._chosen:
            workers = self.reporter.pipeline.workers
            with suppress(WorkerLostError):  # its record will say so
                self._chosen[files] = workers.submit(is_chosen, study.sources, rules.only, rules.skip).result()
        return self._chosen.get(files, True)

    def _check_folder(self) -> None:
        """A share that is unmounted leaves an empty folder, which lies on its parent's device."""
        folder = self.watch.folder
        try:
            with os.scandir(folder) as entries:
                empty, device = next(entries, None) is None, folder.stat().st_dev
            if empty and self._device != device == folder.parent.stat().st_dev:
                raise FolderGoneError(f"The watched folder {folder} is empty, and its share is no longer mounted.")
        except OSError as error:
            raise FolderGoneError(f"The watched folder {folder} cannot be read: {error.strerror}.") from None
        self._device = device

    def _files(self) -> list[File]:
        found, seen = [], {self.watch.out}
        for folder, below, names in os.walk(self.watch.folder, followlinks=True):
            if (real := Path(folder).resolve()) in seen:
                below.clear()
                continue
            seen.add(real)
            for path in (Path(folder, name) for name in names):
                with suppress(OSError):
                    found.append((str(path), stamp_of(path.stat())))
        return found
