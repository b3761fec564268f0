"""One record for a study whose films could not be read together. The output folder and the service share this rule."""

from dataclasses import replace

from tksg.drafting.writer import Facts, Writer
from tksg.findings import NO_FINDING, TABLE
from tksg.language.labeler import Labeler
from tksg.records import Finding, Image, Record, State, Triage

IN_PARTS = (
    "The study's films came in parts and were not read together. "
    "Each finding has the more worrying of the states that the parts gave it."
)
WORRY: dict[State, int] = {"absent": 0, "not assessed": 1, "indeterminate": 2, "possible": 3, "present": 4}
TRIAGES: tuple[Triage | None, ...] = (None, "likely normal", "review", "abnormal")
HEART = "Cardiomegaly"  # the finding that the measurements go with
_PLACE = ("side", "zone")
_IDENTITY = ("study_uid", "patient_id", "patient_issuer", "accession", "study_datetime", "sex", "age", "indication")


def merged(earlier: Record, new: Record, writer: Writer | None = None) -> Record:
    """The more worrying state of each finding, and the more worrying triage, in text that is written anew.

    It is never `likely normal`, since that needs every film in one reading. A part that was refused or failed takes
    nothing away from the other. The study id and the fingerprint are those of `new`. `writer` is the drafter's, which
    has the bundle's findings and the site's style.
    """
    lead, other = sorted((new, earlier), key=_gravity, reverse=True)
    record = replace(
        lead,
        **{name: getattr(new, name) or getattr(earlier, name) for name in _IDENTITY},
        study=new.study,
        images=_images(lead, other, new),
        duplicates=list(dict.fromkeys([*earlier.duplicates, *new.duplicates])),
        fingerprint=new.fingerprint,
        migrated_from=None,
    )
    if lead.status != "reported":
        return record
    flags = [*lead.flags, *other.flags, IN_PARTS]
    if other.status == "reported":
        record = _with_findings_of(other, record)
    else:
        flags.append(f"A part of the study was not read. {other.reason}")
    triage: Triage = "abnormal" if lead.triage == "abnormal" else "review"
    flags = [flag for flag in dict.fromkeys(flags) if not flag.startswith("The draft rests on")]
    return _rewritten(replace(record, triage=triage, flags=flags), writer)


def _gravity(record: Record) -> tuple[int, float, int, bool]:
    return TRIAGES.index(record.triage), record.priority or 0, len(record.present), record.status == "failed"


def _images(lead: Record, other: Record, new: Record) -> list[Image]:
    """The lead's come first, so that the first frontal film is the one that the boxes lie on."""
    paths = {image.digest: image.path for image in new.images if image.digest}
    images: dict[str, Image] = {}
    for image in (*lead.images, *other.images):
        first = images.setdefault(key := image.digest or image.path, image)
        images[key] = replace(first, path=paths.get(key, first.path), used=first.used or image.used)
    return list(images.values())


def _with_findings_of(other: Record, lead: Record) -> Record:
    findings = {
        name: _worse(name, lead.findings.get(name), other.findings.get(name)) for name in lead.findings | other.findings
    }
    measurements = lead.measurements
    if HEART in findings and findings[HEART] != lead.findings.get(HEART):
        measurements = replace(other.measurements, heart_line=None, chest_line=None)
    unassessed = [name for name, finding in findings.items() if finding.state == "not assessed"]
    return replace(
        lead,
        findings=findings,
        priority=max((part.priority for part in (lead, other) if part.priority is not None), default=None),
        measurements=measurements,
        not_shown=list(dict.fromkeys([*lead.not_shown, *other.not_shown])),
        not_assessed=[*unassessed, *(name for name in lead.not_assessed if name not in findings)],
    )


def _worse(name: str, lead: Finding | None, other: Finding | None) -> Finding:
    """None is a finding that the part's model does not know. Boxes on the other part's film are dropped."""
    other = other and replace(other, boxes=())
    if not (lead and other):
        known = lead or other
        assert known
        return replace(known, state="not assessed") if known.state == "absent" and name != NO_FINDING else known
    if name == NO_FINDING:
        return min(lead, other, key=lambda finding: (finding.state != "absent", finding.probability))
    worse = other if WORRY[other.state] > WORRY[lead.state] else lead
    if lead.present and other.present:  # a place that the parts dispute is left unsaid
        side, zone = (getattr(lead, key) if getattr(lead, key) == getattr(other, key) else None for key in _PLACE)
        worse = replace(worse, side=side, zone=zone)
    return worse


def _rewritten(record: Record, writer: Writer | None) -> Record:
    written = (writer or Writer(TABLE, Labeler())).write(Facts.of(record))
    return replace(
        record, draft=written.draft, report=written.report, impression=written.impression, chain=written.chain
    )
