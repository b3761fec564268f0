"""Tries one back end in a process of its own, where a crash harms nothing and the GPU's memory comes back whole."""

import statistics
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import TypeAdapter

from tksg.backends import OutOfMemoryError
from tksg.backends.cache import forget, recall, remember
from tksg.backends.gpu.buckets import BucketBackend
from tksg.backends.gpu.discovery import find_gpus
from tksg.backends.registry import load_backend
from tksg.backends.self_test import phantom
from tksg.bundle.manifest import Bundle
from tksg.errors import TksgError
from tksg.inference.stages import Inference, Request

FORMAT = 1
LIBRARIES = (
    *("tksg", "numpy", "onnx", "onnxruntime", "onnxruntime-gpu", "tensorrt", "tensorrt-rtx", "cuda-bindings"),
    *("nvidia-cuda-runtime", "nvidia-cublas", "nvidia-curand", "nvidia-cudnn-cu13", "torch", "triton"),
)
REPEATS = 9
TIME_LIMIT = 1800  # seconds, compilation included


@dataclass(frozen=True)
class Trial:
    name: str
    problem: str | None = None  # why it cannot be used, and what to do
    device: str = ""
    errors: dict[str, float] = field(default_factory=dict)  # of the self-test, by graph
    milliseconds: float = 0  # for a two-view study, from pictures to words: the median
    remarks: list[str] = field(default_factory=list)
    lasting: bool = True  # false where the GPU was only busy, so that the next start tries again


_JSON = TypeAdapter(Trial)


def library_versions() -> dict[str, str]:
    versions = {}
    for name in LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


def trial(bundle: Bundle, name: str) -> Trial:
    """In a new process. The result is kept for `recalled`."""
    with TemporaryDirectory() as scratch:
        result = Path(scratch, "trial.json")
        command = [sys.executable, "-P", "-m", __name__, str(bundle.folder.resolve()), name, str(result)]
        try:
            ended = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=TIME_LIMIT)
        except subprocess.TimeoutExpired:
            found = Trial(name, f"It did not finish within {TIME_LIMIT // 60} minutes.")
        else:
            last_line = ended.stderr.strip().rpartition("\n")[2]
            crash = Trial(name, f"It crashed with status {ended.returncode}. {last_line}".strip())
            found = crash if ended.returncode else _JSON.validate_json(result.read_bytes())
    if found.lasting:
        remember("trial", _key(bundle, name), _JSON.dump_json(found))
    else:
        forget("trial", _key(bundle, name))
    return found


def recalled(bundle: Bundle, name: str) -> Trial | None:
    """The last trial with this bundle, these GPUs, this driver and these libraries."""
    kept = recall("trial", _key(bundle, name))
    return _JSON.validate_json(kept) if kept else None


def _key(bundle: Bundle, name: str) -> object:
    return FORMAT, name, bundle.hash, find_gpus(), library_versions()


def measure(bundle: Bundle, name: str) -> Trial:
    """In this process."""
    try:
        backend, errors = load_backend(bundle, name)
        if isinstance(backend, BucketBackend):
            with suppress(OutOfMemoryError):  # a run will halve its batches
                for size in backend.sizes:
                    backend.workspace(size)
        inference, times = Inference(bundle, backend), []
        picture = phantom(bundle.manifest.preprocessing.picture_side)
        for _ in range(1 + REPEATS):
            start = time.perf_counter()
            inference.answer([Request(inference.encode([picture] * (1 + bundle.manifest.reads_laterals)))])
            times.append(1000 * (time.perf_counter() - start))
    except TksgError as error:
        return Trial(name, str(error), lasting=not isinstance(error, OutOfMemoryError))
    return Trial(name, None, backend.device, errors, statistics.median(times[1:]), sorted(backend.remarks))


if __name__ == "__main__":
    Path(sys.argv[3]).write_bytes(_JSON.dump_json(measure(Bundle.open(Path(sys.argv[1])), sys.argv[2])))
