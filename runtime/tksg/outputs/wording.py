"""What every document says of a study, in the same words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tksg.errors import printable
from tksg.records import Record

Section = Literal["Summary", "Findings", "Impression"]


@dataclass(frozen=True)
class Narrative:
    title: str  # fits a DICOM series description
    notice: str
    verdict: str  # the triage, or why the study was not read
    limits: list[str]  # what was not assessed, and the flags
    origin: str
    findings: str  # both empty unless the study was reported
    impression: str

    @property
    def sections(self) -> dict[Section, list[str]]:
        """The notice and the limits come before the words that they qualify."""
        sections: dict[Section, list[str]] = {
            "Summary": [self.notice, self.verdict, *self.limits, self.origin],
            "Findings": [self.findings],
            "Impression": [self.impression],
        }
        return {heading: lines for heading, lines in sections.items() if any(lines)}


def not_assessed(record: Record) -> list[str]:
    return record.not_assessed if record.status == "reported" else ["Everything"]


def narrative(record: Record, notes: Sequence[str] = ()) -> Narrative:
    if record.status == "reported":
        title, verdict = "Unverified machine draft", f"Triage: {record.triage or 'review'}."
    else:
        title = "NOT READ: no machine draft"
        verdict = f"NOT READ ({record.status}): {record.reason} This is not a normal result."
    limits = [f"Not assessed: {', '.join(not_assessed(record)) or 'none named by the model'}."]
    limits += [f"Note: {note}" for note in (*record.flags, *notes)]
    return Narrative(
        title,
        record.notice,
        printable(verdict),
        list(map(printable, limits)),
        printable(f"Model: {record.model.name} {record.model.hash} on {record.backend}. Draft {record.revision}."),
        printable(record.report or ""),
        printable(record.impression or ""),
    )
