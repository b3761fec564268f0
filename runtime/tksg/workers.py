"""Reader processes, so that a decoder that crashes or hangs costs one call.

They are plain subprocesses: `multiprocessing` would run the user's main script again in each of them.
"""

import faulthandler
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from typing import Any, TypeVar

from tksg.errors import TksgError

Advance = Callable[[int, int], None]  # is told how much of a job is done, and of how much

T = TypeVar("T")

READERS = "tksg.outputs.previews"  # what the pipeline calls in them
TIMEOUT = 60.0  # seconds for one call
MAX_WORKERS = 3  # each holds up to 150 MiB on a large film, and a run stays under 1 GiB
ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    "OPENCV_FOR_THREADS_NUM": "1",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),  # glibc reuses a film's buffers, and no page is faulted in twice
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}


class WorkerLostError(Exception):
    """The process crashed or hung during the call."""


class Workers:
    """A pool that replaces a process when it is lost. Processes end with the pool, or with this process.

    Each imports the module `preload` as it starts, so that the time for that does not count against its first call.
    """

    def __init__(self, count: int | None = None, timeout: float = TIMEOUT, preload: str = READERS) -> None:
        self.count = count or min(usable_cores(), MAX_WORKERS)
        workers = [_Worker(timeout, preload) for _ in range(self.count)]
        self._idle = queue.LifoQueue[_Worker]()  # the last one used has its decoders loaded
        for worker in workers:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(self.count, "tksg-reader")
        self._close = weakref.finalize(self, _close, workers, self._threads)

    def submit(self, function: Callable[..., T], *arguments: object) -> Future[T]:
        if not self._close.alive:
            raise TksgError("This reporter is closed. Make a new one.")
        return self._threads.submit(self._call, function, arguments)

    def close(self) -> None:
        self._close()

    def _call(self, function: Callable[..., Any], arguments: Sequence[object]) -> Any:
        worker = self._idle.get()
        try:
            return worker.call(function, arguments)
        finally:
            self._idle.put(worker)


class _Worker:
    def __init__(self, timeout: float, preload: str) -> None:
        self.timeout, self.preload = timeout, preload
        self.closed = False
        self._start()

    def _start(self) -> None:
        self.ready = False
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from tksg.workers import serve; serve({self.timeout}, {self.preload!r})"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # a parser's warnings quote the tags
            env=os.environ | ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )

    def call(self, function: Callable[..., Any], arguments: Sequence[object]) -> Any:
        if self.process.poll() is not None and not self.closed:
            self.stop()
            self._start()
        process, hung = self.process, threading.Event()
        assert process.stdin
        assert process.stdout

        def give_up() -> None:
            hung.set()
            process.kill()

        watchdog = threading.Timer(self.timeout, give_up)
        watchdog.daemon = True
        try:
            self.ready = self.ready or pickle.load(process.stdout)
            watchdog.start()
            pickle.dump((function, arguments), process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
            result = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            self.stop()
            if not self.ready:
                raise TksgError(
                    f"A reader process did not start. To see why, run: {sys.executable} -c 'import {self.preload}'"
                ) from error
            raise WorkerLostError(f"gave no answer in {self.timeout:g} s" if hung.is_set() else "crashed") from error
        finally:
            watchdog.cancel()
        if isinstance(result, Exception):
            raise result
        return result

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        for pipe in filter(None, (self.process.stdin, self.process.stdout)):
            with suppress(OSError):
                pipe.close()


def without_blas_threads() -> None:
    """For a process that only drafts, before it imports numpy. The threads would spin while the readers start."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _close(workers: list[_Worker], threads: ThreadPoolExecutor) -> None:
    threads.shutdown(wait=False, cancel_futures=True)
    for worker in workers:
        worker.closed = True
        worker.stop()


def serve(timeout: float, preload: str) -> None:
    """The reader process: answer calls until the pipe closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a decoder prints must not reach the pipe
    import_module(preload)

    answer: object = True  # ready
    while True:
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()
        function, arguments = pickle.load(sys.stdin.buffer)
        faulthandler.dump_traceback_later(2 * timeout, exit=True)  # ends a hung process whose parent was killed
        try:
            answer = function(*arguments)
        except Exception as error:
            answer = error
        faulthandler.cancel_dump_traceback_later()
