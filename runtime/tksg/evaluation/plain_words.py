"""An agreement as the sentences and the tables with which both pages open."""

from collections.abc import Callable, Sequence

from tksg.evaluation.counts import ALL, Agreement, Counts
from tksg.evaluation.layout import Cell, Row, Table, counted, number, percent, percent_cell
from tksg.evaluation.pairs import UNDRAFTED

COLUMNS = ["In signed reports", "Found", "Left open", "Ruled out", "Wrong calls"]
COLUMNS += ["Sensitivity", "Specificity", "PPV", "NPV", "AUROC"]
HOW_COUNTED = (
    "A finding is in a signed report, or called by a draft, when it is stated as present or as possible. One that was "
    "not found was left open for the reader, or ruled out. Sensitivity is the share of those in the signed reports "
    "that were found, and specificity the share of the other studies with no call. PPV is the share of calls that "
    "were right, and NPV the same for the studies with no call. AUROC tells how well the probabilities rank the "
    "studies: 0.5 is chance. The small figures are 95% intervals. A dash marks what these studies do not define."
)


def sentences(agreement: Agreement) -> list[str]:
    met = [counts for counts in agreement.overall if counts.positives or counts.calls]
    lines = [_finding(counts) for counts in met]
    if unmet := [counts.finding for counts in agreement.overall if counts.studies and counts not in met]:
        lines.append(f"In no signed report and no draft, so untested: {', '.join(unmet)}.")
    if agreement.not_assessed:
        seen = (
            f"{name} (in {counted(count, 'signed report')})" if count else name
            for name, count in agreement.not_assessed.items()
        )
        lines.append(f"Not assessed: {', '.join(seen)}, and every finding that is not named here.")
    return lines + _triage(agreement)


def _finding(counts: Counts) -> str:
    found = f"found {counts.found:,} of {counts.positives:,}" if counts.positives else "in no signed report"
    if counts.calls > 1:
        calls = f"{counts.wrong_calls:,} of its {counts.calls:,} calls {'was' if counts.wrong_calls == 1 else 'were'}"
        calls += " wrong"
    else:
        calls = f"its one call was {'right' if counts.found else 'wrong'}" if counts.calls else "it made no call"
    ruled_out = f" It wrongly ruled out {counts.wrongly_ruled_out:,}." if counts.wrongly_ruled_out else ""
    return f"{counts.finding}: {found}; {calls}.{ruled_out}"


def _triage(agreement: Agreement) -> list[str]:
    triage, lines = agreement.triage, []
    total = sum(counts.studies for counts in triage.values())
    if triage.keys() - {"drafted", *UNDRAFTED}:
        shares = (f"{percent(counts.studies / total)} {outcome}" for outcome, counts in triage.items())
        cleared = triage.get("likely normal")
        wrong = "No study was called likely normal."
        if cleared:
            wrong = f"Of {counted(cleared.studies, 'study', 'studies')} called likely normal, {cleared.abnormal:,} "
            wrong += f"{'was' if cleared.abnormal == 1 else 'were'} abnormal."
        lines.append(f"Triage: {', '.join(shares)}. {wrong}")
    if undrafted := [triage[outcome] for outcome in UNDRAFTED if outcome in triage]:
        studies, abnormal = sum(counts.studies for counts in undrafted), sum(counts.abnormal for counts in undrafted)
        lines.append(
            f"No draft: {counted(studies, 'study', 'studies')}, {abnormal:,} of them abnormal. "
            "The counts of findings leave these out."
        )
    return lines


def counts_table(
    title: str, corner: str, rows: Sequence[Counts], label: Callable[[Counts], str], note: str = ""
) -> Table:
    def cells(c: Counts) -> list[Cell]:
        area = (
            Cell("-")
            if c.auroc.value is None
            else Cell(f"{c.auroc.value:.2f}", f"{c.auroc.low:.2f} to {c.auroc.high:.2f}")
        )
        return [
            Cell(f"{c.positives:,}", f"of {c.studies:,}"),
            *map(number, (c.found, c.left_open, c.wrongly_ruled_out, c.wrong_calls)),
            *map(percent_cell, (c.sensitivity, c.specificity, c.ppv, c.npv)),
            area,
        ]

    return Table(title, COLUMNS, [Row(label(counts), cells(counts)) for counts in rows], note, corner)


def group_label(counts: Counts) -> str:
    return "All studies" if counts.by == ALL else f"{counts.by.capitalize()}: {counts.group}"


def overview(agreement: Agreement) -> list[Table]:
    known = [counts for counts in agreement.overall if counts.studies]
    total = sum(counts.studies for counts in agreement.triage.values())
    outcomes = [
        Row(
            outcome,
            [
                Cell(f"{counts.studies:,}", percent(counts.studies / total)),
                *map(number, (counts.abnormal, counts.normal)),
                percent_cell(counts.abnormal_share),
            ],
        )
        for outcome, counts in agreement.triage.items()
    ]
    note = "A signed report is abnormal if it names any finding but a support device, however slight or old."
    return [
        counts_table("Findings", "Finding", known, lambda counts: counts.finding, HOW_COUNTED),
        Table("Triage", ["Studies", "Signed abnormal", "Signed normal", "Share abnormal"], outcomes, note, "Outcome"),
    ]
