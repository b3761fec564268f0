"""What the GPU back ends share: buffers of a few fixed sizes, since a CUDA graph replays fixed shapes and addresses."""

import gc
from abc import abstractmethod
from collections.abc import Callable
from contextlib import ExitStack, suppress
from copy import copy
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tksg.backends import Backend, Graph, OutOfMemoryError, Workspace
from tksg.backends.self_test import other, self_test
from tksg.bundle.manifest import Bundle
from tksg.errors import TksgError

SIZES = (1, 2, 8, 32, 64)  # each costs a compilation and a self-test when it is first used
CPU_SIZES = (1, 2, 4)  # without a GPU, a spare row costs as much as a real one
NO_ROOM = "The GPU has run out of memory. Close the programs that use it, or use --backend cpu."

Launch = Callable[[], object]  # queues work on the device, and does not wait for it


class Bucket(Protocol):
    """Every buffer, with one number of rows."""

    def write(self, name: str, array: NDArray[Any]) -> None: ...

    def read(self, name: str) -> NDArray[Any]: ...

    def start(self, graph: Graph) -> Launch:
        """Run the graph once, and give the quickest way to run it again."""

    def clear_cache(self) -> None:
        """A hidden key still counts as zero times its value, so a NaN left by an earlier study would spread."""

    def close(self) -> None: ...


class PaddedWorkspace(Workspace):
    """Spare rows repeat the last real one, so that they hold nothing stale and give no kernel a strange value."""

    stride = 8  # a look costs a wait for the GPU, and 3.5 spare steps are run on average

    def __init__(self, bucket: Bucket, size: int) -> None:
        self.bucket, self.size = bucket, size
        self.shown = slice(size)  # the rows that `get` gives
        self.on_trial = True  # until it has passed the self-test
        self.launches: dict[Graph, Launch] = {}

    def put(self, name: str, array: NDArray[Any]) -> None:
        spare = self.size - len(array)
        if self.on_trial and name in ("pixels", "views"):  # so that no row can pass with another's answer
            array = np.concatenate([other(array).repeat(spare, 0), array])
        elif spare:
            array = np.concatenate([array, array[-1:].repeat(spare, 0)])
        self.bucket.write(name, array)

    def get(self, name: str) -> NDArray[Any]:
        return self.bucket.read(name)[self.shown]

    def run(self, graph: Graph, times: int = 1) -> None:
        for _ in range(times):
            if graph in self.launches:
                self.launches[graph]()
            else:
                self.launches[graph] = self.bucket.start(graph)

    def clear_cache(self) -> None:
        self.bucket.clear_cache()


class BucketBackend(Backend):
    image_rows = study_rows = SIZES[-1]
    batches = 4
    precision = "float16"
    sizes: tuple[int, ...] = SIZES

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self.spaces: dict[int, PaddedWorkspace] = {}
        self.remarks: set[str] = set()

    @abstractmethod
    def bucket(self, size: int) -> Bucket: ...

    def workspace(self, rows: int) -> Workspace:
        size = next(size for size in self.sizes if size >= rows)
        if size not in self.spaces and not self._open(size):
            gc.collect()  # the failed run's tensors
            self.release()
            raise OutOfMemoryError(NO_ROOM)
        self.spaces[size].shown = slice(rows)
        return self.spaces[size]

    def release(self) -> None:
        """Give back the memory of every size."""
        close_all(self.spaces)

    def _open(self, size: int) -> bool:
        """False if there is no room. Kernels differ from size to size, and some have been known to give zeros, so each
        size takes the self-test in its last row, twice: while it is compiled and captured, and as it is replayed."""
        with suppress(OutOfMemoryError), ExitStack() as undo:
            space = PaddedWorkspace(self.bucket(size), size)
            undo.callback(space.bucket.close)
            space.shown = slice(-1, None)
            tested = copy(self)
            tested.workspace = lambda rows: space  # type: ignore[method-assign]
            try:
                for _ in range(2):
                    self_test(self.bundle, tested)
            except TksgError as error:
                raise type(error)(f"With a batch of {size} on {self.device}: {error}") from error
            undo.pop_all()
            space.on_trial = False
            self.spaces[size] = space
        return size in self.spaces


def close_all(spaces: dict[int, PaddedWorkspace]) -> None:
    while spaces:
        spaces.popitem()[1].bucket.close()


def uncaptured(graph: Graph, reason: object) -> str:
    return f"The {graph} graph runs without a CUDA graph, which is slower. {reason}"
