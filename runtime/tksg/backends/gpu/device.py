"""A bucket in a device's raw memory, for the libraries that take addresses: TensorRT and ONNX Runtime."""

import math
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tksg.backends import NEXT, Graph, Workspace
from tksg.backends.gpu.buckets import Bucket, BucketBackend, Launch, close_all
from tksg.bundle.manifest import Bundle
from tksg.errors import TksgError

ALIGNMENT = 256  # bytes; TensorRT requires it of every address
CACHE = "cache_"


class Device(Protocol):
    """Memory, and one stream that does its work in order."""

    def attach(self) -> None:
        """Make it the calling thread's device."""

    def allocate(self, size: int, owner: ExitStack) -> int: ...

    def upload(self, address: int, array: NDArray[Any]) -> None:
        """The array may change as soon as this returns."""

    def download(self, address: int, array: NDArray[Any]) -> None:
        """Waits for the stream."""

    def copy(self, target: int, source: int, size: int) -> None: ...

    def zero(self, address: int, size: int) -> None: ...

    def wait(self) -> None: ...


@dataclass(frozen=True)
class Row:
    """One row of a buffer."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Buffer:
    address: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


class Program(Protocol):
    """A graph, as a library has loaded it."""

    tensors: Mapping[str, Row]  # its inputs and outputs

    def start(self, buffers: Mapping[str, Buffer], finish: Launch, owner: ExitStack) -> Launch:
        """Run on these buffers once and then call `finish`. Gives the quickest way to do both again."""


class DeviceBucket(Bucket):
    """One allocation, in four blocks: the cache, the search's state, the next state, and the rest.

    The cache is written in place: `next_cache_x` has the address of `cache_x`. The rest of the state cannot be, since
    a step reads one beam's words while it writes another's. It goes to a block of its own, and one copy brings it back.
    """

    def __init__(self, device: Device, programs: Mapping[Graph, Program], size: int) -> None:
        self.device, self.programs, self.owner = device, programs, ExitStack()
        rows = {name: row for program in programs.values() for name, row in program.tensors.items()}
        cache = [name for name in rows if name.startswith(CACHE)]
        state = [name for name in rows if NEXT + name in rows and name not in cache]
        rest = [name for name in rows if name.removeprefix(NEXT) not in cache + state]
        offsets, ends = {}, [0]
        for block in (cache, state, [NEXT + name for name in state], rest):
            ends.append(ends[-1])
            for name in block:
                offsets[name] = ends[-1]
                ends[-1] += -(-size * math.prod(rows[name].shape) * rows[name].dtype.itemsize // ALIGNMENT) * ALIGNMENT
        offsets |= {NEXT + name: offsets[name] for name in cache}
        base = device.allocate(ends[4], self.owner)
        self.buffers = {name: Buffer(base + offsets[name], row.dtype, (size, *row.shape)) for name, row in rows.items()}
        self._clear = partial(device.zero, base, ends[1])
        self._advance = partial(device.copy, base + ends[1], base + ends[2], ends[2] - ends[1])

    def write(self, name: str, array: NDArray[Any]) -> None:
        buffer = self.buffers[name]
        if array.shape != buffer.shape:  # it would overwrite its neighbours
            raise ValueError(f"{name} has the shape {array.shape}, and its buffer {buffer.shape}.")
        self.device.upload(buffer.address, np.ascontiguousarray(array, buffer.dtype))

    def read(self, name: str) -> NDArray[Any]:
        buffer = self.buffers[name]
        self.device.download(buffer.address, array := np.empty(buffer.shape, buffer.dtype))
        return array

    def start(self, graph: Graph) -> Launch:
        program = self.programs[graph]
        finish: Callable[[], None] = self._advance if graph == "step" else lambda: None
        return program.start({name: self.buffers[name] for name in program.tensors}, finish, self.owner)

    def clear_cache(self) -> None:
        self._clear()

    def close(self) -> None:
        with suppress(TksgError):  # a GPU that has failed answers every call with that failure
            self.device.attach()
            self.device.wait()
        self.owner.close()


class DeviceBackend(BucketBackend):
    hardware: Device
    programs: Mapping[Graph, Program]

    def __init__(self, bundle: Bundle) -> None:
        super().__init__(bundle)
        weakref.finalize(self, close_all, self.spaces)  # at exit too, while the libraries are still loaded

    def bucket(self, size: int) -> Bucket:
        return DeviceBucket(self.hardware, self.programs, size)

    def workspace(self, rows: int) -> Workspace:
        self.hardware.attach()
        return super().workspace(rows)
