"""Builds null_cuda.c, the stand-in for NVIDIA's libraries. A process finds it through LD_LIBRARY_PATH."""

import re
import subprocess
from importlib.util import find_spec
from pathlib import Path

SOURCE = Path(__file__).with_suffix(".c")
LIBRARIES = "libcudart.so.13", "libcublas.so.13", "libcublasLt.so.13", "libcurand.so.10", "libcudnn.so.9"


def build(folder):
    provider = Path(find_spec("onnxruntime").origin).parent / "capi" / "libonnxruntime_providers_cuda.so"
    symbols = subprocess.run(["nm", "-Du", provider], check=True, capture_output=True, text=True).stdout
    imported = set(re.findall(r"U ((?:__)?cu\w+)", symbols))
    imported |= set(map(bytes.decode, re.findall(rb"\0(cudnn[A-Z]\w+)(?=\0)", provider.read_bytes())))  # found by name
    rest = imported - set(re.findall(r"^\w[\w *]*?(\w+)\(", SOURCE.read_text(), re.MULTILINE))
    (folder / "rest.c").write_text("".join(f"long {name}() {{ return 0; }}\n" for name in rest))
    (folder / "empty.c").write_text("")

    def link(name, *inputs):
        command = ["gcc", "-shared", "-fPIC", "-w", f"-Wl,-soname,{name},-Bsymbolic", "-o", name, *inputs]
        subprocess.run(command, cwd=folder, check=True)

    link("libcuda.so.1", SOURCE, "rest.c")
    for name in LIBRARIES:  # the functions are all in the first, so that they share one state
        link(name, "empty.c", "-Wl,--no-as-needed", "./libcuda.so.1")
    return folder
