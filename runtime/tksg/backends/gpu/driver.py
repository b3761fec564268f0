"""The GPU's memory, stream and CUDA graphs, through cuda-bindings' driver interface."""

from contextlib import ExitStack
from functools import partial
from typing import Any

from cuda.bindings import driver as cu
from numpy.typing import NDArray

from tksg.backends import OutOfMemoryError
from tksg.backends.gpu.buckets import NO_ROOM, Launch
from tksg.backends.gpu.device import Device
from tksg.errors import TksgError


def checked(result: tuple[Any, ...]) -> Any:
    """Each call gives a status, and then its value if it has one."""
    status = result[0]
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise OutOfMemoryError(NO_ROOM)
    if status != cu.CUresult.CUDA_SUCCESS:
        raise TksgError(f"The GPU gave {status.name}. Use --backend cpu, and send us the output of `tksg doctor`.")
    return result[-1]


class CudaDevice(Device):
    """The first GPU's primary context, which TensorRT and ONNX Runtime use too."""

    def __init__(self) -> None:
        checked(cu.cuInit(0))
        self.context = checked(cu.cuDevicePrimaryCtxRetain(checked(cu.cuDeviceGet(0))))
        self.attach()
        self.stream = checked(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))

    def attach(self) -> None:
        checked(cu.cuCtxSetCurrent(self.context))

    def allocate(self, size: int, owner: ExitStack) -> int:
        address = checked(cu.cuMemAlloc(size))
        owner.callback(cu.cuMemFree, address)
        return int(address)

    def upload(self, address: int, array: NDArray[Any]) -> None:
        # From pageable memory, the call returns only once the driver has taken a copy.
        checked(cu.cuMemcpyHtoDAsync(address, array.ctypes.data, array.nbytes, self.stream))

    def download(self, address: int, array: NDArray[Any]) -> None:
        checked(cu.cuMemcpyDtoHAsync(array.ctypes.data, address, array.nbytes, self.stream))
        self.wait()

    def copy(self, target: int, source: int, size: int) -> None:
        checked(cu.cuMemcpyDtoDAsync(target, source, size, self.stream))

    def zero(self, address: int, size: int) -> None:
        checked(cu.cuMemsetD8Async(address, 0, size, self.stream))

    def wait(self) -> None:
        checked(cu.cuStreamSynchronize(self.stream))

    def capture(self, launch: Launch, owner: ExitStack) -> Launch:
        """Record what `launch` queues, without running it. It must have run before, so that it allocates nothing."""
        checked(cu.cuStreamBeginCapture(self.stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL))
        try:
            launch()
        except BaseException:
            self.abandon_capture()
            raise
        graph = checked(cu.cuStreamEndCapture(self.stream))
        try:
            executable = checked(cu.cuGraphInstantiate(graph, 0))
        finally:
            cu.cuGraphDestroy(graph)
        owner.callback(cu.cuGraphExecDestroy, executable)
        return partial(self._replay, executable)

    def _replay(self, executable: object) -> None:
        checked(cu.cuGraphLaunch(executable, self.stream))

    def abandon_capture(self) -> None:
        """A stream whose capture has failed refuses all work until the capture is ended."""
        if checked(cu.cuStreamIsCapturing(self.stream)) != cu.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_NONE:
            status, graph = cu.cuStreamEndCapture(self.stream)
            if status == cu.CUresult.CUDA_SUCCESS:
                cu.cuGraphDestroy(graph)
