"""`tksg review`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from tksg.errors import printable


def review(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="An output folder of `tksg report`.")],
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", show_default="any free one")] = 0,
    export: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Write the corrections as labels for calibrate and train.")
    ] = None,
) -> None:
    """Read and correct an output folder's drafts in a browser on this machine, with the films at full resolution."""
    if export:
        from tksg.review.labels import export_labels
        from tksg.review.studies import Studies

        studies = Studies(folder)
        exported = export_labels(studies.records().values(), studies.corrections, export)
        typer.echo("\n".join(map(printable, str(exported).split("\n"))))
        return
    from tksg.review.server import serve

    with suppress(KeyboardInterrupt):
        serve(folder, port, lambda address: typer.echo(f"Open this address in a browser. Ctrl-C stops.\n{address}"))
