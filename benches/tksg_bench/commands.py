"""Times the commands that need no training, on a small input and a large one: python -m tksg_bench.commands DATASET"""

import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import typer

from tksg import Reporter
from tksg.datasets.loading import Example, read_split
from tksg.errors import TksgError
from tksg.inputs.pictures import read_picture
from tksg.language.labeler import Labeler
from tksg.tables import write_table
from tksg_bench.folder import TKSG
from tksg_bench.speed.films import write_studies

SIZES = ((4, 10), (200, 50_000))  # studies that the model reads, and reports
EVERY_FORMAT = "html,csv,txt,sr,pdf,hl7,fhir"


def remixed(studies: Sequence[Example], count: int) -> list[str]:
    """Reports of six sentences drawn from all of theirs, so that hardly two are alike."""
    sentences = [f"{part.strip('. ')}." for study in studies for part in study.report.split(". ")]
    return [
        " ".join(sentences[at] for at in row)
        for row in np.random.default_rng(0).integers(len(sentences), size=(count, 6))
    ]


def command(*arguments: object) -> None:
    ended = subprocess.run([*TKSG, *map(str, arguments)], capture_output=True, text=True, check=False)
    if ended.returncode > 1:
        raise TksgError(ended.stderr)


def jobs(
    studies: Sequence[Example], films: int, reports: int, at: Path
) -> Iterator[tuple[str, str, Callable[[], object]]]:
    chosen, texts = studies[:films], remixed(studies, reports)
    write_studies(at / "films", [[read_picture(path, 256) for path in study.images] for study in chosen])
    write_table(at / "reports.csv", ["id", "report"], enumerate(texts))
    rows = [(s.id, image.resolve(), s.report, "test") for s in chosen for image in s.images]
    write_table(at / "read.csv", ["study", "image", "report", "split"], rows)
    scored = [(n, f"{n}.png", s.report, "test") for n, s in enumerate(islice(cycle(studies), max(reports // 10, 10)))]
    for _, image, _, _ in scored:
        (at / image).touch()  # scoring a file of predictions reads no image
    write_table(at / "scored.csv", ["study", "image", "report", "split"], scored)
    write_table(at / "theirs.csv", ["id", "report"], enumerate(texts[: len(scored)]))

    many, folder = f"{films} studies", ["report", at / "films", "--out", at / "out"]
    yield "report", many, partial(command, *folder)
    yield "report, again: nothing to do", many, partial(command, *folder)
    yield "report, again: add every format", many, partial(command, *folder, "--format", EVERY_FORMAT)
    with Reporter() as reporter:
        yield "Reporter.report, loaded", many, partial(reporter.report, at / "films")
    yield "evaluate", many, partial(command, "evaluate", at / "read.csv")
    yield "calibrate", many, partial(command, "calibrate", at / "read.csv", "--split", "all", "--out", at / "fitted")
    many = f"{len(scored)} reports"
    yield (
        "evaluate --predictions",
        many,
        partial(command, "evaluate", at / "scored.csv", "--predictions", at / "theirs.csv"),
    )
    many, table = f"{reports} reports", at / "reports.csv"
    yield "label", many, partial(command, "label", table, "--out", at / "labels.csv")
    yield "Labeler.label_all", many, lambda: Labeler().label_all(texts)
    yield "chain", many, partial(command, "chain", table, "--out", at / "chains.jsonl")
    yield "index build", many, partial(command, "index", "build", table, "--out", at / "indexed")
    yield "index search", many, partial(command, "index", "search", *chosen[0].images, "--model", at / "indexed")


def main(
    dataset: Annotated[Path, typer.Argument(help="A data set whose test split the starter has not seen.")],
) -> None:
    studies = read_split(dataset, "test")

    def show(name: str, size: str, work: Callable[[], object]) -> None:
        start = time.perf_counter()
        work()
        typer.echo(f"{name:34}{size:>16}{time.perf_counter() - start:8.2f} s")

    command("demo")  # compiles the bundle for this machine
    for name in ("demo", "doctor"):
        show(name, "", partial(command, name))
    for films, reports in SIZES:
        with TemporaryDirectory() as scratch:
            for job in jobs(studies, films, reports, Path(scratch)):
                show(*job)


if __name__ == "__main__":
    typer.run(main)
