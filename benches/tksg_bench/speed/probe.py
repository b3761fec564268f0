"""One row of `tksg bench`, in a process of its own, so that its start and its memory are its own too."""

import pickle
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from tksg.errors import TksgError
from tksg.workers import Workers, without_blas_threads

if TYPE_CHECKING:
    from tksg.inputs.grouping import Study

JOB, FINDINGS, OUT = "job", "findings", "out"  # in the probe's folder
COMMAND = (sys.executable, "-P", "-c", f"from {__name__} import main; main()")  # followed by that folder


@dataclass(frozen=True)
class Job:
    model: Path
    backend: str
    batch_size: int | None  # None for the back end's own
    studies: "Sequence[Study]"  # with one alone, the back end is only compiled and tried
    drawn: bool


@dataclass(frozen=True)
class Probed:
    problem: str | None = None
    device: str = ""
    precision: str = ""
    batch_size: int = 0
    calls: list[float] = field(default_factory=list)  # seconds
    stages: dict[str, float] = field(default_factory=dict)  # seconds for a study
    studies_a_second: float = 0
    reported: int = 0


def probe(folder: Path) -> Probed:
    without_blas_threads()
    workers = Workers()  # they start up meanwhile, as in `tksg report`
    from tksg.bundle.manifest import Bundle
    from tksg.outputs.folder import open_folder
    from tksg.outputs.layout import DEFAULT_FORMATS
    from tksg.pipeline import Pipeline
    from tksg.records import Model
    from tksg_bench.speed.stopwatch import TimedDrafter

    job: Job = pickle.loads((folder / JOB).read_bytes())
    bundle, studies = Bundle.open(job.model), job.studies
    drafter = TimedDrafter(bundle, job.backend, job.batch_size, job.drawn)
    backend, size = drafter.inference.backend, min(drafter.batch_size, len(studies))
    pipeline = Pipeline(drafter, Model(bundle.name, bundle.hash), bundle.manifest.preprocessing, workers, previews=True)

    def call(start: int) -> float:
        begun = time.perf_counter()
        list(pipeline.run(studies[start : start + size], size))
        return time.perf_counter() - begun

    with open_folder(folder / OUT, DEFAULT_FORMATS) as out:
        out.add(*pipeline.run(studies[:1]))
        found = Probed(None, backend.device, backend.precision, size)
        if len(studies) == 1:
            return found
        drafter.stages(call(0))  # a GPU compiles each size of batch when it is first used
        calls = [call(start) for start in range(0, len(studies) - size + 1, size)]
        stages = {name: seconds / (size * len(calls)) for name, seconds in drafter.stages(sum(calls)).items()}
    with open_folder(folder / "all", DEFAULT_FORMATS) as out:
        begun = time.perf_counter()
        for results in pipeline.run(studies, size):
            out.add(results)
        out.commit()
        out.write_summaries([])
        rate = len(studies) / (time.perf_counter() - begun)
        reported = sum(record.status == "reported" for record in out.records.values())
    return replace(found, calls=calls, stages=stages, studies_a_second=rate, reported=reported)


def main() -> None:
    folder = Path(sys.argv[1])
    try:
        found = probe(folder)
    except TksgError as error:
        found = Probed(str(error))
    (folder / FINDINGS).write_bytes(pickle.dumps(found))
