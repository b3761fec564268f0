"""The names in an output folder."""

import hashlib
import re
from collections.abc import Collection
from typing import Literal

from tksg.errors import needs_extra

Format = Literal["jsonl", "csv", "txt", "html", "sr", "pdf", "hl7", "fhir"]
Kind = Literal["sr", "pdf", "pdf-dicom", "hl7", "fhir"]  # of document; each has a folder of its name

REPORTS = "reports.jsonl"
SKIPPED = "skipped.jsonl"
UNWRITTEN = "unwritten.jsonl"
STATE = ".tksg"  # the folder's version, its lock and the worklist's pictures
DOCUMENTS: dict[Format, tuple[Kind, ...]] = {
    "sr": ("sr",),
    "pdf": ("pdf", "pdf-dicom"),
    "hl7": ("hl7",),
    "fhir": ("fhir",),
}
SUFFIXES: dict[Kind, str] = {"sr": ".dcm", "pdf": ".pdf", "pdf-dicom": ".dcm", "hl7": ".hl7", "fhir": ".json"}
FORMATS: dict[Format, str] = {"jsonl": REPORTS, "csv": "reports.csv", "txt": "text", "html": "worklist.html"}
FORMATS |= {format: kinds[0] for format, kinds in DOCUMENTS.items()}
DEFAULT_FORMATS: tuple[Format, ...] = ("html",)

_NAMES = (SKIPPED, UNWRITTEN, STATE, *FORMATS.values(), *SUFFIXES)
OWN_NAMES = frozenset((*_NAMES, *(f".{name}.partial" for name in _NAMES)))


def check_installed(formats: Collection[str]) -> None:
    """Stop before the first study, and not after the last."""
    if {"pdf", "pdf-dicom"} & {*formats}:
        with needs_extra("pdf"):
            import font_roboto  # noqa: F401
            import reportlab  # noqa: F401


def file_stem(study: str) -> str:
    """Valid on every system, and different for different studies even where letter case is not told apart."""
    stem = re.sub(r"[^A-Za-z0-9.-]+", "_", study)[-80:].lstrip(".-")
    stem = re.sub(r"^(con|prn|aux|nul|com\d|lpt\d)\.", r"\1_", stem, flags=re.IGNORECASE)  # devices on Windows
    return f"{stem or '_'}-{hashlib.sha256(ascii(study).encode()).hexdigest()[:12]}"
