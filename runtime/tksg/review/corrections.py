"""A reader's corrections: one file for each study, beside the records and never in them."""

from datetime import datetime
from pathlib import Path
from typing import Literal, Self

from filelock import FileLock
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tksg.atomic_files import PRIVATE_FOLDER, replacing, sync_folder
from tksg.errors import TksgError, printable
from tksg.inputs.digests import file_digest
from tksg.outputs.layout import CORRECTIONS, file_stem
from tksg.outputs.page_data import draft_text
from tksg.records import Record, State

MAX_TEXT = 100_000  # characters

Decision = Literal["present", "absent"]


class Basis(BaseModel):
    """What the reader had before them."""

    patient_id: str
    draft: str
    states: dict[str, State]

    @classmethod
    def of(cls, record: Record) -> Self:
        states = {name: finding.state for name, finding in record.findings.items()}
        return cls(patient_id=printable(record.patient_id or ""), draft=draft_text(record), states=states)


class Edit(BaseModel):
    """What the page sends."""

    model_config = ConfigDict(extra="forbid")

    replaces: int  # the number of the correction that the window has seen, or 0
    basis: Basis
    text: str | None = Field(max_length=MAX_TEXT)  # None while the words are the machine's
    findings: dict[str, Decision]


class Correction(BaseModel):
    version: Literal[1] = 1
    study: str
    number: int  # counts the saves
    saved: datetime
    basis: Basis
    films: list[str]  # the digests of their files, since a study's id may come to name others
    text: str | None
    findings: dict[str, Decision]

    @property
    def empty(self) -> bool:
        """A correction that was taken back keeps its file, so that its number is never used twice."""
        return self.text is None and not self.findings


class ConflictError(TksgError):
    def __init__(self, current: Correction | None) -> None:
        super().__init__("Another window has changed this study's correction.")
        self.current = current


class Corrections:
    def __init__(self, folder: Path) -> None:
        self.folder = folder / CORRECTIONS

    def path(self, study: str) -> Path:
        return self.folder / f"{file_stem(study)}.json"

    def paths(self) -> set[Path]:
        return set(self.folder.glob("*.json"))

    def read(self, study: str) -> Correction | None:
        path = self.path(study)
        try:
            return Correction.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError:
            raise TksgError(f"{path} is damaged, or of a newer tksg. Move it away to correct this study.") from None

    def save(self, record: Record, edit: Edit) -> Correction:
        films = sorted(filter(None, (image.digest or file_digest(image.path) for image in record.images)))
        self.folder.mkdir(PRIVATE_FOLDER, exist_ok=True)
        with FileLock(self.folder / ".lock", mode=0o600):  # two `tksg review` may serve one folder
            current = self.read(record.study)
            if edit.replaces != (current.number if current else 0):
                raise ConflictError(current)
            correction = Correction(
                study=printable(record.study),
                number=edit.replaces + 1,
                saved=datetime.now().astimezone().replace(microsecond=0),
                basis=edit.basis,
                films=current.films if current and not current.empty and current.basis == edit.basis else films,
                text=edit.text,
                findings=edit.findings,
            )
            with replacing(self.path(record.study)) as file:
                file.write(correction.model_dump_json(indent=1).encode())
            sync_folder(self.folder)
        return correction
