"""What a file's header says, the limits on it, and the ways in which a file is of no use."""

import re
import unicodedata
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from tksg.errors import TksgError
from tksg.inputs.conventions import DEFAULTS, Conventions

MAX_BYTES = 512 << 20
MAX_PIXELS = 100_000_000  # a 43 cm detector with 50 micrometre pixels has 74 million
MIN_SIDE = 128
TOO_SMALL = f"The picture is under {MIN_SIDE} pixels a side: an icon or a thumbnail, too small to read."

Kind = Literal[
    "film",
    "raw",  # FOR PROCESSING
    "subtracted",  # bone or soft tissue alone, from two energies or by software
    "annotated",  # a secondary capture that is described as another tool's result
    "colour capture",
    "capture",  # a secondary capture that may be a copy, or a film of its own
]


@dataclass(frozen=True)
class Problem:
    """Why a file cannot be used. A skipped file belongs to no study; a failed one fails its study."""

    status: Literal["skipped", "refused", "failed"]
    reason: str


class UnreadableError(TksgError):
    """The file is an image, but damaged or out of reach."""

    status: ClassVar[Literal["skipped", "refused", "failed"]] = "failed"

    @property
    def problem(self) -> Problem:
        return Problem(self.status, str(self))


class NotAnImageError(UnreadableError):
    status = "skipped"


class OverLimitError(UnreadableError):
    status = "refused"


@dataclass(frozen=True, slots=True)
class Tags:
    """The DICOM attributes that decide a file's study and whether it is read. What is absent is empty."""

    study_uid: str = ""
    instance_uid: str = ""
    patient_id: str = ""
    issuer: str = ""
    institution: str = ""
    name_digest: str = ""  # tells two patients apart; the name itself never leaves the reader
    birth_date: str = ""
    sex: str = ""
    accession: str = ""
    study_datetime: str = ""
    reasons: tuple[str, ...] = ()  # why the study was asked for
    acquired: str = ""  # sorts by time
    modality: str = ""
    body_part: str = ""
    projection: str = ""  # AP, for a bedside film too, or PA
    lateral: bool = False  # by the image's own view, whatever its study is called
    special_view: bool = False  # decubitus, lordotic, oblique, prone or in expiration
    age: int | None = None  # in years
    kind: Kind = "film"
    derivation: int = 0  # 0 original, 1 derived, 2 secondary capture
    flags: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Source:
    """One input file, before its pixels are decoded."""

    path: str
    stamp: tuple[int, ...] = ()  # changes when the file does
    dicom: bool = False
    size: tuple[int, int] = (0, 0)  # rows, columns
    tags: Tags = field(default=Tags())
    problem: Problem | None = None
    conventions: Conventions = DEFAULTS


def folded(name: str) -> str:
    """A person's or a place's name, without the letter case, spaces and punctuation in which typists differ."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def check_limits(rows: int, columns: int, frames: int) -> None:
    if rows * columns > MAX_PIXELS:
        raise OverLimitError(f"The image has {columns} x {rows} pixels; the limit is {MAX_PIXELS:,} pixels.")
    if frames > 1:
        raise OverLimitError("The file holds several frames; the limit is one. Save each film as a file of its own.")
