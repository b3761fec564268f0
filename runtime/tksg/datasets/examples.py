"""One study of a data set."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from tksg.language.labeler.sections import Sections, sections


@dataclass(frozen=True, slots=True)
class Example:
    id: str
    images: tuple[Path, ...]
    report: str  # its findings, or else its impression. Empty where the data set has none
    split: str  # train, val or test
    patient: str  # the study's id where the data set names no patient
    group: str = ""  # the projection, AP or PA, where the data set gives it
    impression: str = ""  # where the report has both sections
    dealt: bool = False  # the data set left the split open
    addenda: tuple[str, ...] = ()  # oldest first
    accession: str = ""
    issuer: str = ""  # of the patient's id, where that is a public data set

    @property
    def whole_report(self) -> str:
        """All that the signed report says of the film."""
        return Sections(self.report, self.impression, self.addenda).whole

    def with_report(self, text: str) -> Self:
        """From a report as it was signed, with any header, history and signature."""
        findings, impression, addenda = sections(text)
        return replace(self, report=findings, impression=impression, addenda=addenda)


def plain_id(name: str) -> str:
    """An id without what typing or a spreadsheet may change: letter case, spaces and leading zeros."""
    return "".join(name.upper().split()).lstrip("0") or name
