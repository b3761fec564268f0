"""reports.csv and reports.xlsx: one row for each study, in the order of their accession numbers."""

import re
from collections.abc import Sequence
from pathlib import Path

from tksg.outputs.wording import not_assessed
from tksg.records import Record
from tksg.tables import write_table


def write_spreadsheet(path: Path, records: Sequence[Record], *_: object) -> None:
    """A finding has a column of probabilities if any record assesses it."""
    findings = list(dict.fromkeys(name for record in records for name in _assessed(record)))
    rows = [_row(record, findings) for record in sorted(records, key=_order)]
    write_table(path, list(rows[0]) if rows else ["study"], (row.values() for row in rows))


def _order(record: Record) -> tuple[bool, str]:
    """A9 comes before A10. Studies with no accession number come last, by their ids."""
    return not record.accession, re.sub(r"\d+", lambda digits: digits[0].zfill(24), record.accession or record.study)


def _assessed(record: Record) -> list[str]:
    return [name for name in record.findings if name not in record.not_assessed]


def _row(record: Record, findings: Sequence[str]) -> dict[str, object]:
    assessed = _assessed(record)
    views = (" ".join(filter(None, (image.projection, image.view))) for image in record.images if image.used)
    return {
        **{name: getattr(record, name) for name in ("study", "patient_id", "accession", "study_datetime")},
        "views": " | ".join(filter(None, views)),
        **{name: getattr(record, name) for name in ("status", "reason", "triage", "priority", "impression", "report")},
        "notice": record.notice,
        "present": " | ".join(record.present),
        "not_assessed": " | ".join(not_assessed(record)),
        "flags": " ".join(record.flags),
        **{name: round(record.findings[name].probability, 4) if name in assessed else None for name in findings},
        "images": " | ".join(image.path for image in record.images),
        "model": f"{record.model.name} {record.model.hash}",
        "backend": record.backend,
        "version": record.version,
    }
