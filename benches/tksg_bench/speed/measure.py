"""`tksg bench`: how fast this machine drafts, with each back end and batch size."""

import pickle
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tksg.backends.self_test import phantom
from tksg.bundle.manifest import Bundle
from tksg.errors import TksgError
from tksg.inference.machine import without_home
from tksg.inputs.eligibility import ruled_out
from tksg.inputs.grouping import Group, Study
from tksg.inputs.survey import Survey
from tksg.workers import Workers
from tksg_bench.speed.films import paired, write_studies
from tksg_bench.speed.probe import COMMAND, FINDINGS, JOB, OUT, Job, Probed
from tksg_bench.speed.watching import Watched, watch

FORMAT = 1
DRAWN_STUDIES = 8  # 14 MB each
PERCENTILES = (50, 95, 99)


@dataclass(frozen=True)
class Row:
    backend: str
    precision: str
    device: str
    batch_size: int
    studies: int
    reported: int  # the others were refused or failed, which takes less time
    calls: int
    latency_ms: dict[str, float]  # of a call, from files to records: p50, p95 and p99
    stages_ms: dict[str, float]  # a study's share of the mean call
    studies_a_second: float  # with the next files read meanwhile, and the output folder written
    start_up_s: float  # from the start of the process to its first record
    peak_mib: int


@dataclass
class Results:
    machine: dict[str, str]
    films: str
    rows: list[Row] = field(default_factory=list)
    not_measured: dict[str, str] = field(default_factory=dict)  # back end -> why
    version: int = FORMAT


def draw_films(folder: Path, side: int) -> Path:
    write_studies(folder / "films", paired([phantom(side)], DRAWN_STUDIES))
    return folder / "films"


def find_studies(paths: Sequence[Path], group: Group, manifest: Path | None, count: int) -> list[Study]:
    """The first `count` studies whose tags allow a draft. If there are fewer, they come again."""
    with closing(Workers()) as workers:
        found, _ = Survey(paths, workers, group, manifest, None).result(lambda done, total: None)
    usable = [study for study in found if len(ruled_out(study.sources, ())) < len(study.sources)]
    if not usable:
        raise TksgError("No study here can be read; `tksg report` says why. With no PATH, drawn films are measured.")
    return [replace(study, id=f"{number:06}") for number, study in enumerate(islice(cycle(usable), count))]


def measure(
    bundle: Bundle, backend: str, batch_sizes: Sequence[int | None], studies: Sequence[Study], drawn: bool
) -> Iterator[Row]:
    """Raises TksgError if the back end cannot run."""
    job = Job(bundle.folder.resolve(), backend, 1, studies, drawn)
    _probe(replace(job, studies=studies[:1]))  # compiles
    for size in batch_sizes:
        found, watched = _probe(replace(job, batch_size=size))
        spread = np.percentile(found.calls, PERCENTILES)
        yield Row(
            backend,
            found.precision,
            found.device,
            found.batch_size,
            len(studies),
            found.reported,
            len(found.calls),
            {f"p{share}": round(1000 * float(seconds), 2) for share, seconds in zip(PERCENTILES, spread, strict=True)},
            {stage: round(1000 * seconds, 2) for stage, seconds in found.stages.items()},
            round(found.studies_a_second, 2),
            round(watched.first_seconds, 2),
            watched.peak_bytes >> 20,
        )


def _probe(job: Job) -> tuple[Probed, Watched]:
    with TemporaryDirectory() as scratch:  # its owner's alone, for it holds drafts
        Path(scratch, JOB).write_bytes(pickle.dumps(job))
        watched = watch([*COMMAND, scratch], Path(scratch, OUT))
        if watched.status:
            raise TksgError(f"It crashed with status {watched.status}.")
        found: Probed = pickle.loads(Path(scratch, FINDINGS).read_bytes())
    if found.problem:
        raise TksgError(without_home(found.problem))
    return found, watched
