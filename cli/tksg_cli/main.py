"""The entry point: gathers the commands and turns errors into exit status 2."""

import io
import sys
from typing import Annotated

import typer

from tksg.errors import TksgError, printable
from tksg_cli.audit import audit
from tksg_cli.bench import bench
from tksg_cli.bundles import calibrate, export, quantize
from tksg_cli.chain import chain, lora
from tksg_cli.compile import compile_engines
from tksg_cli.doctor import doctor
from tksg_cli.evaluate import evaluate
from tksg_cli.importing import import_studies
from tksg_cli.index import index
from tksg_cli.label import label
from tksg_cli.pack import pack
from tksg_cli.queue import queue
from tksg_cli.rate import rate
from tksg_cli.report import demo, report
from tksg_cli.review import review
from tksg_cli.serve import serve
from tksg_cli.sweep import sweep
from tksg_cli.train import train

app = typer.Typer(
    help="Draft radiology reports from chest X-rays, offline. For research and evaluation only; not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # a traceback with local variables could show patient data
)
app.command()(report)
app.command()(demo)
app.command()(review)
app.command()(serve)
app.command("import")(import_studies)
app.command()(audit)
app.add_typer(queue, name="queue")
app.command()(label)
app.command()(chain)
app.command()(evaluate)
app.add_typer(rate, name="rate")
app.command()(train)
app.command()(sweep)
app.command()(lora)
app.command()(export)
app.command()(quantize)
app.command()(calibrate)
app.add_typer(index, name="index")
app.command("compile")(compile_engines)
app.command()(doctor)
app.command()(bench)
app.command()(pack)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"tksg {version('tksg')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):  # on Windows, redirected output would take the code page
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app()
    except (TksgError, OSError) as error:
        typer.echo("\n".join(map(printable, f"tksg: {error}".split("\n"))), err=True)
        sys.exit(2)
