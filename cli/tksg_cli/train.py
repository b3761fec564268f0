"""`tksg train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from tksg.errors import TksgError, needs_extra
from tksg_cli.progress import progress_bar

if TYPE_CHECKING:
    from tksg.bundle.manifest import Bundle

DatasetArgument = Annotated[Path, typer.Argument(help="A manifest, or a public data set's folder or main file.")]
LabelsOption = Annotated[
    Path | None,
    typer.Option(metavar="CSV", help="A table of each study's findings.", show_default="the built-in labeler's"),
]
MoreOption = Annotated[
    list[Path] | None, typer.Option("--with", metavar="DATASET", help="A further data set, of which only labels count.")
]
ConfigOption = Annotated[Path | None, typer.Option(metavar="TOML", help="Further settings.")]
PresetOption = Annotated[Literal["paper", "starter"] | None, typer.Option(help="Start from these settings.")]
LabelerOption = Annotated[str | None, typer.Option(help="built-in, or the path of chexbert.pth.")]
EpochsOption = Annotated[int | None, typer.Option(min=1, show_default="10")]


def train(
    dataset: DatasetArgument,
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run's folder. A run that was stopped resumes.")],
    variant: Annotated[Literal["base", "tsg", "ksg", "tksg"] | None, typer.Option(show_default="tksg")] = None,
    start: Annotated[Path | None, typer.Option("--from", metavar="BUNDLE", help="Fine-tune it, or 'starter'.")] = None,
    trunk: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A model of timm or transformers, or a folder.", show_default="ResNet-18"),
    ] = None,
    side: Annotated[
        int | None,
        typer.Option(min=32, help="Of the trunk's input, in pixels.", show_default="256, or 224 with attention"),
    ] = None,
    labels: LabelsOption = None,
    labeler: LabelerOption = None,
    more: MoreOption = None,
    retriever: Annotated[str | None, typer.Option(help="built-in, biomedclip, clip, a hub name or a folder.")] = None,
    retriever_as: Annotated[Literal["teacher", "tower"] | None, typer.Option(show_default="teacher")] = None,
    epochs: EpochsOption = None,
    seed: Annotated[int | None, typer.Option(min=0, show_default="0")] = None,
    preset: PresetOption = None,
    config: ConfigOption = None,
) -> None:
    """Train a model on a data set's train split, and choose its checkpoint on the val split."""
    with needs_extra("train"):
        from tksg.bundle.manifest import Bundle
        from tksg_train import train as training
        from tksg_train.checkpoints import INFO, read_run
        from tksg_train.config import read_config

    bundle = Bundle.open(None if str(start) == "starter" and not start.exists() else start) if start else None
    given = {"retriever": retriever, "retriever_as": retriever_as, "labeler": labeler, "epochs": epochs, "seed": seed}
    if bundle and (trunk or side):
        raise TksgError("--from keeps the bundle's own trunk. Leave out --trunk and --side, or --from.")
    model = {"variant": variant, "trunk": {"pretrained": trunk, "side": side}}
    base = read_run(out).config.model_dump() if (out / INFO).exists() else _settings_of(bundle)
    settings = read_config(config, preset, base, model=model, **given)
    with progress_bar() as bar:
        inputs = training.Inputs(dataset, labels, more or (), bundle)
        task, best = training.train(inputs, out, settings, bar, lambda metrics: bar.console.print(epoch_line(metrics)))
    if not task.team.rank:
        typer.echo(f"Chosen: {epoch_line(best)}\nNext: tksg export {out} --out BUNDLE")


def _settings_of(bundle: "Bundle | None") -> dict[str, Any] | None:
    if not bundle:
        return None
    return bundle.manifest.model_dump(include={"model", "search", "chain"}) | {
        "trim": bundle.manifest.preprocessing.trim
    }


def epoch_line(metrics: dict[str, Any]) -> str:
    areas = ", ".join("none" if a is None else f"{a:.3f}" for a in metrics.get("aurocs") or [metrics["auroc"]])
    if "aurocs" in metrics:
        return f"tuning epoch {metrics['epoch']}, topic loss {metrics['topic_loss']:.3f}; on val: AUROC {areas}"
    passing = metrics.get("passing")
    words = f"BLEU-4 {metrics['bleu_4']:.3f}" if passing is None else f"{passing:.0%} of sentences pass the check"
    return (
        f"epoch {metrics['epoch']}, report loss {metrics['report_loss']:.3f}; on val: {words}, "
        f"AUROC {areas}, {metrics['distinct']} distinct reports"
    )
