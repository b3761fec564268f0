"""ONNX Runtime's CUDA provider, on buffers that we hold, with its own CUDA graphs."""

import io
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from itertools import count
from typing import TYPE_CHECKING, get_args

from tksg.backends import Graph, OutOfMemoryError
from tksg.backends.gpu.buckets import NO_ROOM, Bucket, Launch, uncaptured
from tksg.backends.gpu.device import Buffer, DeviceBackend, Program
from tksg.backends.gpu.discovery import require_gpu
from tksg.backends.gpu.sessions import bound, graph_path, tensors
from tksg.backends.onnx_runtime import ort
from tksg.bundle.manifest import Bundle
from tksg.errors import TksgError, needs_extra

if TYPE_CHECKING:
    from tksg.backends.gpu.driver import CudaDevice

PROVIDER = "CUDAExecutionProvider"
INSTALL = "Install tksg with its 'cuda' extra: pip install '.[cuda]' in the source folder."
_NO_MEMORY = ("failed to allocate memory", "out of memory", "alloc_failed")


@contextmanager
def translated(action: str) -> Iterator[None]:
    """ONNX Runtime's exceptions have no common base, and tell their cause only in words."""
    try:
        yield
    except TksgError:
        raise
    except Exception as error:
        if any(words in str(error).lower() for words in _NO_MEMORY):
            raise OutOfMemoryError(NO_ROOM) from error
        if "cuDNN is unavailable" in str(error):
            raise TksgError(f"ONNX Runtime could not load cuDNN 9. {INSTALL}") from error
        raise TksgError(
            f"ONNX Runtime could not {action} on the GPU: {' '.join(str(error).split())} "
            "Use another back end, and send us the output of `tksg doctor`."
        ) from error


class CudaProgram(Program):
    def __init__(self, backend: "CudaBackend", graph: Graph) -> None:
        self.bundle, self.graph, self.device = backend.bundle, graph, backend.hardware
        self.remarks = backend.remarks
        self.numbers = count(1)  # never used twice, or a dropped bucket's CUDA graph would be replayed
        self.open(capture=True)
        self.tensors = tensors(self.session)

    def open(self, capture: bool) -> None:
        options = ort.SessionOptions()
        options.log_severity_level = 4  # its errors reach us as exceptions
        options.intra_op_num_threads = 1
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")  # every node on the GPU, or none
        settings = {
            "user_compute_stream": str(int(self.device.stream)),
            "enable_cuda_graph": str(int(capture)),
            "arena_extend_strategy": "kSameAsRequested",
            "use_tf32": "0",
        }
        with graph_path(self.bundle, self.graph, "float16") as path, translated(f"load the {self.graph} graph"):
            session = ort.InferenceSession(path, options, [(PROVIDER, settings)], enable_fallback=False)
        if session.get_providers()[0] != PROVIDER:
            raise TksgError(f"ONNX Runtime could not load its CUDA libraries. {INSTALL}")
        self.session, self.capturing = session, capture

    def start(self, buffers: Mapping[str, Buffer], finish: Launch, owner: ExitStack) -> Launch:
        options = ort.RunOptions()
        options.add_run_config_entry("gpu_graph_id", str(next(self.numbers)))
        options.add_run_config_entry("disable_synchronize_execution_providers", "1")
        bindings: dict[bool, ort.IOBinding] = {}

        def run() -> None:
            with translated(f"run the {self.graph} graph"):
                if self.capturing not in bindings:
                    bindings[self.capturing] = bound(self.session, buffers, "cuda")
                self.session.run_with_iobinding(bindings[self.capturing], options)

        def launch() -> None:
            """ONNX Runtime captures on each thread's first run. A run can be repeated until `finish` is called."""
            try:
                run()
            except TksgError as error:
                self.device.abandon_capture()
                if isinstance(error, OutOfMemoryError) or not self.capturing:
                    raise
                self.remarks.add(uncaptured(self.graph, error))
                self.open(capture=False)
                run()
            finish()

        launch()
        return launch


class CudaBackend(DeviceBackend):
    hardware: "CudaDevice"

    def __init__(self, bundle: Bundle) -> None:
        super().__init__(bundle)
        gpu = require_gpu()
        if PROVIDER not in ort.get_available_providers():
            raise TksgError("This ONNX Runtime has no CUDA provider. Uninstall onnxruntime, then reinstall tksg.")
        with needs_extra("cuda"):
            from tksg.backends.gpu.driver import CudaDevice
        with redirect_stdout(io.StringIO()) as said:  # it prints what it cannot find, and raises nothing
            ort.preload_dlls()
        if "Failed to load" in said.getvalue():
            raise TksgError(f"A CUDA library is missing. {said.getvalue().splitlines()[0]}. {INSTALL}")
        self.device = f"ONNX Runtime {ort.__version__} on {gpu.name}, {self.precision}"
        self.hardware = CudaDevice()
        self.programs = {}

    def release(self) -> None:
        """A session keeps all the memory that it has ever taken."""
        super().release()
        self.programs = {}

    def bucket(self, size: int) -> Bucket:
        if not self.programs:
            self.programs = {graph: CudaProgram(self, graph) for graph in get_args(Graph)}
        return super().bucket(size)
