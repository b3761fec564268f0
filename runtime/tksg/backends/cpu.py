"""ONNX Runtime on the CPU. Each core takes whole images or studies, which beats sharing every small operator."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from tksg.backends import NEXT, Backend, Graph, Workspace
from tksg.backends.cache import compiled
from tksg.backends.onnx_runtime import ort
from tksg.bundle import WEIGHTS, Arrays, Bundle

FORM = 1  # raise it when cpu_graphs.py would write other graphs
MAX_LANES = 8  # each holds about 50 MiB of activations


class Session:
    def __init__(self, model: Path | bytes) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        slower = ["SkipLayerNormFusion"]  # its kernel takes seven times as long as the two that it replaces
        self.session = ort.InferenceSession(model, options, ["CPUExecutionProvider"], disabled_optimizers=slower)
        self.inputs = {value.name: value.shape for value in self.session.get_inputs()}
        self.outputs = [value.name for value in self.session.get_outputs()]
        self.targets = [name.removeprefix(NEXT) for name in self.outputs]

    def run(self, buffers: Arrays) -> list[NDArray[Any]]:
        results: list[NDArray[Any]] = self.session.run(self.outputs, {name: buffers[name] for name in self.inputs})
        return results


class CpuWorkspace(Workspace):
    shrinks = True

    def __init__(self, sessions: Mapping[Graph, Session], rows: int) -> None:
        self.sessions, self.rows = sessions, rows
        self.buffers: Arrays = {}

    def put(self, name: str, array: NDArray[Any]) -> None:
        self.buffers[name] = array

    def get(self, name: str) -> NDArray[Any]:
        return self.buffers[name]

    def run(self, graph: Graph, times: int = 1) -> None:
        session = self.sessions[graph]
        for _ in range(times):
            if graph == "step" or self.rows == 1:
                results = session.run(self.buffers)
            else:  # each row alone, since int8 scales follow the input
                rows = ({name: self.buffers[name][row, None] for name in session.inputs} for row in range(self.rows))
                results = list(map(np.concatenate, zip(*map(session.run, rows), strict=True)))
            self.buffers.update(zip(session.targets, results, strict=True))

    def clear_cache(self) -> None:
        for name, shape in self.sessions["step"].inputs.items():
            if name.startswith("cache_"):
                self.buffers[name] = np.zeros((self.rows, shape[1], 0, shape[3]), np.float32)

    def keep(self, rows: NDArray[np.intp]) -> None:
        self.buffers = {name: self.buffers[name][rows] for name in self.sessions["step"].inputs}
        self.rows = len(rows)


class CpuBackend(Backend):
    image_rows, study_rows = 1, 8

    def __init__(self, bundle: Bundle) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.lanes = min(cores, MAX_LANES)
        precision = "int8" if bundle.manifest.precision == "int8" else "float32"
        self.device = f"ONNX Runtime {ort.__version__}, {precision}, {self.lanes} of {cores} cores"
        self.sessions = {graph: self.session(bundle, graph) for graph in get_args(Graph)}

    def session(self, bundle: Bundle, graph: Graph) -> Session:
        def build(path: Path) -> None:
            from tksg.backends.cpu_graphs import write_graph  # a warm start never imports onnx

            write_graph(bundle, graph, path)

        key = (FORM, bundle.manifest.files[WEIGHTS], bundle.manifest.files[f"{graph}.onnx"])
        with compiled(f"cpu-{graph}", key, build) as path:
            return Session(path)

    def workspace(self, rows: int) -> Workspace:
        return CpuWorkspace(self.sessions, rows)
