"""ONNX Runtime on buffers that we hold: the part that its CUDA provider and the stand-in for it share."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from tksg.backends import Graph
from tksg.backends.cache import compiled
from tksg.backends.gpu.device import Buffer, Row
from tksg.backends.gpu.precision import Precision, form_key
from tksg.backends.onnx_runtime import ort
from tksg.bundle.manifest import Bundle


def graph_path(bundle: Bundle, graph: Graph, precision: Precision) -> AbstractContextManager[Path]:
    def build(path: Path) -> None:
        from tksg.backends.gpu.graphs import gpu_graph  # a warm start never imports onnx

        path.write_bytes(gpu_graph(bundle, graph, precision).SerializeToString())

    return compiled(f"gpu-{graph}", form_key(bundle, graph, precision), build)


def tensors(session: ort.InferenceSession) -> dict[str, Row]:
    def row(value: Any) -> Row:
        kind = value.type.removeprefix("tensor(").removesuffix(")")
        return Row(np.dtype("float32" if kind == "float" else kind), tuple(value.shape[1:]))

    return {value.name: row(value) for value in (*session.get_inputs(), *session.get_outputs())}


def bound(session: ort.InferenceSession, buffers: Mapping[str, Buffer], device: str) -> ort.IOBinding:
    binding = session.io_binding()
    for values, bind in ((session.get_inputs(), binding.bind_input), (session.get_outputs(), binding.bind_output)):
        for value in values:
            buffer = buffers[value.name]
            bind(value.name, device, 0, buffer.dtype.type, buffer.shape, buffer.address)
    return binding
