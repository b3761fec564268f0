"""`tksg export`, `tksg quantize` and `tksg calibrate`. Each writes a new bundle, whole or not at all."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tksg.errors import TksgError, needs_extra
from tksg_cli.progress import progress_bar, task
from tksg_cli.train import DatasetArgument, LabelsOption

if TYPE_CHECKING:
    from tksg.bundle import Bundle

OutOption = Annotated[Path, typer.Option(metavar="BUNDLE", help="The new bundle's folder.")]
ModelOption = Annotated[Path | None, typer.Option(metavar="BUNDLE", show_default="the starter")]


def export(
    run: Annotated[Path, typer.Argument(help="A folder that `tksg train` wrote.")],
    out: OutOption,
    dataset: Annotated[Path | None, typer.Option(help="Where the run's data set is now, if it has moved.")] = None,
    labels: Annotated[Path | None, typer.Option(metavar="CSV", help="The same for its table of labels.")] = None,
    parity_studies: Annotated[int, typer.Option(min=1, help="How many val studies to compare with PyTorch.")] = 16,
    data: Annotated[str, typer.Option(help="What the model was trained on, for its manifest.")] = "",
    licence: Annotated[str, typer.Option(help="The terms of that data, for its manifest.")] = "not stated",
) -> None:
    """Make a float bundle of a run's best checkpoint, and check it against PyTorch."""
    with needs_extra("train"):
        from tksg.bundle import staged
        from tksg.datasets import read_splits
        from tksg_calibration.fitting import with_any_screen, with_points
        from tksg_export.bundling import write_bundle
        from tksg_export.parity import measure_parity
        from tksg_train.corpus import fingerprint
        from tksg_train.runs import best_model, read_run

    info = read_run(run)
    train, val = read_splits(dataset := dataset or info.dataset)
    if fingerprint(train + val) != info.fingerprint:
        raise TksgError(f"{dataset} is not the data set that {run} was trained on. Name that one with --dataset.")
    with staged(out) as folder, progress_bar() as bar:
        data = data or f"{len(train)} studies"
        bundle = write_bundle(folder, info, best_model(run), train, data, licence, task(bar, "Graphs"))
        bundle = with_points(bundle, folder, val, labels or info.labels, task(bar, "Operating points"))
        parity = measure_parity(bundle, val[:parity_studies], task(bar, "Parity"))
        parity.require()
        bundle = bundle.amend(folder, scores={f"parity_{name}": value for name, value in asdict(parity).items()})
        bundle = with_any_screen(bundle, train + val, task(bar, "Chest check"))
    typer.echo(
        f"Wrote {out}. On {parity.studies} val studies, {parity.same_tokens:.1%} of its texts are PyTorch's, its "
        f"probabilities differ by {parity.drift:.1g} at most, and its index has a recall of {parity.recall:.3f}.\n"
        f"{_assessed(bundle)}\nNext, for speed: tksg quantize {dataset} --model {out} --out BUNDLE"
    )


def quantize(
    dataset: DatasetArgument,
    model: Annotated[Path, typer.Option(metavar="BUNDLE", help="A float bundle.")],
    out: OutOption,
) -> None:
    """Make an int8 bundle, if it passes the accuracy gate on the data set's val split."""
    with needs_extra("train"):
        from tksg.bundle import Bundle, staged
        from tksg.datasets import read_splits
        from tksg_calibration.quantisation import quantise

    bundle, (train, val) = Bundle.open(model), read_splits(dataset)
    bundle.require_unseen(val)
    with staged(out) as folder, progress_bar() as bar:
        quantise(bundle, folder, train, val, partial(task, bar), bar.console.print)
    typer.echo(f"Wrote {out}.")


def calibrate(
    dataset: DatasetArgument,
    out: OutOption,
    model: ModelOption = None,
    labels: LabelsOption = None,
    split: Annotated[str, typer.Option(help="train, val, test or all. The model must not have trained on it.")] = "val",
    chest_check: Annotated[bool, typer.Option(help="Refit the chest check too, on the train and val films.")] = False,
    chests: Annotated[list[Path] | None, typer.Option(metavar="DIR", help="More frontal chest films for it.")] = None,
    others: Annotated[list[Path] | None, typer.Option(metavar="DIR", help="Pictures that it should refuse.")] = None,
) -> None:
    """Decide on your own labelled studies which findings a model can judge, and at which probabilities."""
    from tksg.bundle import Bundle, staged
    from tksg.datasets import read_dataset, select_split
    from tksg_calibration.fitting import with_points, with_screen

    bundle, studies = Bundle.open(model), read_dataset(dataset, need_reports=labels is None)
    chosen = select_split(dataset, studies, split)
    pictures = _pictures(chests), _pictures(others)
    with staged(out) as folder, progress_bar() as bar:
        bundle = with_points(bundle, folder, chosen, labels, task(bar, "Operating points"))
        if chest_check or chests or others:
            bundle = with_screen(bundle, folder, studies, task(bar, "Chest check"), *pictures)
    typer.echo(f"Wrote {out}, from {len(chosen)} studies.\n{_assessed(bundle)}")


def _pictures(folders: list[Path] | None) -> list[Path]:
    if missing := [folder for folder in folders or () if not folder.is_dir()]:
        raise TksgError(f"{missing[0]} is not a folder. Name a folder of images.")
    return sorted(path for folder in folders or () for path in folder.rglob("[!.]*") if path.is_file())


def _assessed(bundle: "Bundle") -> str:
    lines = [
        f"  {name}: AUROC {point.auroc:.2f} with {point.positives} positives; denied below {point.deny_below:.3f}, "
        + ("never asserted" if point.assert_from is None else f"asserted from {point.assert_from:.3f}")
        for name, point in bundle.manifest.operating_points.items()
    ]
    return "\n".join(["Assessed:", *lines]) if lines else "No finding is assessed: none was shown to beat chance."
