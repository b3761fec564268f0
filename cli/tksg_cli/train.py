"""`tksg train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tksg.errors import needs_extra
from tksg_cli.progress import progress_bar

DatasetArgument = Annotated[Path, typer.Argument(help="An annotation.json, or a manifest with reports.")]
LabelsOption = Annotated[
    Path | None,
    typer.Option(metavar="CSV", help="A table of each study's findings.", show_default="the built-in labeler's"),
]


def train(
    dataset: DatasetArgument,
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run's folder. A run that was stopped carries on.")],
    labels: LabelsOption = None,
    epochs: Annotated[int | None, typer.Option(min=1, show_default="10")] = None,
    seed: Annotated[int | None, typer.Option(min=0, show_default="0")] = None,
    config: Annotated[Path | None, typer.Option(metavar="TOML", help="Further settings.")] = None,
) -> None:
    """Train a model on a data set's train split, and choose its checkpoint on the val split."""
    with needs_extra("train"):
        from tksg_train import training
        from tksg_train.config import read_config

    settings = read_config(config, epochs=epochs, seed=seed)
    with progress_bar() as bar:
        best = training.train(dataset, out, settings, labels, bar, lambda metrics: bar.console.print(_line(metrics)))
    typer.echo(f"Chosen: {_line(best)}\nNext: tksg export {out} --out BUNDLE")


def _line(metrics: dict[str, Any]) -> str:
    area = "not defined" if metrics["auroc"] is None else f"{metrics['auroc']:.3f}"
    return (
        f"epoch {metrics['epoch']}, report loss {metrics['report_loss']:.3f}; on val: BLEU-4 {metrics['bleu_4']:.3f}, "
        f"AUROC {area}, {metrics['distinct']} distinct reports"
    )
