"""A plain text for each study, for files and for the terminal."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tksg.atomic_files import PRIVATE_FOLDER, replacing
from tksg.errors import printable
from tksg.outputs.layout import STUDY_FILE, file_stem
from tksg.outputs.wording import not_assessed, parts
from tksg.records import Record


def as_text(record: Record) -> str:
    identity = {
        "Study": record.study,
        "Patient": record.patient_id,
        "Issuer": record.patient_issuer,
        "Accession": record.accession,
        "Date": record.study_datetime,
    }
    verdict = {
        f"NOT READ ({record.status})": record.reason,
        "Triage": record.triage,
        "Not assessed": ", ".join(not_assessed(record)),
    }
    paragraphs = [
        [record.notice],
        [f"{label}: {value}" for label, value in identity.items() if value],
        list(_sections(record)),
        [f"{label}: {value}" for label, value in verdict.items() if value] + [f"Note: {flag}" for flag in record.flags],
        [f"Image: {i.path} ({i.view or 'no view'}, {'used' if i.used else 'not used'})" for i in record.images]
        + [f"Model: {record.model.name} {record.model.hash[:12]} on {record.backend}"],
    ]
    return "\n\n".join("\n".join(map(printable, lines)) for lines in paragraphs if lines) + "\n"


def _sections(record: Record) -> Iterator[str]:
    for section, part in parts(record).items():
        if record.draft and section in ("Findings", "Impression"):
            yield from (f"{part.heading}:", *part.lines)
        else:
            yield f"{part.heading}: {' '.join(part.lines)}"


def write_texts(folder: Path, records: Sequence[Record], *_: object) -> None:
    folder.mkdir(PRIVATE_FOLDER, exist_ok=True)
    stale = {path for path in folder.glob("*.txt") if STUDY_FILE.fullmatch(path.name)}
    for record in records:
        path = folder / f"{file_stem(record.study, record.accession)}.txt"
        stale.discard(path)
        with replacing(path, sync=False) as file:
            file.write(as_text(record).encode())
    for path in stale:
        path.unlink()
