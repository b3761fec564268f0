"""TensorRT on an NVIDIA GPU, with each run replayed as a CUDA graph."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from tksg.backends import Graph
from tksg.backends.cache import recall, remember
from tksg.backends.gpu.buckets import Launch, uncaptured
from tksg.backends.gpu.device import Buffer, DeviceBackend, Program, Row
from tksg.backends.gpu.discovery import Gpu, require_gpu
from tksg.backends.gpu.precision import Precision, require_gate
from tksg.backends.gpu.tensorrt_engines import FEW, engine_key, engine_path, gpu_target
from tksg.bundle.manifest import Bundle
from tksg.errors import TksgError, needs_extra

if TYPE_CHECKING:
    from tksg.backends.gpu.driver import CudaDevice


class TensorRtProgram(Program):
    def __init__(self, backend: "TensorRtBackend", graph: Graph) -> None:
        self.graph, self.library, self.device = graph, backend.target.library, backend.hardware
        self.remarks = backend.remarks
        recipe = backend.bundle, graph, backend.precision, backend.target
        trt = self.library.trt
        self.runtime = trt.Runtime(self.library.logger)
        for last_try in (False, True):
            with engine_path(*recipe) as path:
                self.engine = self.runtime.deserialize_cuda_engine(path.read_bytes())
                if self.engine is not None:
                    break
                if last_try or self.library.out_of_memory:
                    self.library.fail(f"load the engine {path}")
                path.unlink()  # whole, but stale in a way that its key does not show

        engine = self.engine
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        self.inputs = [name for name in names if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT]
        self.tensors = {
            name: Row(np.dtype(trt.nptype(engine.get_tensor_dtype(name))), tuple(engine.get_tensor_shape(name))[1:])
            for name in names
        }
        # Each context gets working memory for its own rows only, rather than for the engine's largest batch.
        self.config = engine.create_runtime_config()
        self.config.set_execution_context_allocation_strategy(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
        if self.library.rtx:
            # It compiles its kernels on the GPU. By default it would swap them later, which a replay never sees.
            eager = trt.DynamicShapesKernelSpecializationStrategy.EAGER
            self.config.dynamic_shapes_kernel_specialization_strategy = eager
            self.kernels_key = engine_key(*recipe), backend.gpu
            self.kernels, self.kept = self.config.create_runtime_cache(), recall("kernels", self.kernels_key)
            if self.kept:
                self.kernels.deserialize(self.kept)  # if it refuses them, they are compiled again
            self.library.require(self.config.set_runtime_cache(self.kernels), "cache its kernels")

    def start(self, buffers: Mapping[str, Buffer], finish: Launch, owner: ExitStack) -> Launch:
        context, stream = self._context(buffers, owner), int(self.device.stream)

        def launch() -> None:
            self.library.require(context.execute_async_v3(stream), f"run the {self.graph} graph")
            finish()

        launch()
        self.device.wait()
        if self.library.rtx:
            if len(kernels := bytes(self.kernels.serialize())) != len(self.kept or b""):
                remember("kernels", self.kernels_key, kernels)
                self.kept = kernels
            if not context.is_stream_capturable(stream):
                self.remarks.add(uncaptured(self.graph, f"{self.library.name} cannot capture it."))
                return launch
        try:
            return self.device.capture(launch, owner)
        except TksgError as error:
            self.remarks.add(uncaptured(self.graph, error))
            return launch

    def _context(self, buffers: Mapping[str, Buffer], owner: ExitStack) -> Any:
        """A new one for each size, since a captured graph breaks if its context's shapes change."""
        require, action = self.library.require, f"set up the {self.graph} graph"
        context = require(self.engine.create_execution_context(self.config), action)
        owner.callback(id, context)  # keeps it alive for as long as its CUDA graph
        rows = buffers[self.inputs[0]].shape[0]
        require(context.set_optimization_profile_async(int(rows > FEW), int(self.device.stream)), action)
        for name in self.inputs:
            require(context.set_input_shape(name, buffers[name].shape), action)
        for name, buffer in buffers.items():
            require(context.set_tensor_address(name, buffer.address), action)
        size = context.update_device_memory_size_for_shapes()
        context.set_device_memory(self.device.allocate(max(size, 1), owner), size)
        return context


class TensorRtBackend(DeviceBackend):
    precision: Precision = "float16"
    hardware: "CudaDevice"

    def __init__(self, bundle: Bundle) -> None:
        super().__init__(bundle)
        if self.precision == "int8":
            require_gate(bundle)
        self.gpu: Gpu = require_gpu()
        self.target = gpu_target(self.gpu)
        with needs_extra("tensorrt-rtx" if self.target.library.rtx else "tensorrt"):
            from tksg.backends.gpu.driver import CudaDevice
        self.device = f"{self.target.library.name} on {self.gpu.name}, {self.precision}"
        self.hardware = CudaDevice()
        self.programs = {graph: TensorRtProgram(self, graph) for graph in get_args(Graph)}


class TensorRtInt8Backend(TensorRtBackend):
    precision = "int8"
