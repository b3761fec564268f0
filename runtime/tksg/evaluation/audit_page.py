"""An audit's opening, page and tables."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from tksg.atomic_files import replacing
from tksg.errors import listing
from tksg.evaluation.audit import Audit, AuditResult
from tksg.evaluation.counts import Counts
from tksg.evaluation.disagreements import DANGEROUS
from tksg.evaluation.layout import Cell, Opening, Row, Section, Table, counted, number, percent
from tksg.evaluation.page import render_page
from tksg.evaluation.pairs import COUNTED, OUTCOMES, UNDRAFTED
from tksg.evaluation.plain_words import sentences
from tksg.evaluation.reader_verdicts import verdict_columns, verdict_rows
from tksg.records import Record
from tksg.tables import write_table

PAGE, RESULT = "audit.html", "audit.json"
STUDIES, DISAGREEMENTS, COUNTS = TABLES = "studies", "disagreements", "counts"  # each takes a suffix
MOST_LISTED = 200
NUMBERS = ("studies", "positives", "found", "left_open", "wrongly_ruled_out", "wrong_calls", "rightly_not_called")
SHARES = ("sensitivity", "specificity", "ppv", "npv", "auroc")


def opening(audit: Audit) -> Opening:
    result, lines = audit.result, sentences(audit.result.agreement)
    if audit.disagreements and (first := audit.disagreements[0]).kind in DANGEROUS:
        lines.append(f"Read first: accession {first.pair.accession}, {first.kind} ({first.finding}).")
    if result.left_out:
        unmatched = counted(len(result.left_out), "study or report", "studies or reports")
        lines.append(f"Unmatched, and in no count: {unmatched}.")
    if result.verdicts:
        lines.append(
            f"The counts include {counted(result.verdicts, 'verdict')} of a reader. Only disagreements are reread, "
            "which favours the drafts."
        )
    columns = ", ".join(f"{name} as {role}" for role, name in result.columns.items())
    return Opening(
        f"Audit of {counted(result.studies, 'study', 'studies')} in {result.drafts} against {result.reports}",
        f"Drafts by {', '.join(result.models)}. Truth: the whole signed reports, as the labeler ({result.labeler}) "
        f"reads them. Columns: {columns}. tksg {result.tksg}.",
        lines,
        [*(result.drift or ()), *result.warnings],
    )


def save_audit(folder: Path, audit: Audit, thumbnail: Callable[[Record], bytes | None], suffix: str) -> Path:
    """Returns the page's path."""
    columns, rows = verdict_columns(audit.written), verdict_rows(audit.disagreements, audit.written)
    with replacing(folder / RESULT) as file:
        file.write(audit.result.model_dump_json(indent=1).encode())
    write_table(folder / f"{DISAGREEMENTS}{suffix}", columns, (map(row.get, columns) for row in rows))
    write_table(folder / f"{STUDIES}{suffix}", _STUDY_COLUMNS, _study_rows(audit))
    header = ["finding", "by", "group", *NUMBERS, *(f"{name}{end}" for name in SHARES for end in ("", "_low", "_high"))]
    write_table(folder / f"{COUNTS}{suffix}", header, map(_counts_row, audit.result.agreement.counts))
    page = render_page(
        opening(audit),
        audit.pairs,
        audit.result.agreement,
        audit.disagreements,
        lambda pair: thumbnail(audit.records[pair.study]),
        about_disagreements=f"The dangerous ones come first, and {DISAGREEMENTS}{suffix} has them all. The labeler "
        "errs too. Where it has misread the deciding sentence, write present, possible, absent or unknown under "
        "verdict in that table, and run the audit again.",
        after=[_weeks(audit.result), _left_out(audit, suffix)],
    )
    with replacing(folder / PAGE) as file:
        file.write(page.encode(errors="backslashreplace"))
    return folder / PAGE


_STUDY_COLUMNS = [
    *("accession", "patient_id", "study_datetime", "projection", "sex", "age", "outcome", "signed", "disagreement"),
    *("reason", *(f"{name}: {side}" for name in COUNTED for side in ("draft", "signed")), "draft", "signed_report"),
    "study",
]


def _study_rows(audit: Audit) -> Iterator[list[object]]:
    """In the order of their accession numbers, and then those that were left out."""
    worst = {one.pair.study: one.kind for one in reversed(audit.disagreements)}
    for pair in sorted(audit.pairs, key=lambda pair: pair.accession):
        record, signed = audit.records[pair.study], pair.signed
        states = (((record.findings and pair.finding(n).state) or None, signed.truth.get(n)) for n in COUNTED)
        yield [
            *(pair.accession, record.patient_id, record.study_datetime, pair.groups["projection"], record.sex),
            *(record.age, pair.outcome, {True: "normal", False: "abnormal", None: "unknown"}[signed.normal]),
            *(worst.get(pair.study), record.reason, *(state for both in states for state in both)),
            *(pair.draft, signed.text, record.study),
        ]
    reasons, listed = defaultdict(list), {pair.accession for pair in audit.pairs}
    for entry in audit.result.left_out:
        if entry.accession not in listed:
            reasons[entry.accession].append(entry.reason)
    for accession, why in sorted(reasons.items()):
        row = {"accession": accession, "outcome": "left out", "reason": " ".join(dict.fromkeys(why))}
        yield list(map(row.get, _STUDY_COLUMNS))


def _counts_row(counts: Counts) -> list[object]:
    estimates = (getattr(counts, name) for name in SHARES)
    shares = (value and round(value, 4) for e in estimates for value in (e.value, e.low, e.high))
    return [counts.finding, counts.by, counts.group, *(getattr(counts, name) for name in NUMBERS), *shares]


def _weeks(result: AuditResult) -> Section:
    outcomes = [outcome for outcome in OUTCOMES if any(outcome in week for week in result.weeks.values())]
    rows = []
    for monday, week in result.weeks.items():
        total = sum(week.values())
        shares = (Cell(percent(week.get(outcome, 0) / total)) for outcome in outcomes)
        rows.append(Row(monday, [number(total), *shares]))
    if result.drift is None:
        said = ["There are too few dated studies to tell whether refusals, triage or probabilities drift."]
    else:
        said = result.drift or ["Refusals, triage and probabilities show no drift from the first weeks."]
    note = "Every dated study in the folder counts here, whether it has a signed report or not."
    return Section("By week", said, [Table("", ["Studies", *map(str.capitalize, outcomes)], rows, note, "Week of")])


def _left_out(audit: Audit, suffix: str) -> Section:
    by_reason = defaultdict(list)
    for entry in audit.result.left_out:
        by_reason[entry.reason].append(entry.accession)
    # The rare reasons come first, as another patient's id is among them.
    unmatched = [
        Row(reason, [number(len(names)), Cell(listing(names, 50))])
        for reason, names in sorted(by_reason.items(), key=lambda item: len(item[1]))
    ]
    undrafted = [
        Row(pair.accession, [Cell(audit.records[pair.study].reason or ""), Cell(", ".join(pair.signed.diseases))])
        for pair in sorted(audit.pairs, key=lambda pair: not pair.signed.diseases)
        if pair.outcome in UNDRAFTED
    ]
    tables = [
        Table("Unmatched", ["How many", "Accession numbers"], unmatched[:MOST_LISTED], corner="Why", prose=True),
        Table("No draft", ["Why", "Signed findings"], undrafted[:MOST_LISTED], corner="Accession", prose=True),
    ]
    said = f"{STUDIES}{suffix} lists them all." if unmatched or undrafted else "Nothing was left out."
    return Section("Left out", [said], tables)
