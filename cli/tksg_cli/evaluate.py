"""`tksg evaluate`."""

import os
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tksg.atomic_files import PRIVATE_FOLDER
from tksg.errors import TksgError, needs_extra
from tksg_cli.label import ChexbertOption, VocabularyOption, load_chexbert

if TYPE_CHECKING:
    from tksg.evaluation.evaluation import Evaluator, Judges, OptionalScores
    from tksg.evaluation.predictions import System
    from tksg.records import Text


def make_results_folder(out: Path) -> None:
    from tksg.bundle.manifest import MANIFEST, WEIGHTS

    if (out / MANIFEST).exists() and (out / WEIGHTS).exists():
        raise TksgError(f"{out} is a bundle, which must not hold patients' reports. Choose another --out.")
    out.mkdir(mode=PRIVATE_FOLDER, parents=True, exist_ok=True)


def optional_scores(stack: ExitStack, meteor: bool, bertscore: Path | None, layer: int | None) -> "OptionalScores":
    from tksg.evaluation.evaluation import OptionalScores
    from tksg.evaluation.meteor import start_meteor

    optional = OptionalScores()
    try:
        if meteor:
            optional.meteor = stack.enter_context(start_meteor())
        else:
            optional.notes.append("METEOR is left out, as asked.")
    except TksgError as error:
        optional.notes.append(f"METEOR is left out. {error}")
    if bertscore:
        with needs_extra("bert"):
            from tksg_train.pretrained.bertscore import BertScore
        optional.bertscore = scorer = BertScore(bertscore, layer)
        optional.notes.append(f"BERTScore uses {scorer.name}.")
    else:
        optional.notes.append("BERTScore is left out. It needs a model: give its folder with --bertscore.")
    return optional


def model_judges(addresses: list[str], out: Path) -> "Judges":
    from tksg.evaluation.judges import judge_all
    from tksg.language.comt.endpoint import Endpoint

    keys = (os.environ.get(f"TKSG_JUDGE_{number}_KEY") for number in (1, 2))
    judges = [Endpoint(address, key, out / "replies") for address, key in zip(addresses, keys, strict=True)]
    return partial(judge_all, judges, out / "disagreements.csv")


def draft(evaluator: "Evaluator", model: Path | None, backend: str, text: "Text | None") -> "System":
    from rich.console import Console
    from rich.progress import Progress

    from tksg.bundle.manifest import Bundle
    from tksg.evaluation.drafting import run_bundle

    papers, console = evaluator.settings.protocol.follows_papers, Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Drafting", total=len(evaluator.studies))
        system = run_bundle(
            Bundle.open(model),
            evaluator.studies,
            evaluator.dataset,
            backend=backend,
            text=text or ("raw" if papers else "checked"),
            screen=not papers,
            advance=lambda done: progress.update(task, completed=done),
        )
    # A calibrated copy keeps its bundle's name, so the folder's tells more.
    return replace(system, name=model.resolve().name) if model else system


def evaluate(
    dataset: Annotated[Path, typer.Argument(help="An annotation.json, or a manifest with reports.")],
    split: Annotated[str, typer.Option(help="train, val, test or all.")] = "test",
    model: Annotated[Path | None, typer.Option(help="The bundle to score. Default: the starter.")] = None,
    predictions: Annotated[
        Path | None,
        typer.Option(help="Score these instead: an output folder, its reports.jsonl, or a table with id and report."),
    ] = None,
    compare: Annotated[
        Path | None, typer.Option(help="A second bundle or predictions file, for a paired test.")
    ] = None,
    protocol: Annotated[
        Literal["whole", "r2gen", "r2gen-mimic"], typer.Option(help="Score whole references, or as the papers do.")
    ] = "whole",
    truth: Annotated[Path | None, typer.Option(help="Take the true findings from this table of labels.")] = None,
    text: Annotated[
        Literal["checked", "raw"] | None, typer.Option(help="A bundle's text. Default: checked; raw under r2gen.")
    ] = None,
    backend: Annotated[str, typer.Option(help="What runs a bundle.")] = "auto",
    vocabulary: VocabularyOption = None,
    chexbert: ChexbertOption = None,
    meteor: Annotated[bool, typer.Option(help="METEOR, where Java and the 'evaluate' extra are installed.")] = True,
    bertscore: Annotated[Path | None, typer.Option(help="The folder of a model for BERTScore.")] = None,
    bertscore_layer: Annotated[int | None, typer.Option(min=1, help="Default: three quarters of the way up.")] = None,
    judge: Annotated[
        list[str] | None,
        typer.Option(
            metavar="MODEL@URL",
            help="Twice: send the reports to these OpenAI-compatible models, which judge MediHall as in its paper. "
            "Their keys are read from TKSG_JUDGE_1_KEY and TKSG_JUDGE_2_KEY.",
        ),
    ] = None,
    resamples: Annotated[int, typer.Option(min=100, max=20_000, help="For the bootstrap intervals.")] = 1000,
    out: Annotated[
        Path | None, typer.Option(file_okay=False, help="A folder for the scores, predictions and HTML page.")
    ] = None,
    all_scores: Annotated[bool, typer.Option("--all-scores", help="Print every score, as on the page.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object in place of the summary.")] = False,
) -> None:
    """Score a model's reports against a data set's, beside controls that expose a blind model."""
    from tksg.evaluation.evaluation import Evaluator, Settings
    from tksg.evaluation.predictions import read_predictions
    from tksg.evaluation.protocols import PROTOCOLS
    from tksg.evaluation.scores_page import print_evaluation, save_evaluation
    from tksg.language.labeler import Labeler
    from tksg.outputs.layout import REPORTS

    if model and predictions:
        raise TksgError("Give --model or --predictions, not both. To compare two systems, use --compare.")
    second_bundle = bool(compare and compare.is_dir() and not (compare / REPORTS).exists())
    if text and predictions and not second_bundle:
        raise TksgError("--text chooses what a bundle writes, and cannot change --predictions. Leave it out.")
    if judge and (len(set(judge)) != 2 or len(judge) != 2 or not out):
        raise TksgError("The paper's protocol needs two different --judge models, and --out for their disagreements.")
    if out:
        saved = out / "predictions.jsonl"
        if any(path and path.resolve() == saved.resolve() for path in (predictions, compare)):
            raise TksgError(f"{saved} is an input, and would be overwritten. Choose another --out.")
        make_results_folder(out)
    labeler = load_chexbert(chexbert) if chexbert else None
    files = {"vocabulary": vocabulary, "chexbert": chexbert}
    settings = Settings(PROTOCOLS[protocol], truth, Labeler(vocabulary), labeler, resamples, files)
    evaluator = Evaluator(dataset, split, settings)
    system = read_predictions(predictions, evaluator.studies) if predictions else None
    other = read_predictions(compare, evaluator.studies) if compare and not second_bundle else None
    with ExitStack() as stack:
        optional = optional_scores(stack, meteor, bertscore, bertscore_layer)
        optional.judges = model_judges(judge, out) if judge and out else None
        system = system or draft(evaluator, model, backend, text)
        if compare and not other:
            other = draft(evaluator, compare, backend, text)
        if other and other.name == system.name and (predictions or model) != compare:
            system = replace(system, name=str(predictions or model or "the starter"))
            other = replace(other, name=str(compare))
        result = evaluator.evaluate(system, optional, other)
    if as_json:
        typer.echo(result.model_dump_json(indent=1))
    else:
        print_evaluation(result, all_scores)
    if out:
        typer.echo(f"Saved {save_evaluation(out, result, evaluator, system)}", err=True)
