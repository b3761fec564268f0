"""A study's current draft, from the parts in which its images came, and from what the PACS has withdrawn."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial, reduce

from tksg.drafting.merging import merged
from tksg.drafting.writer import Writer
from tksg.records import Measurements, Record
from tksg.service.layout import digest
from tksg.service.ledger import Part, Patient, parse_name

WITHDRAWN = "The PACS has withdrawn a film that the earlier draft rested on. Send the study's films again."
CORRECTION = "If films were replaced, withdraw the wrong ones in the PACS, or ask IT to restart the study."


def is_known(files: set[str], parts: Sequence[Part], options: str) -> bool:
    """Whether drafting these images could add nothing to the parts."""
    covered = [part for part in parts if part.within(files)]
    if not covered:
        return any(part.holds(files) for part in parts)
    only, *others = covered
    return not others and only.files == files and only.options == options and only.status != "failed"


def with_part(parts: Sequence[Part], new: Part) -> list[Part]:
    """A part gives way to one that read all its images again, but a draft never gives way to a failure."""

    def stays(part: Part) -> bool:
        return not part.within(new.files) or (
            part.status == "reported" and (new.status == "failed" or new.passes_over(part))
        )

    return [*filter(stays, parts), new]


def without(parts: Sequence[Part], rejected: Collection[str]) -> list[Part]:
    """A part that rests on a rejected instance says nothing any more. Its other images count as unread."""
    left = []
    for part in parts:
        files = {name for name in part.files if parse_name(name).instance not in rejected}
        if files == part.files:
            left.append(part)
        elif files:
            images = [image for image in part.images if digest(image.uid) not in rejected]
            left.append(Part(files=files, images=images, record=_withdrawn(part.record).to_json()))
    return left


def current_draft(patient: Patient, writer: Writer | None) -> Record:
    if not patient.parts:
        return _withdrawn(patient.record)
    record = reduce(partial(merged, writer=writer), (Record.from_json(part.record) for part in patient.parts))
    return replace(record, flags=[*record.flags, CORRECTION]) if len(patient.parts) > 1 else record


def _withdrawn(line: str) -> Record:
    return replace(
        Record.from_json(line),
        status="refused",
        reason=WITHDRAWN,
        images=[],
        duplicates=[],
        draft=None,
        report=None,
        impression=None,
        triage=None,
        findings={},
        priority=None,
        measurements=Measurements(),
        not_shown=[],
        not_assessed=[],
        keywords=[],
        similar=[],
        chain=None,
        flags=[],
        migrated_from=None,
    )
