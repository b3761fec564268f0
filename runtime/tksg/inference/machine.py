"""This machine, as far as a back end's faults and speed depend on it. It names no host, user or patient."""

import os
import platform
import re
import subprocess
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tksg.backends.gpu.discovery import find_gpus
from tksg.bundle.manifest import Bundle
from tksg.inference.trial import Trial, library_versions


def describe_machine(bundle: Bundle) -> dict[str, str]:
    facts = {"system": platform.platform(), "python": platform.python_version()}
    facts["processor"] = f"{_processor()}, {os.cpu_count()} threads"
    gpus = find_gpus()
    if not gpus.usable:
        facts["GPU"] = f"NVIDIA, but {gpus.problem}" if gpus.problem else "no NVIDIA GPU"
    else:
        facts["driver"] = f"{_driver()}, for CUDA {'.'.join(map(str, gpus.usable[0].cuda))}"
    for number, gpu in enumerate(gpus.usable):
        facts[f"GPU {number}"] = f"{gpu.name}, sm{gpu.capability}, {gpu.memory} MiB"
    return facts | library_versions() | {"bundle": f"{bundle.name} {bundle.hash}, {bundle.manifest.precision}"}


def without_home(text: str) -> str:
    """A library's error may give a path, and the home folder has its user's name."""
    return text.replace(f"{Path.home()}{os.sep}", f"~{os.sep}")


def anonymous(trial: Trial) -> Trial:
    remarks = list(map(without_home, trial.remarks))
    return replace(trial, problem=trial.problem and without_home(trial.problem), remarks=remarks)


def _processor() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()


def _driver() -> str:
    with suppress(OSError, subprocess.SubprocessError):
        command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=30).stdout.partition("\n")[0]
    return "version unknown"
