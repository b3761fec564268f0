"""reports.csv: one row per study."""

from collections.abc import Sequence
from pathlib import Path

from tksg.findings import FINDINGS
from tksg.outputs.wording import not_assessed
from tksg.records import Record
from tksg.tables import write_table

FIELDS = ("study", "patient_id", "accession", "study_datetime", "status", "reason", "triage", "impression", "report")


def write_spreadsheet(path: Path, records: Sequence[Record]) -> None:
    header = (*FIELDS, "notice", "present", "not_assessed", "flags", *FINDINGS, "images", "model", "backend", "version")
    write_table(path, header, map(_row, records))


def _row(record: Record) -> list[object]:
    assessed = {name: finding for name, finding in record.findings.items() if name not in record.not_assessed}
    return [
        *(getattr(record, name) for name in FIELDS),
        record.notice,
        " | ".join(record.present),
        " | ".join(not_assessed(record)),
        " ".join(record.flags),
        *(round(assessed[name].probability, 4) if name in assessed else None for name in FINDINGS),
        " | ".join(image.path for image in record.images),
        f"{record.model.name} {record.model.hash}",
        record.backend,
        record.version,
    ]
