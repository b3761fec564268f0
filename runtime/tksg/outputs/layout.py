"""The output formats, and the names in an output folder."""

import hashlib
import os
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal

from tksg.errors import needs_extra

Format = Literal["jsonl", "html", "txt", "csv", "xlsx", "sr", "pdf", "hl7", "fhir"]
DocumentKind = Literal["sr", "pdf", "pdf-dicom", "hl7", "fhir"]
DEFAULT_FORMATS: tuple[Format, ...] = ("html",)

REPORTS = "reports.jsonl"
SKIPPED = "skipped.jsonl"
UNWRITTEN = "unwritten.jsonl"
HISTORY = "history"  # the drafts that were replaced, and their documents
CORRECTIONS = "corrections"
STATE = ".tksg"  # what only tksg reads: the version, the lock, the previews and what has been written


@dataclass(frozen=True)
class Output:
    """One thing that a format writes."""

    format: Format
    writer: str  # module:function, below tksg.outputs. It is imported only when it is needed
    media_type: str
    suffix: str = ""  # of each study's file, where the output is a folder
    extra: str = ""  # the package's extra that it needs, and the modules of that extra
    modules: tuple[str, ...] = ()
    wraps: DocumentKind | None = None  # the document that its writer is given too
    collected: bool = False  # another system takes the files away, so a missing one is not written again

    def write(self, *arguments: object) -> Any:
        return resolve_name(f"tksg.outputs.{self.writer}")(*arguments)


_DICOM, _PDF = "application/dicom", ("font_roboto", "reportlab")
_XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
# These are written from the records. The tables come last, as Windows cannot replace one that is open in Excel.
SUMMARIES = {
    "worklist.html": Output("html", "worklist:write_worklist", "text/html"),
    "text": Output("txt", "text:write_texts", "text/plain", ".txt"),
    "reports.csv": Output("csv", "spreadsheet:write_spreadsheet", "text/csv"),
    "reports.xlsx": Output("xlsx", "spreadsheet:write_spreadsheet", _XLSX),
}
# These name the patient, and so are written from the study's files as well.
DOCUMENTS: dict[DocumentKind, Output] = {
    "sr": Output("sr", "dicom:structured_report", _DICOM, ".dcm", collected=True),
    "pdf": Output("pdf", "pdf:pages", "application/pdf", ".pdf", "pdf", _PDF),
    "pdf-dicom": Output("pdf", "dicom:encapsulated_pdf", _DICOM, ".dcm", "pdf", _PDF, wraps="pdf", collected=True),
    "hl7": Output("hl7", "hl7:message", "x-application/hl7-v2+er7", ".hl7", collected=True),
    "fhir": Output("fhir", "fhir:diagnostic_report", "application/fhir+json", ".json", collected=True),
}
OUTPUTS: dict[str, Output] = SUMMARIES | {str(name): output for name, output in DOCUMENTS.items()}

OWN_FILES = (REPORTS, SKIPPED, UNWRITTEN, *(name for name, output in OUTPUTS.items() if not output.suffix))
STUDY_FILE = re.compile(r"[\w.-]*-(?P<study>[0-9a-f]{12})(-(?P<revision>[0-9a-f]{16}))?\.\w+")


def check_installed(names: Collection[str]) -> None:
    """For these formats or kinds of document. A run stops before its first study, and not after its last."""
    for name, output in OUTPUTS.items():
        if name in names or output.format in names:
            with needs_extra(output.extra):
                for module in output.modules:
                    import_module(module)


def study_digest(study: str) -> str:
    return hashlib.sha256(ascii(study).encode()).hexdigest()[:12]


def file_stem(study: str, accession: str | None = None) -> str:
    """Valid on every system, and different for different studies even where letter case is not told apart."""
    parts = (re.sub(r"[^A-Za-z0-9.-]+", "_", part) for part in ((accession or "")[:32], study[-80:]))
    stem = "_".join(filter(None, parts)).lstrip(".-")
    stem = re.sub(r"^(con|prn|aux|nul|com\d|lpt\d)\.", r"\1_", stem, flags=re.IGNORECASE)  # devices on Windows
    return f"{stem or '_'}-{study_digest(study)}"


def own_files(out: Path | None, inputs: Sequence[Path] = ()) -> Callable[[str], str | None]:
    """For the survey. Of a file's path it says None for an input, "" for this run's output, or why it is skipped."""
    out = out and out.resolve()
    holds_inputs = not inputs or (out and any(path.resolve().is_relative_to(out) for path in inputs))
    below_out = os.path.join(out, "") if out else None  # noqa: PTH118

    def verdict(name: str) -> str | None:
        parts = name.rsplit(os.sep, 3)
        for depth in range(1, len(parts)):
            if _is_output(parts[-depth:]):
                folder = Path(name).parents[depth - 1]
                if folder.resolve() == out:
                    return ""
                if (folder / STATE).is_dir():
                    return "This is the output of another run of tksg."
        inside = below_out and name.startswith(below_out) and not holds_inputs
        return "The file is inside the output folder." if inside else None

    return verdict


def _is_output(parts: Sequence[str]) -> bool:
    """Whether tksg writes a file of this name, by its path below the output folder."""
    *folders, name = parts
    name = name[1:].removesuffix(".partial") if name.endswith(".partial") else name
    match folders:
        case []:
            return name in (*OWN_FILES, f"{CORRECTIONS}.csv")
        case [first, *_] if first == STATE:
            return True
        case [first] if first in (HISTORY, CORRECTIONS):
            return name.endswith((".json", ".jsonl"))
        case [*above, last] if above in ([], [HISTORY]) and last in OUTPUTS:
            return bool(STUDY_FILE.fullmatch(name))
    return False
