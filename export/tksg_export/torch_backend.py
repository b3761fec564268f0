"""The PyTorch back end: the very modules that are exported, compiled and replayed as CUDA graphs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tksg.backends import NEXT, Graph, OutOfMemoryError
from tksg.backends.gpu.buckets import CPU_SIZES, NO_ROOM, Bucket, BucketBackend, Launch, uncaptured
from tksg.backends.gpu.device import CACHE
from tksg.backends.gpu.discovery import find_gpus
from tksg.backends.gpu.precision import half_buffer, sensitive
from tksg.bundle.manifest import Bundle
from tksg.errors import TksgError, needs_extra

with needs_extra("torch"):
    import torch
    from torch import Tensor, nn

    from tksg_train.checkpoints import load_model
    from tksg_train.model.stages import Encode, Guide, Step, Tensors

Stage = Callable[[Tensors], Tensors]


class Float32Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return super().forward(x.float())


class WideningLinear(nn.Linear):
    """Its output starts a residual stream, which stays in float32."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).float()


def mix_precision(model: nn.Module) -> None:
    """The split of the GPU's ONNX graphs. Autocast alone would convert every weight again at every step."""
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Linear) and sensitive(name):
            layer.__class__ = Float32Linear
        elif isinstance(layer, nn.Linear):
            layer.half()
            if name.endswith("reduction"):
                layer.__class__ = WideningLinear


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error) or "ALLOC_FAILED" in str(error):
            raise OutOfMemoryError(NO_ROOM) from error
        raise TksgError(
            f"PyTorch failed: {_first_line(error)} Use another back end, and send us the output of `tksg doctor`."
        ) from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


class TorchBucket(Bucket):
    def __init__(self, backend: "TorchBackend", size: int) -> None:
        self.backend, self.buffers = backend, dict[str, Tensor]()
        with translated():
            for name, cache in backend.step.empty_cache(size).items():
                self._make(name, cache)

    def _make(self, name: str, like: Tensor) -> Tensor:
        if name not in self.buffers:
            dtype = torch.float16 if self.backend.half and half_buffer(name) else like.dtype
            self.buffers[name] = torch.zeros(like.shape, dtype=dtype, device=self.backend.where)
        return self.buffers[name]

    @translated()
    def write(self, name: str, array: NDArray[Any]) -> None:
        values = torch.from_numpy(np.require(array, requirements=("C", "W")))
        self._make(name, values).copy_(values, non_blocking=True)  # pageable memory is copied before this returns

    @translated()
    def read(self, name: str) -> NDArray[Any]:
        return self.buffers[name].to("cpu", copy=True).numpy()

    @translated()
    def start(self, graph: Graph) -> Launch:
        backend = self.backend
        inputs = dict(self.buffers)

        @torch.no_grad()
        def launch() -> None:
            with torch.autocast(backend.where.type, torch.float16, enabled=backend.half, cache_enabled=False):
                outputs = backend.run(graph, inputs)
            for name, value in outputs.items():
                self._make(name, value).copy_(value)

        if backend.where.type != "cuda":
            launch()
            return translated()(launch)
        # A capture needs a stream of its own, on which the libraries have already made their workspaces.
        backend.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(backend.stream):
            launch()
        torch.cuda.synchronize()
        captured = torch.cuda.CUDAGraph()
        try:
            with (
                torch.cuda.stream(backend.stream),  # restores the stream, which a failed capture does not
                torch.cuda.graph(captured, stream=backend.stream, capture_error_mode="thread_local"),
            ):
                launch()
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            backend.remarks.add(uncaptured(graph, _first_line(error)))
            return translated()(launch)
        return translated()(captured.replay)

    @translated()
    def clear_cache(self) -> None:
        for name, buffer in self.buffers.items():
            if name.startswith(CACHE):
                buffer.zero_()

    def close(self) -> None:
        self.buffers.clear()


class TorchBackend(BucketBackend):
    """On the GPU if the machine has one, in float16 and compiled. Otherwise on the CPU, in float32, and it says so."""

    def __init__(self, bundle: Bundle, half: bool | None = None, compiled: bool | None = None) -> None:
        super().__init__(bundle)
        gpus, on_gpu = find_gpus(), torch.cuda.is_available()
        if gpus.problem:
            raise TksgError(f"This machine has an NVIDIA GPU, but {gpus.problem}.")
        if gpus.usable and not on_gpu:
            raise TksgError(
                f"PyTorch {torch.__version__} cannot use the {gpus.usable[0].name}. Install a build of PyTorch for "
                f"CUDA {gpus.usable[0].cuda[0]}, or use --backend cpu."
            )
        self.where = torch.device("cuda" if on_gpu else "cpu")
        self.half = on_gpu if half is None else half
        model = load_model(bundle).requires_grad_(False)
        if self.half:
            mix_precision(model)
        with translated():
            model.to(self.where)
            if on_gpu:
                self.stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
            else:
                self.sizes, self.batches = CPU_SIZES, 1
                self.image_rows = self.study_rows = CPU_SIZES[-1]
        self.step = step = Step(model, bundle.manifest.search, fixed=True)

        def advance(state: Tensors) -> Tensors:
            """In place, where the compiler can fuse the copies. The step itself has written the cache."""
            for name, value in step(state).items():
                if not name.startswith(NEXT + CACHE):
                    state[name.removeprefix(NEXT)].copy_(value)
            return {}

        self.stages: dict[Graph, Stage] = {"encode": Encode(model), "guide": Guide(model), "step": advance}
        compiled = on_gpu if compiled is None else compiled
        self.compiled = {graph: torch.compile(stage) for graph, stage in self.stages.items()} if compiled else {}
        where = torch.cuda.get_device_name() if on_gpu else "the CPU, for want of an NVIDIA GPU"
        self.precision = "float16" if self.half else "float32"
        self.device = f"PyTorch {torch.__version__} on {where}, {self.precision}"

    def run(self, graph: Graph, inputs: Tensors) -> Tensors:
        if graph in self.compiled:
            try:
                return self.compiled[graph](inputs)
            except torch._dynamo.exc.TorchDynamoException as error:  # it needs Triton and a C compiler
                if "out of memory" in str(error):
                    raise
                self.remarks.add(f"torch.compile failed, so the graphs run uncompiled. {_first_line(error)}")
                self.compiled.clear()
        return self.stages[graph](inputs)

    def bucket(self, size: int) -> Bucket:
        return TorchBucket(self, size)

    def release(self) -> None:
        super().release()
        torch.cuda.empty_cache()
