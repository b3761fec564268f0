"""What every document says of a study, in the same words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tksg.errors import printable
from tksg.records import Record

Section = Literal["Summary", "Technique", "Indication", "Comparison", "Findings", "Impression"]


@dataclass(frozen=True)
class Part:
    heading: str  # as the draft has it, without its colon
    lines: list[str]


@dataclass(frozen=True)
class Narrative:
    title: str  # fits a DICOM series description
    notice: str
    verdict: str  # the triage, or why the study was not read
    limits: list[str]  # what was not assessed, and the flags
    origin: str
    parts: dict[Section, Part]  # none unless the study was reported

    @property
    def impression(self) -> str:
        """On one line."""
        return " ".join(self.sections.get("Impression", ()))

    @property
    def sections(self) -> dict[Section, list[str]]:
        """The notice and the limits come before the words that they qualify."""
        summary = [self.notice, self.verdict, *self.limits, self.origin]
        return {"Summary": summary, **{section: part.lines for section, part in self.parts.items()}}

    def heading(self, section: Section) -> str:
        return self.parts[section].heading if section in self.parts else section.upper()


def parts(record: Record) -> dict[Section, Part]:
    """The sections of a record's draft, safe to print. A record of version 1 has findings and an impression alone."""
    report, impression = ((text or "").split("\n") for text in (record.report, record.impression))
    found: dict[Section, Part] = {"Findings": Part("FINDINGS", report), "Impression": Part("IMPRESSION", impression)}
    # `Writer` puts each of the first three on one line with its heading, and the other two below theirs.
    lines = (record.draft or "").split("\n")
    if len(lines) == 5 + len(report) + len(impression):
        opening: list[Section] = ["Technique", "Indication", "Comparison"]
        found = {
            section: Part(heading, [text])
            for section, (heading, _, text) in zip(opening, (line.partition(": ") for line in lines), strict=False)
        }
        found["Findings"] = Part(lines[3].removesuffix(":"), report)
        found["Impression"] = Part(lines[4 + len(report)].removesuffix(":"), impression)
    return {
        section: Part(printable(part.heading), list(map(printable, part.lines)))
        for section, part in found.items()
        if any(part.lines)
    }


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
        parts(record),
    )
