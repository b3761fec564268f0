"""Splits work into batches, and spreads them over a back end's threads."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Literal, TypeVar

from tksg.backends import Backend, OutOfMemoryError

T = TypeVar("T")
P = TypeVar("P")
R = TypeVar("R")


class Scheduler:
    """Threads may share it, since only its own touch the back end."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._threads = ThreadPoolExecutor(backend.threads, "tksg-model")
        self._host = ThreadPoolExecutor(1, "tksg-host")

    def run(
        self,
        ready: Callable[[Sequence[T]], P],
        stage: Callable[[P, bool], list[R]],
        items: Sequence[T],
        limit: Literal["image_rows", "study_rows"],
    ) -> list[R]:
        """`ready` is the host's part of a batch, and `stage` the back end's. On a GPU the first runs ahead.

        `stage` is also told whether its batch is the only one.
        `limit` names the back end's largest batch, which falls to a lower power of two when its memory runs out.
        """

        def submit(batch: Sequence[T], ahead: bool) -> Future[list[R]]:
            inputs = self._host.submit(ready, batch).result if ahead else partial(ready, batch)
            return self._threads.submit(lambda: stage(inputs(), len(batch) == len(items)))

        while True:
            rows = max(1, min(getattr(self.backend, limit), -(-len(items) // self.backend.threads)))
            ahead = self.backend.batches > 1 and len(items) > rows
            jobs = [submit(items[start : start + rows], ahead) for start in range(0, len(items), rows)]
            errors = [job.exception() for job in jobs]  # waits, so that none of these jobs outlives the call
            if rows == 1 or not any(isinstance(error, OutOfMemoryError) for error in errors):
                return [result for job in jobs for result in job.result()]
            setattr(self.backend, limit, min(1 << (rows - 1).bit_length() - 1, getattr(self.backend, limit)))
