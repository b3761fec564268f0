"""`tksg index`. `build` and `add` write a new bundle, whole or not at all."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tksg.errors import TksgError, needs_extra, printable
from tksg_cli.bundles import ModelOption, OutOption

if TYPE_CHECKING:
    from tksg.bundle.manifest import Bundle
    from tksg.drafting.reindex import Embed

index = typer.Typer(help="Put a site's own reports into a bundle's index, or search it.", no_args_is_help=True)

ReportsArgument = Annotated[Path, typer.Argument(help="A table (id, report, patient), a manifest or a data set.")]
SplitOption = Annotated[
    str | None, typer.Option(help="train, val, test or all.", show_default="all that are not marked val or test")
]
TextOption = Annotated[bool, typer.Option("--with-text", help="Store the ids and texts too, which are patient data.")]
RetrieverOption = Annotated[str | None, typer.Option(help="For a two-tower bundle: the model that it came from.")]
WITH_TEXT = "Warning: the bundle holds report text, which is patient data. Guard it as you do your reports."
WITHOUT_TEXT = "The bundle holds no text, but a report's vector tells much of what it says. Treat it as patient data."


@index.command()
def build(
    reports: ReportsArgument,
    out: OutOption,
    model: ModelOption = None,
    split: SplitOption = None,
    with_text: TextOption = False,
    retriever: RetrieverOption = None,
) -> None:
    """Replace the index with one of these reports."""
    _write(reports, split, out, model, retriever, add=False, keep_text=with_text)


@index.command()
def add(
    reports: ReportsArgument,
    out: OutOption,
    model: ModelOption = None,
    split: SplitOption = None,
    with_text: TextOption = False,
    retriever: RetrieverOption = None,
) -> None:
    """Add these reports to the index."""
    _write(reports, split, out, model, retriever, add=True, keep_text=with_text)


@index.command()
def search(
    images: Annotated[list[Path] | None, typer.Argument(help="One study's images.")] = None,
    text: Annotated[str | None, typer.Option(help="Search by these words instead.")] = None,
    model: ModelOption = None,
    count: Annotated[int, typer.Option(min=1, max=1000)] = 10,
    retriever: RetrieverOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False,
) -> None:
    """List the indexed reports that are nearest to a study or a text."""
    from tksg.bundle.manifest import Bundle
    from tksg.drafting import reindex as archive

    if bool(images) == bool(text):
        raise TksgError("Give either a study's images or --text.")
    bundle = archive.require_index(Bundle.open(model))
    if text:
        query = _encoder(bundle, retriever)([text])[0]
    else:
        from tksg.backends.cpu import CpuBackend
        from tksg.inference.stages import Inference
        from tksg.inputs.pictures import read_picture

        pictures = [read_picture(path, bundle.manifest.preprocessing) for path in images or ()]
        first, *others = (image.query for image in Inference(bundle, CpuBackend(bundle)).encode(pictures))
        query = sum(others, first)
    matches = archive.search(bundle, query, count)
    lines = (" ".join(filter(None, (f"{match.score:.3f}", match.id, match.study, match.report))) for match in matches)
    typer.echo(json.dumps(list(map(asdict, matches)), indent=1) if as_json else "\n".join(map(printable, lines)))


def _encoder(bundle: "Bundle", retriever: str | None) -> "Embed":
    from tksg.drafting.reindex import text_encoder

    if not (retriever and bundle.manifest.model["tower"]):
        return text_encoder(bundle)
    with needs_extra("clip"):
        from tksg_train.pretrained.towers import load_clip
    clip = load_clip(retriever)
    return lambda texts: clip.embed_reports(texts).numpy()


def _write(
    reports: Path, split: str | None, out: Path, model: Path | None, retriever: str | None, **options: bool
) -> None:
    from tksg.bundle.manifest import TEXTS, Bundle, staged
    from tksg.datasets.reports import read_reports
    from tksg.drafting.reindex import require_index, with_reports
    from tksg.errors import listing

    bundle, chosen = require_index(Bundle.open(model)), read_reports(reports, split)
    with staged(out) as folder:
        bundle, empty = with_reports(bundle, folder, chosen.studies, _encoder(bundle, retriever), **options)
        typer.echo(f"The index of {out} holds {len(bundle.studies['ids'])} reports. {chosen.note}".strip())
    if empty:
        typer.echo(printable(f"Left out, for having no word of the vocabulary: {listing(empty)}."))
    typer.echo(WITH_TEXT if TEXTS in bundle.manifest.files else WITHOUT_TEXT, err=True)
