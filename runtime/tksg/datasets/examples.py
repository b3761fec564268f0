"""One study of a data set."""

from dataclasses import dataclass
from pathlib import Path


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

    @property
    def whole_report(self) -> str:
        return "\n\n".join(filter(None, (self.report, self.impression)))
