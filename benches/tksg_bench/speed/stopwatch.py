"""A drafter that keeps the time of its stages."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tksg.bundle.manifest import Bundle
from tksg.drafting.chest_check.check import ChestCheck
from tksg.drafting.drafter import Drafter
from tksg.drafting.drafts import Draft, StudyPictures
from tksg.records import Text
from tksg_calibration.chest_check.fit import accepting

STAGES = ("trunk", "check", "retrieve", "guide", "search", "text")


class TimedDrafter(Drafter):
    """With `lenient`, the chest check runs but refuses nothing: it rightly knows a synthetic film from a real one."""

    def __init__(self, bundle: Bundle, backend: str, batch_size: int | None, lenient: bool) -> None:
        self._laps: list[tuple[str, float]] = []  # threads append to it side by side
        super().__init__(bundle, backend, timer=self._lap)
        self._batch_size = batch_size or super().batch_size
        if lenient:
            self.check = ChestCheck(accepting(ChestCheck.shipped()))

    @property
    def batch_size(self) -> int:
        return self._batch_size

    @contextmanager
    def _lap(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._laps.append((stage, time.perf_counter() - start))

    def draft(self, studies: Sequence[StudyPictures], text: Text = "checked", screen: bool = True) -> list[Draft]:
        with self._lap("draft"):
            return super().draft(studies, text, screen)

    def stages(self, seconds: float) -> dict[str, float]:
        """How these seconds, spent since the last call, divide. Stages run side by side, so they share the drafter's
        time in proportion."""
        laps, self._laps = self._laps, []
        spent = {name: sum(lap for stage, lap in laps if stage == name) for name in ("draft", *STAGES)}
        drafting = spent.pop("draft")
        return {"read": seconds - drafting} | {
            n: drafting * lap / (sum(spent.values()) or 1) for n, lap in spent.items()
        }
