"""An engine that keeps the time of its stages."""

import time
from collections.abc import Callable
from typing import Any

from tksg.bundle.manifest import Bundle
from tksg.drafting.chest_check.verdicts import Verdict
from tksg.drafting.drafter import Drafter

IN_LANES = ("retrieve", "guide", "search")


class TimedEngine(Drafter):
    """With `lenient`, the chest check runs but refuses nothing: it rightly knows a drawing from a film."""

    def __init__(self, bundle: Bundle, backend: str, batch_size: int | None, lenient: bool) -> None:
        super().__init__(bundle, backend)
        self._batch_size = batch_size or super().batch_size
        self._laps: list[tuple[str, float]] = []  # lanes append to it side by side
        inference, judge = self.inference, self.screen.judge
        if lenient:
            vars(self.screen)["judge"] = lambda *film: judge(*film) and Verdict("frontal")
        for owner, names in (self, "draft _see"), (inference, "encode answer _look_up _answer _search"):
            vars(owner).update({name: self._timed(name, getattr(owner, name)) for name in names.split()})

    @property
    def batch_size(self) -> int:
        return self._batch_size

    def _timed(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: object, **options: object) -> Any:
            start = time.perf_counter()
            result = method(*arguments, **options)
            self._laps.append((name, time.perf_counter() - start))
            return result

        return timed

    def stages(self, seconds: float) -> dict[str, float]:
        """How these seconds, spent since the last call, divide. The lanes' stages share their time in proportion."""
        laps, self._laps = self._laps, []

        def spent(method: str) -> float:
            return sum(lap for name, lap in laps if name == method)

        lanes = spent("_look_up"), spent("_answer") - spent("_search"), spent("_search")
        return {
            "read": seconds - spent("draft"),
            "trunk": spent("encode"),
            "check": spent("_see"),
            **{stage: spent("answer") * lap / (sum(lanes) or 1) for stage, lap in zip(IN_LANES, lanes, strict=True)},
            "text": spent("draft") - spent("encode") - spent("_see") - spent("answer"),
        }
