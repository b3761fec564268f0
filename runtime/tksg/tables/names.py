"""The names under which hospital systems export the columns that we read."""

import re
from collections.abc import Iterable, Sequence

Needed = str | tuple[str, ...]  # a column, or any one of several

# Ours, then the others, the surest first. Letter case, spaces and punctuation do not count, and "No", "Nr", "Num" and
# "#" stand for "number".
USUAL_NAMES = {
    "id": ("study id", "study", "report id", "accession number", "accession", "acc number", "exam id"),
    "study": (
        *("study id", "study instance uid", "study uid", "study number", "exam id", "exam number", "examination id"),
        *("accession number", "accession", "acc number"),
    ),
    "image": ("image path", "image file", "image name", "file path", "file name", "path", "file", "dicom path"),
    "patient": (
        *("patient id", "mrn", "patient mrn", "medical record number", "med rec number", "mr number", "subject id"),
        *("patient number", "pat id", "pid", "hospital number", "uhid", "patienten id", "nhs number"),
    ),
    "accession": ("accession number", "accession id", "acc number", "acc", "acc id", "exam accession"),
    "study_datetime": (
        *("study date", "exam datetime", "exam date", "examination date", "date of exam", "date of study"),
        *("date of service", "performed date"),
    ),
    "projection": ("view position", "view", "patient position"),
    "indication": (
        *("indications", "clinical indication", "clinical question", "reason for exam", "reason for study"),
        *("reason for examination", "reason for request", "clinical history", "clinical information"),
        *("clinical details", "history"),
    ),
    "report": (
        *("report text", "full report", "final report", "signed report", "radiology report", "report body"),
        *("result text", "narrative", "report content", "line text", "note text", "text"),
    ),
    "findings": ("finding", "findings text"),
    "impression": ("impressions", "impression text", "conclusion", "conclusions", "opinion"),
    "addendum": ("addenda", "addendum text"),
    "status": ("report status", "result status"),
    "signed": (
        *("signed datetime", "signed date", "date signed", "signed on", "signed at", "report datetime", "report date"),
        *("result date", "verified date", "finalized date", "approved date"),
    ),
    "version": ("report version", "version number", "revision"),
    "line": ("line number", "seq", "seq number", "sequence", "sequence number", "part"),
    "section": ("report section",),
    "exam": (
        *("exam description", "exam name", "exam type", "examination", "procedure", "procedure description"),
        *("procedure name", "study description", "description"),
    ),
    "split": (),
}


def find_columns(header: Sequence[str], wanted: Iterable[str]) -> dict[str, int]:
    """Where each wanted column is, of those that are there."""
    places = {_spelling(name): at for at, name in reversed(list(enumerate(header)))}
    found = {}
    for name in wanted:
        spellings = map(_spelling, (name, *USUAL_NAMES.get(name, ())))
        candidates = [places[spelling] for spelling in spellings if spelling in places]
        if candidates:
            found[name] = header.index(name) if name in header else candidates[0]
    if "patient" in found and header[found["patient"]] == "patient":  # beside an id column, it holds the name
        found |= find_columns(["" if name == "patient" else name for name in header], ["patient"])
    return found


def _spelling(name: str) -> str:
    return re.sub(r"[\W_]", "", re.sub(r"(#|(no|nr|num|nbr)\.?)$", "number", name))
