"""Which NVIDIA GPUs this machine has. Asks the driver itself, so it needs no package, and is instant without one."""

import ctypes
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tksg.errors import TksgError

DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
PCI = Path("/sys/bus/pci/devices")
NVIDIA, DISPLAY_CONTROLLER = "0x10de", "0x03"  # a PCI vendor, and a class
MAJOR, MINOR = 75, 76  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_*
NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE
CUDA_NEEDED, OLDEST_GPU = 13, 75  # CUDA 13 dropped the GPUs before Turing


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: int  # 89 for compute capability 8.9
    memory: int  # MiB
    cuda: tuple[int, int]  # the newest CUDA that its driver runs


@dataclass(frozen=True)
class Gpus:
    usable: tuple[Gpu, ...] = ()  # tksg runs on the first; CUDA_VISIBLE_DEVICES chooses which that is
    problem: str | None = None  # why a GPU that is there cannot be used


@cache
def find_gpus() -> Gpus:
    try:
        driver = ctypes.CDLL(DRIVER)
    except OSError:
        return _unseen("its driver is not installed (or, in a container, the GPU was not passed in)")
    count, version = ctypes.c_int(), ctypes.c_int()
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if status == NO_DEVICE:
        return _unseen("its driver shows no GPU. Check CUDA_VISIBLE_DEVICES and `nvidia-smi`")
    if status or driver.cuDriverGetVersion(ctypes.byref(version)):
        return Gpus(problem=f"its driver did not start (CUDA error {status}). Check `nvidia-smi`, or restart")
    gpus = []
    for ordinal in range(count.value):
        device, major, minor, memory = ctypes.c_int(), ctypes.c_int(), ctypes.c_int(), ctypes.c_size_t()
        name = ctypes.create_string_buffer(256)
        driver.cuDeviceGet(ctypes.byref(device), ordinal)
        driver.cuDeviceGetName(name, len(name), device)
        driver.cuDeviceGetAttribute(ctypes.byref(major), MAJOR, device)
        driver.cuDeviceGetAttribute(ctypes.byref(minor), MINOR, device)
        driver.cuDeviceTotalMem_v2(ctypes.byref(memory), device)
        cuda = version.value // 1000, version.value % 1000 // 10
        gpus.append(Gpu(name.value.decode(errors="replace"), 10 * major.value + minor.value, memory.value >> 20, cuda))
    return Gpus(tuple(gpus))


def gpu_on_bus() -> bool:
    """Linux lists a GPU whether or not it has a driver, and this does not wake it."""
    return any(
        vendor.read_text().strip() == NVIDIA and vendor.with_name("class").read_text().startswith(DISPLAY_CONTROLLER)
        for vendor in PCI.glob("*/vendor")
    )


def _unseen(problem: str) -> Gpus:
    return Gpus(problem=problem if gpu_on_bus() else None)


def require_gpu() -> Gpu:
    """The GPU for a back end that is built on CUDA 13."""
    gpus = find_gpus()
    if gpus.problem:
        raise TksgError(f"This machine has an NVIDIA GPU, but {gpus.problem}.")
    if not gpus.usable:
        raise TksgError("It needs an NVIDIA GPU and its driver, and none was found. Use --backend cpu.")
    gpu = gpus.usable[0]
    if gpu.capability < OLDEST_GPU:
        raise TksgError(f"The {gpu.name} is too old for CUDA {CUDA_NEEDED}. Use --backend cpu.")
    if gpu.cuda[0] < CUDA_NEEDED:
        raise TksgError(
            f"The NVIDIA driver runs CUDA {gpu.cuda[0]}.{gpu.cuda[1]}, and CUDA {CUDA_NEEDED} is needed. "
            "Install driver 580 or later."
        )
    return gpu
