"""A plain text for each study, for files and for the terminal."""

import re
from collections.abc import Sequence
from pathlib import Path

from tksg.atomic_files import replacing
from tksg.errors import printable
from tksg.outputs.layout import file_stem
from tksg.outputs.wording import not_assessed
from tksg.records import Record

OURS = re.compile(r"[\w.-]*-[0-9a-f]{12}\.txt")


def as_text(record: Record) -> str:
    identity = {
        "Study": record.study,
        "Patient": record.patient_id,
        "Issuer": record.patient_issuer,
        "Accession": record.accession,
        "Date": record.study_datetime,
    }
    draft = {
        f"NOT READ ({record.status})": record.reason,
        "FINDINGS": record.report,
        "IMPRESSION": record.impression,
        "Triage": record.triage,
        "Not assessed": ", ".join(not_assessed(record)),
    }
    paragraphs = [
        [record.notice],
        [f"{label}: {value}" for label, value in identity.items() if value],
        [f"{label}: {value}" for label, value in draft.items() if value] + [f"Note: {flag}" for flag in record.flags],
        [f"Image: {i.path} ({i.view or 'no view'}, {'used' if i.used else 'not used'})" for i in record.images]
        + [f"Model: {record.model.name} {record.model.hash[:12]} on {record.backend}"],
    ]
    return "\n\n".join("\n".join(map(printable, lines)) for lines in paragraphs) + "\n"


def write_texts(folder: Path, records: Sequence[Record]) -> None:
    folder.mkdir(0o700, exist_ok=True)
    stale = {path for path in folder.iterdir() if OURS.fullmatch(path.name)}
    for record in records:
        path = folder / f"{file_stem(record.study)}.txt"
        stale.discard(path)
        with replacing(path, sync=False) as file:
            file.write(as_text(record).encode())
    for path in stale:
        path.unlink()
