"""The entry point: gathers the commands and turns errors into exit status 2."""

import sys

import typer

from tksg.errors import TksgError

app = typer.Typer(
    help="Draft radiology reports from chest X-rays, offline. For research and evaluation only; not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # a traceback with local variables could show patient data
)


def main() -> None:
    try:
        app()
    except (TksgError, OSError) as error:
        typer.echo(f"tksg: {error}", err=True)
        sys.exit(2)
