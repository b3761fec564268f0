"""The command, run in this process. Its errors are raised."""

from typer.testing import CliRunner

from tksg_cli.main import app


def tksg(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
