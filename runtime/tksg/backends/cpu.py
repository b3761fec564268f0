"""ONNX Runtime on the CPU. Each core takes whole images or studies, which beats sharing every small operator."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from tksg.arrays import Arrays
from tksg.backends import NEXT, Backend, Graph, Workspace
from tksg.backends.cache import compiled
from tksg.backends.onnx_runtime import ort
from tksg.bundle.manifest import WEIGHTS, Bundle
from tksg.workers import usable_cores

FORM = 3  # raise it when cpu_graphs.py would write other graphs
MAX_THREADS = 8  # each holds about 50 MiB of activations
MAX_LONE_THREADS = 4  # for one image; the operators are too small for more
LONE_RUNS = 3  # before a graph is loaded again for several threads. A folder starts and ends with one, and needs none


class Session:
    def __init__(self, model: Path | bytes, threads: int = 1) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.force_spinning_stop", "1")  # a run's threads sleep when it ends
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
    shrinks = scores_trees = True

    def __init__(self, backend: "CpuBackend", rows: int) -> None:
        self.backend, self.sessions, self.rows = backend, backend.sessions, rows
        self.buffers: Arrays = {}

    def put(self, name: str, array: NDArray[Any]) -> None:
        self.buffers[name] = array

    def get(self, name: str) -> NDArray[Any]:
        return self.buffers[name]

    def run(self, graph: Graph, times: int = 1) -> None:
        session = self.backend.lone_session(graph) if self.alone and graph != "step" else self.sessions[graph]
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
        if len(rows) < self.rows:
            self.buffers = {n: buffer[rows] for n, buffer in self.buffers.items() if n in self.sessions["step"].inputs}
            self.rows = len(rows)

    def score(self, row: int, tree: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        session = self.sessions["score"]
        inputs = {name: (tree[name] if name in tree else self.buffers[name][row])[None] for name in session.inputs}
        return [result[0] for result in session.run(inputs)]


class CpuBackend(Backend):
    image_rows, study_rows = 1, 8
    precision = "int8"  # where the bundle has it

    def __init__(self, bundle: Bundle) -> None:
        self.threads = min(usable_cores(), MAX_THREADS)
        if bundle.manifest.precision != "int8":
            self.precision = "float32"
        self.device = f"ONNX Runtime {ort.__version__}, {self.precision}, {self.threads} of {usable_cores()} cores"
        self.sessions = {graph: self.session(bundle, graph) for graph in (*get_args(Graph), "score")}
        self.bundle, self._lone_runs, self._wide = bundle, Counter[str](), dict[str, Session]()

    def lone_session(self, graph: str) -> Session:
        """For a caller that brings one study at a time. Its results are the same to the bit."""
        self._lone_runs[graph] += 1
        if self._lone_runs[graph] == LONE_RUNS and self.threads > 1:
            self._wide[graph] = self.session(self.bundle, graph, min(self.threads, MAX_LONE_THREADS))
        return self._wide.get(graph) or self.sessions[graph]

    def session(self, bundle: Bundle, graph: str, threads: int = 1) -> Session:
        def build(path: Path) -> None:
            from tksg.backends.cpu_graphs import write_graph  # a warm start never imports onnx

            write_graph(bundle, graph, path, self.precision == "int8")

        key = (FORM, self.precision, bundle.manifest.files[WEIGHTS], bundle.manifest.files[f"{graph}.onnx"])
        with compiled(f"cpu-{graph}", key, build) as path:
            return Session(path, threads)

    def workspace(self, rows: int) -> Workspace:
        return CpuWorkspace(self, rows)


class CpuFloatBackend(CpuBackend):
    """An int8 bundle's weights, with nothing rounded on the way."""

    precision = "float32"
