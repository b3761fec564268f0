"""`tksg import`, and the options for a RIS export that `tksg audit` shares."""

from pathlib import Path
from typing import Annotated, get_args

import typer

from tksg.errors import TksgError, listing, printable
from tksg_cli.overwriting import require_distinct, require_replaceable
from tksg_cli.progress import progress_bar, task

ReportsOption = Annotated[
    Path,
    typer.Option(metavar="TABLE", exists=True, dir_okay=False, help="The signed reports: a RIS export, Excel or CSV."),
]
ColumnOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="ROLE=NAME",
        help='Name a column of the table, as in accession="Order No". Other roles: patient, report, status, exam, and '
        "those in docs/datasets.md.",
    ),
]


def named_columns(options: list[str] | None) -> dict[str, str]:
    if odd := [option for option in options or () if "=" not in option]:
        raise TksgError(f'--column {odd[0]} needs a role and a name, as in --column accession="Order No".')
    return {role.strip().lower(): name for role, _, name in (option.partition("=") for option in options or ())}


def import_studies(
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False, help="The DICOM export.")],
    reports: ReportsOption,
    out: Annotated[Path, typer.Option(metavar="MANIFEST.csv", dir_okay=False, help="The manifest to write.")],
    column: ColumnOption = None,
    ignore_tag: Annotated[
        list[str] | None, typer.Option(help="Keep the films that this tag rules out: modality, body-part or age.")
    ] = None,
) -> None:
    """Join DICOM studies to their signed reports by accession number, and write a manifest."""
    from contextlib import closing

    from tksg.datasets.importing import HEADER, LEFT_OUT_HEADER, left_out_path, write_manifest
    from tksg.datasets.ris import read_ris
    from tksg.inputs.eligibility import Rule
    from tksg.inputs.survey import Survey
    from tksg.workers import Workers

    if unknown := set(ignore_tag or ()) - set(get_args(Rule)):
        raise TksgError(f"--ignore-tag {min(unknown)} is not one of: {', '.join(get_args(Rule))}.")
    require_distinct(reports, out, left_out_path(out))
    require_replaceable(out, f"{','.join(HEADER)}\n")
    require_replaceable(left_out_path(out), f"{','.join(LEFT_OUT_HEADER)}\n")
    with progress_bar() as bar, closing(Workers()) as workers:
        export = read_ris(reports, named_columns(column), task(bar, "Reports"))
        studies, _ = Survey([folder], workers, "file", None).result(task(bar, "Headers"))
    if not studies:
        raise TksgError(f"{folder} holds no image. Name the folder of the DICOM export.")
    joined = write_manifest(studies, export, out, [rule for rule in get_args(Rule) if rule in (ignore_tag or ())])

    reasons: dict[str, list[str]] = {}
    for left in joined.left_out:
        reasons.setdefault(left.reason, []).append(left.accession)
    lines = [export.summary, *joined.notes]
    if reasons:
        lines.append(f"Left out, and listed in {left_out_path(out)}:")
        lines += [f"  {reason} ({len(names)}: {listing(names, 5)})" for reason, names in reasons.items()]
    typer.echo("\n".join(map(printable, lines)))
    if not joined.reports:
        raise TksgError(f"No study in {folder} could be joined to a report in {reports}, so no manifest was written.")
    typer.echo(f"Wrote {out}, with {len(joined.reports)} of the folder's {len(studies)} studies.")
