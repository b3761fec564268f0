"""What the reading page is told of a folder and of a study."""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import Any

from tksg.errors import printable
from tksg.findings import NO_FINDING, TABLE
from tksg.outputs.wording import parts
from tksg.records import Finding, Image, Record, Skipped

Data = dict[str, Any]

GROUPS = ("failed", "refused", "abnormal", "review", "likely normal")
MAX_SKIPPED = 500  # listed on the page
OPTION = re.compile(r" If the tags are wrong, use --ignore-tag \S+")  # in records of version 1


def key(study: str) -> str:
    """Stands for a study in an address, where its id could name the patient."""
    return hashlib.sha256(ascii(study).encode()).hexdigest()[:16]


def by_urgency(records: Iterable[Record]) -> list[Record]:
    """Unread studies first, then by triage, then by priority. Records with no priority go by their findings."""

    def rank(record: Record) -> tuple[int, float, float, float, str]:
        urgency = max((TABLE[name].urgency for name in record.present if name in TABLE), default=0)
        assessed = (f for name, f in record.findings.items() if name != NO_FINDING and f.state != "not assessed")
        likeliest = max((finding.probability for finding in assessed), default=0)
        return GROUPS.index(_group(record)), -(record.priority or 0), -urgency, -likeliest, record.study

    return sorted(records, key=rank)


def listing(ordered: Sequence[Record], skipped: Sequence[Skipped]) -> Data:
    reported = [record for record in ordered if record.status == "reported"]
    unassessed = Counter(name for record in reported for name in record.not_assessed)
    return {
        "rows": list(map(row, ordered)),
        "groups": GROUPS,
        "nouns": {name: definition.noun for name, definition in TABLE.items()},
        "unassessed": {name: count == len(reported) for name, count in unassessed.items()},  # whether in every study
        "skipped": [(printable(entry.path), entry.reason) for entry in skipped[:MAX_SKIPPED]],
        "skippedCount": len(skipped),
    }


def row(record: Record) -> Data:
    """What the list shows and searches."""
    unused = sum(not image.used for image in record.images) if record.status == "reported" else 0
    states = {name: finding.state for name, finding in record.findings.items() if name != NO_FINDING}
    return _filled(
        key=key(record.study),
        study=printable(record.study),
        patient=printable(record.patient_id or ""),
        issuer=printable(record.patient_issuer or ""),
        accession=printable(record.accession or ""),
        date=record.study_datetime,
        person=", ".join(filter(None, [record.sex, None if record.age is None else f"{record.age} y"])),
        group=_group(record),
        priority=record.priority,
        found={name: state for name, state in states.items() if record.findings[name].present},
        open=[name for name, state in states.items() if state == "indeterminate"],
        reason=_for_a_reader(record.reason),
        notShown=record.not_shown,
        unused=unused or None,
        draft=draft_text(record),
    )


def details(record: Record, pictures: Sequence[bytes]) -> Data:
    """The rest of a study. `pictures` has a JPEG for each of its images, which is empty where there is none."""
    films = [_film(*numbered, picture) for numbered, picture in zip(enumerate(record.images), pictures, strict=True)]
    films.sort(key=lambda film: (not film["used"], film.get("view") != "frontal"))
    measured = record.measurements
    return _filled(
        films=films,
        findings={name: _finding(finding) for name, finding in record.findings.items() if name != NO_FINDING},
        ratio=measured.cardiothoracic_ratio,
        lines=_filled(Heart=measured.heart_line, Chest=measured.chest_line),
        notAssessed=record.not_assessed,
        flags=record.flags,
        chain=_filled(**record.chain or {}),
        keywords=record.keywords,
        duplicates=[printable(duplicate.path) for duplicate in record.duplicates],
        model=record.model.name,
    )


def draft_text(record: Record) -> str:
    """A record of version 1 has only its parts."""
    lines = record.draft.split("\n") if record.draft else []
    lines = lines or [line for part in parts(record).values() for line in (f"{part.heading}:", *part.lines)]
    return "\n".join(map(printable, lines))


def _film(number: int, image: Image, jpeg: bytes) -> Data:
    return _filled(
        number=number,
        path=printable(image.path),
        name=printable(PurePath(image.path).name),
        view=image.view,
        projection=image.projection,
        used=image.used,
        reason=_for_a_reader(image.reason),
        jpeg=base64.b64encode(jpeg).decode(),
    )


def _finding(finding: Finding) -> Data:
    return _filled(
        state=finding.state,
        probability=finding.probability,
        side=finding.side,
        zone=finding.zone,
        boxes=list(finding.boxes),
        absent=finding.absent_below,
        possible=finding.possible_from,
        present=finding.present_from,
    )


def _group(record: Record) -> str:
    return record.triage or "review" if record.status == "reported" else record.status


def _for_a_reader(reason: str | None) -> str:
    return OPTION.sub("", reason or "")


def _filled(**fields: object) -> Data:
    """Without what is empty, which would be much of a large folder's page."""
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}
