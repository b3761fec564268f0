"""`tksg export`, `tksg quantize` and `tksg calibrate`. Each writes a new bundle, whole or not at all."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from tksg.errors import TksgError, needs_extra
from tksg_cli.progress import progress_bar, task
from tksg_cli.train import DatasetArgument, LabelsOption, MoreOption

OutOption = Annotated[Path, typer.Option(metavar="BUNDLE", help="The new bundle's folder.")]
ModelOption = Annotated[Path | None, typer.Option(metavar="BUNDLE", show_default="the starter")]


def export(
    run: Annotated[Path, typer.Argument(help="A folder that `tksg train` wrote.")],
    out: OutOption,
    dataset: Annotated[Path | None, typer.Option(help="Where the run's data set is now, if it has moved.")] = None,
    labels: Annotated[Path | None, typer.Option(metavar="CSV", help="The same for its table of labels.")] = None,
    more: Annotated[list[Path] | None, typer.Option("--with", help="The same for its further data sets.")] = None,
    parity_studies: Annotated[int, typer.Option(min=1, help="How many val studies to compare with PyTorch.")] = 16,
    data: Annotated[str, typer.Option(help="What the model was trained on, for its manifest.")] = "",
    licence: Annotated[str, typer.Option(help="The terms of that data, for its manifest.")] = "not stated",
) -> None:
    """Make a float bundle of a run's best checkpoint, and check it against PyTorch."""
    with needs_extra("train"):
        from tksg.bundle.manifest import staged
        from tksg.bundle.thresholds import Calibration
        from tksg_calibration.release import finish
        from tksg_calibration.summary import summary
        from tksg_train.checkpoints import read_run

    moved = {"dataset": dataset, "labels": labels, "more": more}
    info = read_run(run).model_copy(update={name: path for name, path in moved.items() if path})
    with staged(out) as folder, progress_bar() as bar:
        result, parity = finish(info, run, folder, (data, licence), parity_studies, partial(task, bar))
    typer.echo(
        f"Wrote {out}. On {parity.studies} val studies, {parity.same_tokens:.1%} of its texts are PyTorch's, its "
        f"probabilities differ by {parity.drift:.1g} at most, and its index has a recall of {parity.recall:.3f}.\n"
        f"{summary(Calibration(), result)}\nNext, for speed: tksg quantize {info.dataset} --model {out} --out BUNDLE"
    )


def quantize(
    dataset: DatasetArgument,
    model: Annotated[Path, typer.Option(metavar="BUNDLE", help="A float bundle.")],
    out: OutOption,
    prune: Annotated[bool, typer.Option(help="Take out what the trunk can spare. For Swin-T.")] = False,
    more: Annotated[
        list[Path] | None, typer.Option("--with", metavar="DATASET", help="More frontal films for --prune.")
    ] = None,
) -> None:
    """Make an int8 bundle, if it passes the accuracy gate on the data set's val split."""
    with needs_extra("train"):
        from tksg.bundle.manifest import Bundle, staged
        from tksg.datasets.loading import read_dataset, read_splits
        from tksg_calibration.compression.pruning import pruned
        from tksg_calibration.compression.quantize import quantise

    if more and not prune:
        raise TksgError("--with gives films to --prune. Add that, or leave it out.")
    bundle, (train, val) = Bundle.open(model), read_splits(dataset)
    others = [study for path in more or () for study in read_dataset(path, need_reports=False)]
    with staged(out) as folder, progress_bar() as bar:
        step, tell, between = partial(task, bar), bar.console.print, folder.with_name(f"{folder.name}.float")
        cut = partial(pruned, folder=between, own=[*train, *val], others=others, task=step, tell=tell)
        quantise(bundle, folder, train, val, step, tell, cut if prune else None)
    typer.echo(f"Wrote {out}.")


def calibrate(
    dataset: DatasetArgument,
    out: OutOption,
    model: ModelOption = None,
    labels: LabelsOption = None,
    split: Annotated[
        str | None,
        typer.Option(
            help="train, val, test or all.", show_default="train and val of a new data set with no splits, else val"
        ),
    ] = None,
    more: MoreOption = None,
    missed: Annotated[
        float, typer.Option(min=0, max=0.5, help="The share of abnormal studies that may be called likely normal.")
    ] = 0.1,
    own_site: Annotated[bool, typer.Option(help="The studies are of the site that will use the bundle.")] = True,
    chest_check: Annotated[bool, typer.Option(help="Refit the chest check too, on the train and val films.")] = False,
    chests: Annotated[list[Path] | None, typer.Option(metavar="DIR", help="More frontal chest films for it.")] = None,
    others: Annotated[list[Path] | None, typer.Option(metavar="DIR", help="Pictures that it should refuse.")] = None,
) -> None:
    """Fit the probabilities, each finding's thresholds and the triage to your own labelled studies."""
    from tksg.bundle.manifest import TEXTS, Bundle, staged
    from tksg.datasets.loading import read_dataset
    from tksg_calibration.calibrate import calibrated, held_out, with_chest_check
    from tksg_calibration.summary import summary

    bundle, pictures = Bundle.open(model), (_pictures(chests), _pictures(others))
    old, tell = bundle.manifest, partial(typer.echo, err=True)
    held = held_out(bundle, dataset, labels, split, tell)
    elsewhere = [held_out(bundle, path, None, None, tell) for path in more or ()]
    with staged(out) as folder, progress_bar() as bar:
        if chest_check or chests or others:
            studies = read_dataset(dataset, need_reports=False)
            bundle = with_chest_check(bundle, folder, studies, task(bar, "Chest check"), *pictures)
        result = calibrated(bundle, folder, held, task(bar, "Calibration"), elsewhere, missed, own_site)
        if not result.samples:
            raise TksgError("The chest check refuses every one of these studies. `tksg report` on one says why.")
    typer.echo(f"Wrote {out}, from {len(held.studies)} studies.\n{summary(old.calibration, result)}")
    if TEXTS in old.files:
        typer.echo("The stored report text was left out. `tksg index build --with-text` puts it back.")


def _pictures(folders: list[Path] | None) -> list[Path]:
    if missing := [folder for folder in folders or () if not folder.is_dir()]:
        raise TksgError(f"{missing[0]} is not a folder. Name a folder of images.")
    return sorted(path for folder in folders or () for path in folder.rglob("[!.]*") if path.is_file())
