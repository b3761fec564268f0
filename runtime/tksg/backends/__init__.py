"""What a back end is: it holds named buffers and runs the bundle's graphs on them."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from tksg.errors import TksgError

if TYPE_CHECKING:
    from tksg.bundle.manifest import Bundle

Graph = Literal["encode", "guide", "step"]
NEXT = "next_"  # a graph's output `next_x` becomes the buffer `x`


class OutOfMemoryError(TksgError):
    """The device has no room for this batch. A smaller one may fit."""


class Workspace(ABC):
    """The buffers of one batch. The first axis of every buffer is the batch's rows: images or studies."""

    stride = 1  # search steps between two looks at the `done` flags
    shrinks = False  # whether finished studies can leave the batch, through `keep`
    scores_trees = False  # whether it has `score`. On a GPU, a step is too cheap to be worth avoiding
    alone = False  # set where the other threads have no work, so that a run may take their cores

    @abstractmethod
    def put(self, name: str, array: NDArray[Any]) -> None: ...

    @abstractmethod
    def get(self, name: str) -> NDArray[Any]:
        """The buffer's present content on the host. Later runs do not change the array."""

    @abstractmethod
    def run(self, graph: Graph, times: int = 1) -> None:
        """Run a graph on the buffers named as its inputs, into those named as its outputs."""

    @abstractmethod
    def clear_cache(self) -> None:
        """Forget the decoder's keys and values."""

    def keep(self, rows: NDArray[np.intp]) -> None:
        """Drop all other rows. Called only where `shrinks` is set."""
        raise NotImplementedError

    def score(self, row: int, tree: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        """The outputs of the graph `score` for one study's guidance. No array has an axis of rows."""
        raise NotImplementedError


class Backend(ABC):
    """Registered under the entry-point group `tksg.backends`. One that cannot run raises TksgError with what to do."""

    device: str  # what runs the graphs, in words
    precision: str  # of the linear layers
    remarks: Collection[str] = ()  # what makes it slower than it should be, in sentences
    threads = 1  # how many workspaces may be in use at once, each on its own thread
    batches = 1  # for each thread in one call; with several, the host prepares the next while the device runs one
    image_rows: int  # the most rows in a workspace that runs `encode`
    study_rows: int  # the most rows in one that runs `guide` and `step`

    @abstractmethod
    def __init__(self, bundle: "Bundle") -> None: ...

    @abstractmethod
    def workspace(self, rows: int) -> Workspace:
        """Buffers for the calling thread, valid until it asks again."""
