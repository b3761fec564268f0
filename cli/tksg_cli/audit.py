"""`tksg audit`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tksg.errors import TksgError
from tksg_cli.evaluate import make_results_folder
from tksg_cli.importing import ColumnOption, ReportsOption, named_columns
from tksg_cli.label import VocabularyOption
from tksg_cli.overwriting import require_distinct
from tksg_cli.progress import progress_bar, task

if TYPE_CHECKING:
    from tksg.records import Record

SUFFIXES = (".csv", ".xlsx")


def stored_drafts(folder: Path) -> tuple[list["Record"], Callable[["Record"], bytes | None]]:
    """The records of an output or a service folder, and what gives each one's thumbnail."""
    from tksg.outputs.journal import read_records
    from tksg.outputs.layout import REPORTS
    from tksg.outputs.previews import thumbnail
    from tksg.service import ledger

    if (folder / REPORTS).is_file():
        return list(read_records(folder).values()), partial(thumbnail, folder)
    if not ledger.is_service_folder(folder):
        raise TksgError(f"{folder} holds no drafts. Name the --out of `tksg report`, or the service's folder.")
    drafts = ledger.stored_drafts(folder)
    films = {record.fingerprint: film for record, film in drafts if film}
    return [
        record for record, _ in drafts
    ], lambda r: films[r.fingerprint].read_bytes() if r.fingerprint in films else None


def audit(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="An output folder, or the service's folder.")],
    reports: ReportsOption,
    out: Annotated[Path, typer.Option(metavar="FOLDER", file_okay=False, help="A folder for the page and tables.")],
    column: ColumnOption = None,
    verdicts: Annotated[
        list[Path] | None, typer.Option(metavar="TABLE", help="A copy of the disagreements, with a reader's verdicts.")
    ] = None,
    vocabulary: VocabularyOption = None,
    xlsx: Annotated[bool, typer.Option("--xlsx", help="Write the tables for Excel, with their leading zeros.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object in place of the summary.")] = False,
) -> None:
    """Compare stored drafts with the signed reports. It runs no model."""
    from tksg.datasets.ris import read_ris
    from tksg.evaluation.audit import audit as compare
    from tksg.evaluation.audit_page import DISAGREEMENTS, PAGE, RESULT, TABLES, opening, save_audit
    from tksg.evaluation.reader_verdicts import read_verdicts
    from tksg.evaluation.terminal import print_summary
    from tksg.language.labeler import Labeler

    earlier = [path for suffix in SUFFIXES if (path := out / f"{DISAGREEMENTS}{suffix}").exists()]
    suffix = ".xlsx" if xlsx or any(path.suffix == ".xlsx" for path in earlier) else ".csv"
    outputs = [out / PAGE, *(out / f"{name}{kind}" for name in TABLES for kind in SUFFIXES)]
    require_distinct(reports, *outputs)
    if not (out / RESULT).exists() and (taken := [path for path in outputs if path.exists()]):
        raise TksgError(f"{taken[0]} was not written by an audit and would be lost. Choose another --out.")
    written = read_verdicts([*sorted(earlier, key=lambda path: path.stat().st_mtime_ns), *(verdicts or ())])
    labeler = Labeler(vocabulary)
    with progress_bar() as bar:
        reading = task(bar, "Drafts")
        records, thumbnail = stored_drafts(folder)
        if not records:
            raise TksgError(f"{folder} holds no draft yet. Run the audit once some studies have been drafted.")
        reading(1, 1)
        export = read_ris(reports, named_columns(column), task(bar, "Reports"))
        names = folder.resolve().name, reports.name
        found = compare(records, export, written, labeler, names=names, progress=task(bar, "Comparing"))
        task(bar, "Writing")
        make_results_folder(out)
        page = save_audit(out, found, thumbnail, suffix)
    if suffix == ".xlsx":  # which now holds the verdicts of an earlier CSV file too
        for name in TABLES:
            (out / f"{name}.csv").unlink(missing_ok=True)
    if as_json:
        typer.echo(found.result.model_dump_json(indent=1))
    else:
        print_summary(opening(found))
    typer.echo(f"Saved {page}", err=True)
