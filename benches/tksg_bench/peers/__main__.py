"""tksg beside its peers, taking turns on the same studies in one run: python -m tksg_bench.peers DATASET"""

import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Annotated

import numpy as np
import typer

from tksg import Reporter
from tksg.arrays import Floats
from tksg.bundle.manifest import Bundle
from tksg.bundle.preprocessing import Preprocessing, prepare
from tksg.bundle.tokenizer import tokenize
from tksg.datasets.loading import read_split
from tksg.drafting.drafts import StudyPictures
from tksg.errors import TksgError, needs_extra
from tksg.inference.machine import describe_machine
from tksg.inputs.pictures import read_picture
from tksg.workers import usable_cores
from tksg_bench.folder import TKSG
from tksg_bench.speed.films import Study, write_studies
from tksg_bench.speed.watching import watch

with needs_extra("peers"):
    from tksg_bench.peers.parts import load, modules, write_int8
    from tksg_bench.peers.stacks import PEERS, Peers, report_chunk, start_worker

OURS = "tksg"
BATCHES = {"uncached": 8, "cached": 8, "int8": 2}  # studies in a call on a folder. In int8, 1, 4 and 8 are slower
WARM_UP = 3  # studies
LIBRARIES = ("timm", "transformers", "ctranslate2", "pydicom", "pillow")

Times = dict[str, list[float]]


def timed(work: Callable[[], object]) -> float:
    time.sleep(0.03)  # the last one's threads spin for a while
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def pixels_of(study: Study, side: int) -> Floats:
    return np.array([prepare(picture, Preprocessing(side=side)) for picture in study])


def report_length(reporter: Reporter, studies: Sequence[Study]) -> int:
    """The mean number of tokens in the decoder's text, without the plan's."""
    drafts = reporter.pipeline.drafter.draft([StudyPictures(study) for study in studies], "raw")
    return round(statistics.mean(len(tokenize(draft.report)) for draft in drafts if draft.report))


def one_at_a_time(peers: Peers, reporter: Reporter, studies: Sequence[Study]) -> Times:
    """From small pictures in memory to text. Each has every core."""
    times = defaultdict[str, list[float]](list)
    for study in studies:
        turns = {n: partial(peers.draft, n, pixels_of(study, peers.sides[p.model])[None]) for n, p in PEERS.items()}
        for name, work in (turns | {OURS: partial(reporter.pipeline.drafter.draft, [StudyPictures(study)])}).items():
            times[name].append(timed(work))
    return {name: seconds[WARM_UP:] for name, seconds in times.items()}


def folders(
    reporter: Reporter, pool: ProcessPoolExecutor, names: Sequence[str], rounds: Sequence[Sequence[Sequence[Path]]]
) -> Times:
    """Seconds a study, for each round's folder. The peers have one process on each core, which is their fastest way."""

    def theirs(name: str, studies: Sequence[Sequence[Path]]) -> None:
        size = BATCHES[PEERS[name].stack]
        list(pool.map(partial(report_chunk, name), [studies[at : at + size] for at in range(0, len(studies), size)]))

    def ours(studies: Sequence[Sequence[Path]]) -> None:
        folder = studies[0][0].parent
        records = reporter.report(folder, out=mkdtemp(dir=folder.parent))
        if sum(image.used for record in records for image in record.images) < 0.95 * 2 * len(studies):
            raise TksgError("The chest check refuses too many of these films for a fair race. Give other studies.")

    turns, times = {name: partial(theirs, name) for name in names} | {OURS: ours}, defaultdict(list)
    for name in names:
        theirs(name, rounds[0][: BATCHES[PEERS[name].stack] * usable_cores()])
    for studies in rounds:
        for name, work in turns.items():
            times[name].append(timed(partial(work, studies)) / len(studies))
    return times


def show(title: str, times: Times) -> None:
    typer.echo(f"\n{title:58}{'median':>8}{'mean':>8}{'least':>8}{'most':>8}  tksg is faster by (medians, means)")
    for name, seconds in times.items():
        averages = statistics.median, statistics.mean
        figures = "".join(f"{1000 * pick(seconds):8.1f}" for pick in (*averages, min, max))
        ratios = ", ".join(f"{average(seconds) / average(times[OURS]):.2f}x" for average in averages)
        typer.echo(f"{name:58}{figures}  {ratios if name != OURS else ''}")


def main(
    dataset: Annotated[Path, typer.Argument(help="A data set with two-view studies.")],
    split: str = "test",
    studies: Annotated[int, typer.Option(min=4, help="In each round's folder; half as many in JPEG 2000.")] = 48,
    rounds: Annotated[int, typer.Option(min=1, help="Each has studies of its own.")] = 3,
    model: Annotated[Path | None, typer.Option(help="A bundle's folder.")] = None,
) -> None:
    bundle = Bundle.open(model)
    pairs = [study.images[:2] for study in read_split(dataset, split) if len(study.images) > 1][: studies * rounds]
    if len(pairs) < studies * rounds:
        raise TksgError(f"The split {split} has only {len(pairs)} two-view studies. Lower --studies or --rounds.")
    pictures = [[read_picture(path, bundle.manifest.preprocessing.picture_side) for path in pair] for pair in pairs]
    for name, fact in (describe_machine(bundle) | {name: version(name) for name in LIBRARIES}).items():
        typer.echo(f"{name:20} {fact}")

    with TemporaryDirectory() as name, Reporter(model, "cpu") as reporter:
        scratch = Path(name)
        for which in "paper", "own":
            network = load(bundle, which)
            frontals = pixels_of([study[0] for study in pictures[:studies]], network.trunk.side)[:, None]
            write_int8(modules(network, which == "paper"), bundle.manifest.vocabulary, frontals, scratch / which)
        length = report_length(reporter, pictures[-studies:])
        typer.echo(f"{'report':20} {length} tokens")
        peers = Peers(bundle, length, usable_cores(), scratch)
        plain, packed = (
            [write_studies(scratch / f"{kind}{n}", pictures[n::rounds][:count], kind == "j2k") for n in range(rounds)]
            for kind, count in (("plain", studies), ("j2k", studies // 2))
        )
        show("One study, pixels to text (ms)", one_at_a_time(peers, reporter, pictures[: WARM_UP + studies]))
        with ProcessPoolExecutor(
            usable_cores(), get_context("spawn"), start_worker, (bundle.folder, length, scratch)
        ) as pool:
            show("Uncompressed DICOM (ms a study)", folders(reporter, pool, list(PEERS), plain))
            best = [name for name in PEERS if name.startswith("(c)")]
            show("Lossless JPEG 2000 (ms a study)", folders(reporter, pool, best, packed))

        def start(out: Path) -> tuple[float, int]:
            options = ["--out", str(out), *(["--model", str(model)] if model else [])]
            found = watch([*TKSG, "report", str(scratch / "plain0"), *options], out)
            return found.first_seconds, found.peak_bytes >> 20

        firsts, peaks = zip(*(start(scratch / f"out{n}") for n in range(rounds)), strict=True)
        helps = [timed(partial(subprocess.run, [*TKSG, "--help"], capture_output=True, check=True)) for _ in range(5)]
    typer.echo(f"\ntksg report: first record after {statistics.median(firsts):.2f} s, peak memory {max(peaks)} MiB")
    typer.echo(f"tksg --help: {statistics.median(helps):.2f} s")


if __name__ == "__main__":
    typer.run(main)
