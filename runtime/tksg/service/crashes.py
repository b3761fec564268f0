"""Keeps one study that crashes the drafter from taking the others, or the service, down with it again and again."""

import threading
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from tksg.drafting.drafts import Draft, ImageResult, StudyPictures
from tksg.errors import TksgError
from tksg.pipeline import Drafting
from tksg.records import Text
from tksg.service.health import log_crash
from tksg.service.layout import ATTEMPTS, TRIES, digest

CRASHED = "The drafting crashed on these films, so they were set aside."


class CrashGuard:
    """A drafter that leaves a mark on disk while it drafts some films. A mark that is there at the start is a crash.

    Marked films are drafted on their own, so that the next crash counts against them alone. With TRIES, they fail.
    `broken` is called if the drafter fails on films that it has drafted before, as when the GPU is lost.
    """

    def __init__(self, drafter: Drafting, folder: Path, model: str, broken: Callable[[], None]) -> None:
        self.drafter, self.folder, self.model = drafter, folder / ATTEMPTS, model
        self.backend_name, self.backend_note = drafter.backend_name, drafter.backend_note
        self.batch_size, self.writer = drafter.batch_size, drafter.writer
        self._crashes = Counter({path.name: path.stat().st_size for path in self.folder.iterdir()})
        self._alone, self._broken = threading.Lock(), broken
        self._drafted: Sequence[StudyPictures] = ()  # the last study that it got through

    def draft(self, studies: Sequence[StudyPictures], text: Text = "checked") -> list[Draft]:
        marks = [digest((self.model, [zlib.crc32(p.tobytes()) for p in study.pictures])) for study in studies]
        if len(studies) > 1 and not any(map(self._count, marks)):
            with suppress(Exception):  # each is then tried on its own
                return self._marked(studies, marks, text)
        return [self._one(study, mark, text) for study, mark in zip(studies, marks, strict=True)]

    def _count(self, mark: str) -> int:
        """An operator clears a mark by deleting its file."""
        return self._crashes[mark] if self._crashes[mark] and (self.folder / mark).exists() else 0

    def _one(self, study: StudyPictures, mark: str, text: Text) -> Draft:
        try:
            if not (crashes := self._count(mark)):
                return self._marked([study], [mark], text)[0]
            if crashes < TRIES:
                with self._alone:
                    return self._marked([study], [mark], text)[0]
        except Exception as error:
            log_crash("The drafter", error)
            self._check_drafter(text)
        return Draft("failed", [ImageResult(None, False)] * len(study.pictures), CRASHED)

    def _check_drafter(self, text: Text) -> None:
        try:
            if self._drafted:
                self.drafter.draft(self._drafted, text)
        except Exception as error:
            self._broken()
            raise TksgError("The model has stopped working, so the service stops.") from error

    def _marked(self, studies: Sequence[StudyPictures], marks: Sequence[str], text: Text) -> list[Draft]:
        for mark in marks:
            with suppress(OSError):  # a full disk must not stop the drafting
                (self.folder / mark).write_bytes(b"." * (self._count(mark) + 1))
        try:
            drafts = self.drafter.draft(studies, text)
            pairs = zip(studies, drafts, strict=True)
            self._drafted = [study for study, draft in pairs if draft.status == "reported"][:1] or self._drafted
            return drafts
        finally:
            for mark in marks:
                self._crashes.pop(mark, None)
                with suppress(OSError):
                    (self.folder / mark).unlink()
