"""The time and memory of a command and of the processes that it starts."""

import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tksg.outputs.layout import REPORTS

POLL, MEMORY_POLL = 0.01, 0.1  # seconds


@dataclass(frozen=True)
class Watched:
    status: int
    first_seconds: float  # until the first line of reports.jsonl
    seconds: float
    peak_bytes: int  # resident memory, summed over the process tree: a shared library counts in each process


def watch(command: Sequence[str], out: Path) -> Watched:
    """`out` is the output folder that the command writes."""
    journal, first, peak = out / REPORTS, None, 0
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        sampled = 0.0
        while process.poll() is None:
            now = time.perf_counter() - start
            if first is None and journal.exists() and journal.stat().st_size:
                first = now
            if now - sampled > MEMORY_POLL:
                peak, sampled = max(peak, _resident(process.pid)), now
            time.sleep(POLL)
    seconds = time.perf_counter() - start
    return Watched(process.returncode, first or seconds, seconds, peak)


def _resident(pid: int) -> int:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        return sum(member.memory_info().rss for member in (process, *process.children(recursive=True)))
    return 0
