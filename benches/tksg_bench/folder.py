"""Time and memory of `tksg report` on a folder, from the start of its process to the end.

python -m tksg_bench.folder DATASET --studies 1000 --studies 10000
"""

import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from tksg.datasets.loading import Example, read_dataset
from tksg.errors import TksgError
from tksg.outputs.layout import REPORTS
from tksg.records import Record
from tksg.tables import write_table
from tksg_bench.speed.watching import Watched, watch

TKSG = (str(Path(sysconfig.get_path("scripts"), "tksg")),)


@dataclass(frozen=True)
class Measurement(Watched):
    studies: int
    reported: int


def lay_out(examples: Sequence[Example], count: int, folder: Path) -> Path:
    """A folder of `count` studies that link to the examples' images, over and over, and its manifest."""
    rows = []
    for number, example in enumerate(islice(cycle(examples), count)):
        study = f"{number:06}"
        (folder / study).mkdir(parents=True)
        for index, image in enumerate(example.images):
            name = f"{study}/{index}{image.suffix}"
            (folder / name).symlink_to(image.resolve())
            rows.append((study, name))
    write_table(folder / "manifest.csv", ("study", "image"), rows)
    return folder / "manifest.csv"


def measure(manifest: Path, out: Path, options: Sequence[str], command: Sequence[str] = TKSG) -> Measurement:
    arguments = ["report", str(manifest.parent), "--manifest", str(manifest), "--out", str(out), *options]
    found = watch([*command, *arguments], out)
    if found.status not in (0, 1) or not (out / REPORTS).exists():
        raise TksgError(f"tksg report ended with status {found.status}, so there is nothing to measure.")
    with (out / REPORTS).open("rb") as file:
        statuses = [Record.from_json(line).status for line in file]
    return Measurement(**vars(found), studies=len(statuses), reported=statuses.count("reported"))


def main(
    dataset: Annotated[Path, typer.Argument(help="An annotation.json or a manifest, whose studies are repeated.")],
    studies: Annotated[
        list[int] | None, typer.Option(min=1, help="Repeat it for several sizes.", show_default="1, 1000, 10000")
    ] = None,
    model: Annotated[Path | None, typer.Option(help="A bundle's folder.")] = None,
    backend: str = "auto",
) -> None:
    """Time to the first report, time per study and peak memory, with every output format written."""
    examples = read_dataset(dataset, need_reports=False)
    options = ["--format", "csv,txt,html", "--backend", backend, *(["--model", str(model)] if model else [])]

    def run(count: int) -> Measurement:
        with TemporaryDirectory() as scratch:
            return measure(lay_out(examples, count, Path(scratch, "in")), Path(scratch, "out"), options)

    run(1)  # compiles the bundle for this machine
    typer.echo("studies  reported  first report (s)  total (s)  per study (ms)  peak memory (MiB)")
    for found in map(run, studies or (1, 1000, 10000)):
        typer.echo(
            f"{found.studies:7}  {found.reported:8}  {found.first_seconds:16.2f}  {found.seconds:9.1f}  "
            f"{1000 * found.seconds / found.studies:14.1f}  {found.peak_bytes >> 20:17}"
        )


if __name__ == "__main__":
    typer.run(main)
