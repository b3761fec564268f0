"""`tksg doctor`."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from tksg.errors import printable
from tksg_cli.report import ModelOption

if TYPE_CHECKING:
    from tksg.inference.trial import Trial


def doctor(
    model: ModelOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Show the driver, GPUs and libraries, and test and time each back end. It reads no patient's file."""
    from tksg.backends.registry import backend_names
    from tksg.bundle.manifest import Bundle
    from tksg.inference.machine import anonymous, describe_machine
    from tksg.inference.trial import trial

    def say(line: str) -> None:
        if not as_json:
            typer.echo(printable(line))

    machine = describe_machine(bundle := Bundle.open(model))
    for name, value in machine.items():
        say(f"{name:20} {value}")
    say("")
    trials = []
    for name in backend_names():
        trials.append(found := anonymous(trial(bundle, name)))
        for index, line in enumerate(_lines(found)):
            say(f"{'' if index else name:20} {line}")
    if as_json:
        typer.echo(json.dumps({"version": 1, "machine": machine, "backends": list(map(asdict, trials))}, indent=1))
    raise typer.Exit(int(all(found.problem for found in trials)))


def _lines(found: "Trial") -> list[str]:
    if found.problem:
        return [f"cannot run. {found.problem}"]
    errors = ", ".join(f"{graph} {error:.2%}" for graph, error in found.errors.items())
    return [found.device, f"self-test passed: {errors}", f"{found.milliseconds:.1f} ms a study", *found.remarks]
