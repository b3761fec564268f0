"""A stand-in for a GPU: the GPU's graphs, buffers and loop, in host memory and on ONNX Runtime's CPU provider.

It shows what those graphs compute, which is what the accuracy gate needs. It says nothing of a GPU's kernels or speed.
"""

import ctypes
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from tksg.backends import Graph
from tksg.backends.gpu.buckets import CPU_SIZES, Launch
from tksg.backends.gpu.device import ALIGNMENT, Buffer, Device, DeviceBackend, Program
from tksg.backends.gpu.precision import Precision
from tksg.backends.gpu.sessions import bound, graph_path, tensors
from tksg.backends.onnx_runtime import ort
from tksg.bundle.manifest import Bundle


class HostMemory(Device):
    def attach(self) -> None:
        pass

    def allocate(self, size: int, owner: ExitStack) -> int:
        block = np.full(size + ALIGNMENT, 0xFF, np.uint8)  # NaN, since a GPU's fresh memory is not zero either
        owner.callback(len, block)  # keeps it alive
        return int(block.ctypes.data + -block.ctypes.data % ALIGNMENT)

    def upload(self, address: int, array: NDArray[Any]) -> None:
        self.copy(address, array.ctypes.data, array.nbytes)

    def download(self, address: int, array: NDArray[Any]) -> None:
        self.copy(array.ctypes.data, address, array.nbytes)

    def copy(self, target: int, source: int, size: int) -> None:
        ctypes.memmove(target, source, size)

    def zero(self, address: int, size: int) -> None:
        ctypes.memset(address, 0, size)

    def wait(self) -> None:
        pass


class HostProgram(Program):
    def __init__(self, bundle: Bundle, graph: Graph, precision: Precision) -> None:
        options = ort.SessionOptions()
        options.log_severity_level = 3
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_session_config_entry("session.x64quantprecision", "1")  # AVX2's int8 product would saturate
        with graph_path(bundle, graph, precision) as path:
            self.session = ort.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.tensors = tensors(self.session)

    def start(self, buffers: Mapping[str, Buffer], finish: Launch, owner: ExitStack) -> Launch:
        binding = bound(self.session, buffers, "cpu")

        def launch() -> None:
            self.session.run_with_iobinding(binding)
            finish()

        launch()
        return launch


class StandInBackend(DeviceBackend):
    sizes = CPU_SIZES
    image_rows = study_rows = sizes[-1]

    def __init__(self, bundle: Bundle, precision: Precision = "float16") -> None:
        super().__init__(bundle)
        self.precision = precision
        self.device = f"a stand-in for a GPU: ONNX Runtime {ort.__version__} on the CPU, {precision}"
        self.hardware = HostMemory()
        self.programs = {graph: HostProgram(bundle, graph, precision) for graph in get_args(Graph)}
