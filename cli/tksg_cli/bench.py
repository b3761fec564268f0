"""`tksg bench`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from tksg.errors import TksgError, printable
from tksg_cli.report import GroupOption, ManifestOption, ModelOption

PLOTS = (".png", ".svg", ".pdf")


def bench(
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="PATH...", help="Your own films. Without any, films are drawn.")
    ] = None,
    model: ModelOption = None,
    backend: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Repeat it for several.", show_default="all that run here"),
    ] = None,
    batch_size: Annotated[
        list[int] | None,
        typer.Option(min=1, help="Studies in a call. Repeat it for several.", show_default="1, and the back end's own"),
    ] = None,
    studies: Annotated[int, typer.Option(min=2, help="How many to time. Too few are repeated.")] = 64,
    group: GroupOption = "file",
    manifest: ManifestOption = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the results: .png, .svg or .pdf.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Measure latency, throughput, start-up and memory on this machine. The results name no patient or file."""
    from tempfile import TemporaryDirectory

    from tksg.backends.registry import backend_names, require_backend
    from tksg.bundle.manifest import Bundle
    from tksg.inference.machine import describe_machine
    from tksg_bench.speed import measure as speed
    from tksg_bench.speed import results as speed_results

    for name in backend or ():
        require_backend(name)
    if max(batch_size or [1]) > studies:
        raise TksgError(f"A batch cannot hold more than the {studies} studies that are timed. Raise --studies.")
    if plot:
        if plot.suffix.lower() not in PLOTS or not plot.parent.is_dir() or plot.exists():
            raise TksgError(f"Cannot draw {plot}. Name a new {', '.join(PLOTS)} file in a folder that exists.")
        speed_results.require_plotting()
    bundle, drawn = Bundle.open(model), not (paths or manifest)
    with TemporaryDirectory() as scratch:
        roots = [speed.draw_films(Path(scratch), bundle.manifest.preprocessing.picture_side)] if drawn else paths
        chosen = speed.find_studies(roots or [], group, manifest, studies)
        images = sum(len(study.sources) for study in chosen)
        films = f"{studies} studies, {images} {'drawn full-size DICOM films' if drawn else 'images of your own'}"
        results = speed.Results(describe_machine(bundle), films)
        sizes: list[int | None] = [*dict.fromkeys(batch_size)] if batch_size else [1, None]
        for name in dict.fromkeys(backend or backend_names()):
            typer.echo(f"Measuring {name}", err=True)
            try:
                results.rows += speed.measure(bundle, name, sizes, chosen, drawn)
            except TksgError as error:
                results.not_measured[name] = str(error)
    text = json.dumps(asdict(results), indent=1) if as_json else speed_results.tables(results)
    typer.echo("\n".join(map(printable, text.split("\n"))))
    if plot and results.rows:
        speed_results.plot(results, plot)
    raise typer.Exit(2 if not results.rows else int(bool(backend and results.not_measured)))
