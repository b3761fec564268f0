"""The real TensorRT-RTX builder, cuda-bindings and ONNX Runtime CUDA provider, on a machine with no GPU."""

import os
import shutil
import subprocess
import sys
from typing import get_args

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import null_cuda
from tksg.backends import Graph
from tksg.backends.cpu import CpuBackend
from tksg.backends.gpu.graphs import gpu_graph
from tksg.backends.gpu.stand_in import StandInBackend
from tksg.backends.gpu.tensorrt_engines import build_engine, engine_path, named_target
from tksg.backends.self_test import self_test
from tksg.bundle.manifest import Bundle
from tksg.errors import TksgError

pytest.importorskip("tensorrt_rtx")


@pytest.mark.parametrize("graph", get_args(Graph))
@pytest.mark.parametrize("precision", ["float16", "int8"])
def test_the_starter_builds_for_each_workstation_gpu(graph, precision):
    model = gpu_graph(Bundle.open(), graph, precision)
    onnx.checker.check_model(model)
    assert any(node.op_type == "QuantizeLinear" for node in model.graph.node) == (
        precision == "int8" and graph != "encode"
    )
    weights = sum(np.prod(tensor.dims) for tensor in model.graph.initializer)
    for architecture in ("sm86", "sm89", "sm120"):
        assert len(build_engine(model, graph, named_target(architecture))) > weights / 2


@pytest.mark.parametrize(("precision", "tolerance"), [("float16", 0.01), ("int8", 0.15)])
def test_the_starters_gpu_graphs_give_pytorchs_answers_on_the_cpu_provider(precision, tolerance):
    starter = Bundle.open()
    errors = self_test(starter, StandInBackend(starter, precision))
    assert max(errors.values()) < max(self_test(starter, CpuBackend(starter)).values()) + tolerance


def test_a_dropped_input_fails_the_build():
    x, ignored, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", 4]) for name in ("x", "z", "y"))
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "step", [x, ignored], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    with pytest.raises(TksgError, match="dropped an input"):
        build_engine(model, "step", named_target("sm89"))


def test_int8_engines_need_the_accuracy_gate(tiny_bundle):
    with pytest.raises(TksgError, match="accuracy gate"):
        engine_path(tiny_bundle, "step", "int8", named_target("sm89"))


@pytest.fixture(scope="module")
def on_stand_in_gpu(tmp_path_factory):
    """Runs a script where NVIDIA's libraries are null_cuda.c. Its kernels compute nothing, so no self-test is taken."""
    if sys.platform != "linux" or not shutil.which("gcc"):
        pytest.skip("the stand-in for NVIDIA's libraries needs Linux and gcc")
    folder = null_cuda.build(tmp_path_factory.mktemp("null-cuda"))
    opening = f"""
import ctypes, sys
from pathlib import Path
from tksg.backends import OutOfMemoryError
from tksg.backends.gpu import buckets
from tksg.backends.gpu.cuda import CudaBackend
from tksg.backends.gpu.cuda import ort
from tksg.bundle.manifest import Bundle
from tksg.backends.self_test import answers
GPU = ctypes.CDLL("{folder}/libcuda.so.1", ctypes.RTLD_GLOBAL)
def count(name): return ctypes.c_long.in_dll(GPU, name)
buckets.self_test = lambda *_: None
ort.preload_dlls = lambda: None
bundle = Bundle.open(Path(sys.argv[1]))
backend = CudaBackend(bundle)
"""

    def run(bundle, script):
        command, environment = [sys.executable, "-c", opening + script, bundle.folder], {"LD_LIBRARY_PATH": str(folder)}
        ended = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)
        assert ended.returncode == 0, ended.stderr[-3000:]
        return ended.stdout.split()

    return run


def test_the_cuda_provider_takes_every_node_and_replays_steps_with_no_wait(on_stand_in_gpu):
    launches, waits, host_copies, remarks = on_stand_in_gpu(
        Bundle.open(),
        """
space = backend.workspace(1)
space.launches["encode"] = lambda: None  # it is loaded, but a convolution needs a real cuDNN to plan it
answers(space, bundle.manifest)
count("launches").value = count("waits").value = 0
space.run("step", 8)
print(count("launches").value, count("waits").value, count("captured_host_copies").value, len(backend.remarks))
""",
    )
    assert (launches, waits, host_copies, remarks) == ("8", "0", "0", "0")


def test_cuda_runs_without_capture_if_capture_fails(on_stand_in_gpu, tiny_bundle):
    script = """
count("refuse_capture").value = 900
answers(backend.workspace(1), bundle.manifest)
print(count("launches").value, sum("without a CUDA graph" in remark for remark in backend.remarks))
"""
    assert on_stand_in_gpu(tiny_bundle, script) == ["0", "3"]


def test_a_full_gpu_is_told_apart_and_its_memory_is_given_back(on_stand_in_gpu, tiny_bundle):
    script = """
backend.workspace(1)
count("largest_block").value = 1 << 20
try:
    backend.workspace(64)
except OutOfMemoryError:
    print("full", count("blocks").value)
"""
    assert on_stand_in_gpu(tiny_bundle, script) == ["full", "0"]


def test_the_driver_captures_replays_and_recovers_from_a_failed_capture(on_stand_in_gpu, tiny_bundle):
    script = """
import numpy as np
from contextlib import ExitStack, suppress
from tksg.errors import TksgError
device, owner, found = backend.hardware, ExitStack(), np.empty(1, np.int32)
source, target = device.allocate(4, owner), device.allocate(4, owner)
with suppress(TksgError):
    device.capture(device.wait, owner)
replay = device.capture(lambda: device.copy(target, source, 4), owner)
device.upload(source, np.array([7], np.int32))
replay()
device.download(target, found)
owner.close()
print(found[0], count("blocks").value)
"""
    assert on_stand_in_gpu(tiny_bundle, script) == ["7", "0"]
