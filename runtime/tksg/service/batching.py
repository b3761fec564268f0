"""Gathers the studies of callers that wait at the same time into one batch."""

import queue
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress

from tksg.inputs.grouping import Study
from tksg.pipeline import Pipeline
from tksg.records import Record


class Batcher:
    """Nobody waits for a batch to fill. The queue is as bounded as its callers are, since each waits for its own."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self.size = pipeline, pipeline.drafter.batch_size
        self._waiting = queue.SimpleQueue[tuple[Study, Future[Record]] | None]()

    def __len__(self) -> int:
        return self._waiting.qsize()

    def report(self, studies: Sequence[Study]) -> list[Record]:
        """One batch at a time, so that a large call does not hold up the small ones."""
        records = []
        for start in range(0, len(studies), self.size):
            jobs = [(study, Future[Record]()) for study in studies[start : start + self.size]]
            for job in jobs:
                self._waiting.put(job)
            records += [future.result() for _, future in jobs]
        return records

    def run(self) -> None:
        while job := self._waiting.get():
            jobs = [job]
            with suppress(queue.Empty):
                while len(jobs) < 4 * self.size:
                    if not (job := self._waiting.get_nowait()):
                        self.close()
                        break
                    jobs.append(job)
            futures = iter(future for _, future in jobs)
            try:
                for results in self.pipeline.run((study for study, _ in jobs), self.size):
                    for result in results:
                        next(futures).set_result(result.record)
            except Exception as error:
                for future in futures:
                    future.set_exception(error)

    def close(self) -> None:
        """Once no caller is left."""
        self._waiting.put(None)
