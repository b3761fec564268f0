"""`tksg queue`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tksg.errors import TksgError, listing, printable
from tksg_cli.serve import Config, service_settings

if TYPE_CHECKING:
    from tksg.service.queues import Item

queue = typer.Typer(help="See to what the service has set aside or not yet delivered.", no_args_is_help=True)
Names = Annotated[list[str] | None, typer.Argument(metavar="ID...", help="Ids from the list, or study UIDs.")]
All = Annotated[bool, typer.Option("--all", help="All that is set aside.")]


@queue.command("list")
def list_queue(config: Config = None) -> None:
    """List what is set aside, with the reason, and what waits for delivery."""
    from tksg.service.queues import list_items

    items = list_items(service_settings(config).folder)
    for item in items:
        state, reason = ("set aside", item.reason) if item.is_set_aside else ("waiting", "")
        typer.echo(printable(f"{item.id}  {state:9}  {item.what:7}  {item.study}  {reason}".rstrip()))
    aside = sum(item.is_set_aside for item in items)
    typer.echo(f"{aside} set aside, {len(items) - aside} waiting.", err=True)


@queue.command()
def retry(names: Names = None, everything: All = False, config: Config = None) -> None:
    """Try again what is set aside."""
    from tksg.service import queues

    items = [item for item in _chosen(config, names, everything) if item.is_set_aside]
    for item in items:
        queues.retry(item)
    typer.echo(f"{len(items)} will be tried again.")


@queue.command()
def discard(names: Names = None, everything: All = False, config: Config = None) -> None:
    """Delete results or images for good. The ledger keeps the drafts."""
    from tksg.service import queues

    items = _chosen(config, names, everything)
    for item in items:
        queues.discard(item)
    typer.echo(f"{len(items)} discarded.")


@queue.command()
def restart(
    study: Annotated[str, typer.Argument(help="Its Study Instance UID or accession number.")], config: Config = None
) -> None:
    """Start a study afresh, after its films were corrected."""
    from tksg.service import queues

    queues.restart(service_settings(config).folder, study)
    typer.echo("Now send the study's films again. Their draft will rest on them alone, and replace the earlier ones.")


def _chosen(config: Path | None, names: list[str] | None, everything: bool) -> list["Item"]:
    from tksg.service.queues import list_items

    if bool(names) == everything:
        raise TksgError("Give ids from `tksg queue list`, or --all.")
    items = list_items(service_settings(config).folder)
    if not names:
        return [item for item in items if item.is_set_aside]
    if unknown := [name for name in names if not any(name in (item.id, item.study) for item in items)]:
        raise TksgError(f"`tksg queue list` does not show {listing(unknown)}. Nothing was changed.")
    return [item for item in items if item.id in names or item.study in names]
