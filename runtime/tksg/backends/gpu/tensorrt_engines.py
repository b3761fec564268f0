"""Builds TensorRT engines, with `tensorrt` 11 or `tensorrt-rtx`. The second needs no GPU for it."""

import re
import sys
from collections import deque
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from tksg.backends import Graph, OutOfMemoryError
from tksg.backends.cache import compiled
from tksg.backends.gpu.buckets import NO_ROOM, SIZES
from tksg.backends.gpu.discovery import Gpu
from tksg.backends.gpu.precision import Precision, form_key, require_gate
from tksg.bundle.manifest import Bundle
from tksg.errors import TksgError, needs_extra

if TYPE_CHECKING:
    import onnx

RTX_TARGETS = ("sm75", "sm80", "sm86", "sm89", "sm120", "sm121")
FEW = 2  # an engine has kernels tuned for up to this many rows, and others for more


class Library:
    """One of the two packages. Its calls give False or None when they fail, and log the reason."""

    def __init__(self, rtx: bool) -> None:
        with needs_extra("tensorrt-rtx" if rtx else "tensorrt"):
            trt: Any = import_module("tensorrt_rtx" if rtx else "tensorrt")
        self.trt, self.rtx = trt, rtx
        self.name = f"{'TensorRT-RTX' if rtx else 'TensorRT'} {trt.__version__}"
        self.messages = messages = deque[str](maxlen=1000)

        class Logger(trt.ILogger):  # type: ignore[misc]
            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(trt.ILogger.Severity.WARNING):
                    messages.append(message)

        self.logger = Logger()

    @property
    def out_of_memory(self) -> bool:
        return any(re.search("out.?of.?memory", message, re.IGNORECASE) for message in self.messages)

    def fail(self, action: str) -> NoReturn:
        reasons, full = " ".join(list(self.messages)[-3:]), self.out_of_memory
        self.messages.clear()
        if full:
            raise OutOfMemoryError(NO_ROOM)
        raise TksgError(
            f"{self.name} could not {action}. {reasons} Use another back end, and send us the output of `tksg doctor`."
        )

    def require(self, result: Any, action: str) -> Any:
        return self.fail(action) if result is None or result is False else result


@cache
def load_library(rtx: bool) -> Library:
    """Once, since TensorRT keeps the first logger that it is given for the life of the process."""
    return Library(rtx)


@dataclass(frozen=True)
class Target:
    library: Library
    architecture: str  # sm89
    gpu: str = ""  # `tensorrt` times its kernels on the GPU, so its engines hold for that model only


def named_target(architecture: str) -> Target:
    if architecture not in RTX_TARGETS:
        raise TksgError(
            f"{architecture!r} is not a target of TensorRT-RTX. Choose from {', '.join(RTX_TARGETS)}. "
            "For another GPU, run `tksg compile` on its machine, with the 'tensorrt' extra."
        )
    return Target(load_library(True), architecture)


def gpu_target(gpu: Gpu) -> Target:
    """TensorRT-RTX where it knows the GPU, unless only `tensorrt` is installed."""
    architecture = f"sm{gpu.capability}"
    if architecture in RTX_TARGETS and (find_spec("tensorrt_rtx") or not find_spec("tensorrt")):
        return named_target(architecture)
    return Target(load_library(False), architecture, gpu.name)


def engine_key(bundle: Bundle, graph: Graph, precision: Precision, target: Target) -> tuple[object, ...]:
    made_by = target.library.name, sys.platform, target.architecture, target.gpu
    return *form_key(bundle, graph, precision), *made_by, FEW, SIZES[-1]


def engine_path(
    bundle: Bundle, graph: Graph, precision: Precision, target: Target, folder: Path | None = None
) -> AbstractContextManager[Path]:
    """The cached engine, which is built first if it is missing or damaged."""
    if precision == "int8":
        require_gate(bundle)

    def build(path: Path) -> None:
        from tksg.backends.gpu.graphs import gpu_graph  # a warm start never imports onnx

        path.write_bytes(build_engine(gpu_graph(bundle, graph, precision), graph, target))

    label = f"tensorrt-{target.architecture}-{precision}-{graph}"
    return compiled(label, engine_key(bundle, graph, precision, target), build, folder)


def build_engine(model: "onnx.ModelProto", graph: Graph, target: Target) -> bytes:
    library, trt = target.library, target.library.trt
    library.messages.clear()
    builder = trt.Builder(library.logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, library.logger)
    library.require(parser.parse(model.SerializeToString()), f"read the {graph} graph")

    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)  # it would round the float32 layers' inputs as float16 does
    config.set_flag(trt.BuilderFlag.STRICT_NANS)
    if library.rtx:
        config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # or its runs cannot be captured
        config.num_compute_capabilities = 1
        capability = getattr(trt.ComputeCapability, target.architecture.upper())
        library.require(config.set_compute_capability(capability, 0), f"aim at {target.architecture}")
    inputs = [network.get_input(index) for index in range(network.num_inputs)]
    one_study = 2 if graph == "encode" else 1
    for least_usual_most in ((1, one_study, FEW), (FEW + 1, SIZES[-1], SIZES[-1])):
        profile = builder.create_optimization_profile()
        for tensor in inputs:
            profile.set_shape(tensor.name, *((rows, *tuple(tensor.shape)[1:]) for rows in least_usual_most))
        config.add_optimization_profile(profile)
    engine = library.require(builder.build_serialized_network(network, config), f"build the {graph} graph")

    # TensorRT only warns when it ignores an input, and such an engine would write fluent text all the same.
    dropped = [message for message in library.messages if "unused input" in message.lower()]
    dropped += sorted({value.name for value in model.graph.input} - {tensor.name for tensor in inputs})
    if dropped:
        raise TksgError(f"{library.name} dropped an input of the {graph} graph: {dropped[0]}. Use another back end.")
    return bytes(engine)
