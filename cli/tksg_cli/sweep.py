"""`tksg sweep`."""

from pathlib import Path
from typing import Annotated

import typer

from tksg.errors import needs_extra
from tksg_cli.progress import progress_bar
from tksg_cli.train import (
    ConfigOption,
    DatasetArgument,
    EpochsOption,
    LabelerOption,
    LabelsOption,
    PresetOption,
    epoch_line,
)


def sweep(
    dataset: DatasetArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The sweep's folder. One that was stopped resumes.")],
    variants: Annotated[list[str] | None, typer.Option("--variant", show_default="all four")] = None,
    retrievers: Annotated[list[str] | None, typer.Option("--retriever", help="As for train.")] = None,
    retrieved: Annotated[list[int] | None, typer.Option(min=1, help="N_R.", show_default="30")] = None,
    keywords: Annotated[list[int] | None, typer.Option(min=1, help="N_K.", show_default="20")] = None,
    seeds: Annotated[list[int] | None, typer.Option("--seed", min=0, show_default="0")] = None,
    labels: LabelsOption = None,
    labeler: LabelerOption = None,
    truth: Annotated[Path | None, typer.Option(metavar="CSV", help="The true findings, as for evaluate.")] = None,
    protocol: Annotated[str, typer.Option(help="r2gen, r2gen-mimic or whole.")] = "r2gen",
    epochs: EpochsOption = None,
    preset: PresetOption = None,
    config: ConfigOption = None,
) -> None:
    """Train and score the paper's ablations, and write its tables II and III and its figure 3. Repeat an option to
    give it several values."""
    with needs_extra("train"):
        from tksg_bench.papers.sweep import Grid, run_sweep
        from tksg_train.config import read_config
        from tksg_train.train import Inputs

    settings = read_config(config, preset, {}, labeler=labeler, epochs=epochs)  # the paper's Swin-T
    grid = Grid(
        variants or ["base", "tsg", "ksg", "tksg"],
        retrievers or [settings.retriever],
        retrieved or [settings.model.retrieved],
        keywords or [settings.model.keywords],
        seeds or [settings.seed],
    )
    with progress_bar() as bar:
        inputs, say = Inputs(dataset, labels, cache=out / "features"), bar.console.print
        tables = run_sweep(inputs, out, settings, grid, protocol, truth, bar, lambda n, m: say(f"{n}: {epoch_line(m)}"))
    typer.echo(tables)
