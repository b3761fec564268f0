"""`tksg chain` and `tksg lora`."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from tksg.errors import TksgError, needs_extra
from tksg_cli.label import VocabularyOption
from tksg_cli.overwriting import require_distinct, require_replaceable
from tksg_cli.progress import progress_bar
from tksg_cli.train import DatasetArgument


def chain(
    reports: Annotated[Path, typer.Argument(help="A table with the columns id and report, a manifest or a data set.")],
    out: Annotated[Path, typer.Option(dir_okay=False, help="The JSONL file to write.")],
    conversations: Annotated[
        Path | None,
        typer.Option(dir_okay=False, help="Also write questions and answers, as the CoMT release has them."),
    ] = None,
    split: Annotated[str, typer.Option(help="Of a data set: train, val, test or all.")] = "train",
    segmenter: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL@URL",
            help="Send the reports to this OpenAI-compatible model. Its key is read from TKSG_API_KEY.",
            show_default="the offline labeler",
        ),
    ] = None,
    vocabulary: VocabularyOption = None,
) -> None:
    """Split each report into CoMT's six answers. Exit status 1 if any is flagged for review."""
    from tksg.atomic_files import replacing
    from tksg.datasets.conversations import pairs, write_conversations
    from tksg.datasets.reports import read_reports
    from tksg.language.comt.chain import Chain, segment
    from tksg.language.labeler import Labeler

    require_distinct(reports, out, conversations, vocabulary)
    require_replaceable(out, r'\{"version": \d+, "id": ".*?", "chain": ')
    require_replaceable(conversations, r'\[\]|\[\n \{\n  "conversations": ')
    chosen, labeler = read_reports(reports, split), Labeler(vocabulary)
    studies = chosen.studies
    if conversations and not all(study.images for study in studies):
        raise TksgError(f"--conversations names each report's images. Give {reports} an image column, or a data set.")
    if segmenter:
        from tksg.language.comt.endpoint import Endpoint
        from tksg.language.comt.model_segmenter import ask_chain

        endpoint = Endpoint(segmenter, os.environ.get("TKSG_API_KEY"), out.with_name(f"{out.name}.replies"))

    def answers(report: str) -> tuple[Chain, list[str]]:
        return ask_chain(report, endpoint, labeler) if segmenter else (segment(labeler.sentences(report)), [])

    flagged, asked = 0, []
    with replacing(out) as file, progress_bar() as bar:
        for study in bar.track(studies, description="Chains"):
            report = study.whole_report
            found, review = answers(report)
            line = {"version": 1, "id": study.id, "chain": asdict(found), "review": review}
            file.write(json.dumps(line).encode() + b"\n")
            flagged += bool(review)
            if conversations and not review:
                asked += [(str(image), pairs(found, report)) for image in study.images]
    if conversations:
        write_conversations(conversations, asked)
    typer.echo(f"Wrote {len(studies)} chains to {out}. {chosen.note}".strip())
    if flagged:
        typer.echo(f"{flagged} are flagged for review{', and left out of the conversations' if conversations else ''}.")
    raise typer.Exit(int(flagged > 0))


def lora(
    dataset: DatasetArgument,
    model: Annotated[str, typer.Option(help="A vision-language model's hub name or folder.")],
    out: Annotated[Path, typer.Option(file_okay=False, help="A folder for the adapter and the predictions.")],
    data: Annotated[Literal["original", "chained"], typer.Option(help="What it is tuned on.")] = "chained",
    release: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="Take the chains from the CoMT authors' file.")
    ] = None,
    steps: Annotated[int, typer.Option(min=1)] = 1000,
    batch_size: Annotated[int, typer.Option(min=1)] = 4,
    side: Annotated[int, typer.Option(min=32, help="Of the image that the model is given, in pixels.")] = 512,
    split: Annotated[str, typer.Option(help="The split to write reports for.")] = "test",
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Tune a vision-language model with LoRA, as the CoMT paper does, and write predictions for `tksg evaluate`."""
    if release and data != "chained":
        raise TksgError("--release holds chains. Leave it out, or use --data chained.")
    with needs_extra("lora"):
        from tksg_bench.papers.lora import Recipe, run_recipe

    with progress_bar() as bar:
        recipe = Recipe(model, data, steps, batch_size, side, seed)
        predictions = run_recipe(recipe, dataset, split, release, out, bar)
    typer.echo(f"Wrote {predictions}.\nNext: tksg evaluate {dataset} --split {split} --predictions {predictions}")
