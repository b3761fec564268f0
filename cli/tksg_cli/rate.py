"""`tksg rate sheet` and `tksg rate score`."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from tksg.errors import TksgError, printable

rate = typer.Typer(help="CoMT's human score: clinicians rate blinded drafts.", no_args_is_help=True)


@rate.command()
def sheet(
    dataset: Annotated[Path, typer.Argument(help="An annotation.json, or a manifest with reports.")],
    predictions: Annotated[list[Path], typer.Argument(help="One file for each system, as for `tksg evaluate`.")],
    out: Annotated[Path, typer.Option(file_okay=False, help="A folder for the sheet and its key.")],
    split: Annotated[str, typer.Option(help="train, val, test or all.")] = "test",
    studies: Annotated[int, typer.Option(min=1, help="How many to draw.")] = 100,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Write a sheet on which no draft shows its system."""
    from tksg.datasets.loading import read_split
    from tksg.evaluation.predictions import read_predictions
    from tksg.evaluation.ratings import KEY, SHEET, write_sheet

    chosen = read_split(dataset, split)
    systems = [replace(read_predictions(path, chosen), name=str(path)) for path in dict.fromkeys(predictions)]
    count = write_sheet(out, chosen, systems, studies, seed)
    typer.echo(f"Give each rater a copy of {out / SHEET} ({count} drafts), and keep {out / KEY} from them.")


@rate.command()
def score(
    key: Annotated[Path, typer.Argument(help="The sheet's key.json.")],
    sheets: Annotated[list[Path], typer.Argument(help="One filled sheet for each rater.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """The share of the ratings that are yes, with 95% intervals."""
    from tksg.evaluation.layout import cell
    from tksg.evaluation.ratings import read_ratings

    if len({path.resolve() for path in sheets}) < len(sheets):
        raise TksgError("One sheet is named twice. Name each rater's sheet once.")
    systems = read_ratings(key, sheets)
    if as_json:
        typer.echo(json.dumps({"version": 1, "systems": systems}, default=asdict, indent=1))
        return
    for system, scores in systems.items():
        typer.echo(printable(system))
        for name, found in scores.items():
            typer.echo(f"  {name:10}{cell(found).value} ({cell(found).interval})")
