"""A RIS export, as it comes: from its rows to one signed report for each accession number."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tksg.datasets.versions import TEXTS, NotSignedError, Row, signed_text
from tksg.errors import TksgError
from tksg.inputs.eligibility import objections
from tksg.inputs.manifests import ROUNDED_BY_SPREADSHEET
from tksg.inputs.sources import Tags
from tksg.language.labeler.sections import sections
from tksg.tables import Table, read_named
from tksg.workers import Advance

ROLES = (
    *("accession", "patient", *TEXTS, "status", "signed", "version", "line", "section", "exam", "modality"),
    *("study_datetime", "indication"),
)
OTHER_MODALITY = re.compile(r"\b(?:(?:HR)?CT|CTA|CTPA|MRI?|MRA|USG?|ULTRASOUND|ECHO\w*|PET|NM|MAMMO\w*|FLUORO\w*)\b")
LINE_BREAK = re.compile(r"\\\.br\\|<br ?/?>|_x000D_\n?", re.IGNORECASE)  # HL7's, HTML's and Excel's

NO_ACCESSION = "The report has no accession number."
ROUNDED = "A spreadsheet has rounded the accession number or patient id. Export it again, with these columns as text."
OTHER_EXAM = "The report is of another kind of exam."
EMPTY = "The report has no findings or impression."


@dataclass(frozen=True, slots=True)
class SignedReport:
    accession: str
    patient: str  # empty where the export names none
    text: str  # the final version and its addenda, with no header, history or signature
    indication: str = ""


@dataclass(frozen=True, slots=True)
class LeftOut:
    accession: str  # or else what it can be found by
    reason: str


@dataclass(frozen=True)
class RisExport:
    reports: list[SignedReport]
    left_out: list[LeftOut] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)  # role -> the column's name

    @property
    def summary(self) -> str:
        return Table([], self.columns, []).summary


def read_ris(path: Path, named: Mapping[str, str] | None = None, advance: Advance = lambda *_: None) -> RisExport:
    """`named` gives the column of any of the ROLES that has an unusual name. An empty name leaves the role out."""
    table = _table(path, named or {})
    export, orders = RisExport([], [], table.used), defaultdict[tuple[str, str], list[Row]](list)
    patients: dict[str, str] = {}  # accession -> the patient in its latest row that has one
    above: Row = {}
    for row, line in zip(table.rows, table.lines, strict=True):
        if _continues(row, above):
            row = above | dict.fromkeys((*TEXTS, "line", "section"), "") | {k: cell for k, cell in row.items() if cell}
        elif not row["accession"] and any(row[role] for role in TEXTS):
            export.left_out.append(LeftOut(f"row {line}", NO_ACCESSION))
        above = row
        if accession := row["accession"]:
            patients[accession] = row["patient"] or patients.get(accession, "")
            orders[accession, patients[accession]].append(row)
    for done, ((accession, patient), rows) in enumerate(orders.items(), 1):
        try:
            if any(cell for row in rows for role, cell in row.items() if role != "accession"):  # else a page's footer
                export.reports.append(_report(accession, patient, rows))
        except NotSignedError as reason:
            export.left_out.append(LeftOut(accession, str(reason)))
        advance(done, len(orders))
    return export


def _table(path: Path, named: Mapping[str, str]) -> Table:
    """With a cell for each of the ROLES in each row, and no other."""
    if unknown := [role for role in named if role not in ROLES]:
        raise TksgError(f"--column knows no role '{unknown[0]}'. Choose from: {', '.join(ROLES)}.")
    names = {role: " ".join(named.get(role, role).lower().split()) for role in ROLES}
    taken = {names[role] for role in named}
    key = (names["accession"],) if "accession" in named else ("accession", "id")
    needs: list[str | tuple[str, ...]] = [
        key,
        tuple(filter(None, (names[role] for role in TEXTS[:3]))),
        *filter(None, taken),
    ]
    try:
        table = read_named(path, needs, list(filter(None, names.values())))
    except TksgError as error:
        hint = ' Name an unusual one so: --column accession="Order No" --column report="Text".'
        raise TksgError(f"{error}{hint if ' has no column ' in str(error) else ''}") from error
    names["accession"] = next(name for name in key if name in table.used)
    typed = {table.used[name] for name in taken if name}
    used = {
        role: table.used[name]
        for role, name in names.items()
        if name in table.used and (role in named or table.used[name] not in typed)
    }
    rows = [{role: row.get(names[role], "") if role in used else "" for role in ROLES} for row in table.rows]
    for row in rows:
        row.update({role: re.sub(r"^(\d+)\.0$", r"\1", row[role]) for role in ("accession", "patient")})
        row.update({role: LINE_BREAK.sub("\n", row[role]) for role in TEXTS if row[role]})
    return Table(rows, used, table.lines)


def _continues(row: Row, above: Row) -> bool:
    """A row with no accession number goes on with the report above it, unless it names another patient or exam."""
    order = ("patient", "exam", "modality", "study_datetime")
    return bool(above) and not row["accession"] and all(row[role] in ("", above[role]) for role in order)


def _is_chest_film(row: Row) -> bool:
    exam = row["exam"].upper().replace("_", " ")
    modality = row["modality"].upper() if len(row["modality"]) <= 2 and row["modality"].upper() != "RX" else ""
    other = OTHER_MODALITY.search(f"{exam} {row['modality'].upper()}")
    return not (other or objections(Tags(modality=modality, body_part=exam)))


def _report(accession: str, patient: str, rows: Sequence[Row]) -> SignedReport:
    if ROUNDED_BY_SPREADSHEET.fullmatch(accession) or ROUNDED_BY_SPREADSHEET.fullmatch(patient):
        raise NotSignedError(ROUNDED)
    if not (rows := list(filter(_is_chest_film, rows))):
        raise NotSignedError(OTHER_EXAM)
    said = sections(signed_text(rows))
    if not said.findings:
        raise NotSignedError(EMPTY)
    if said.impression:
        said = said._replace(findings=f"FINDINGS: {said.findings}", impression=f"IMPRESSION: {said.impression}")
    return SignedReport(accession, patient, said.whole, next(filter(None, (row["indication"] for row in rows)), ""))
