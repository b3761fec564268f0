"""Which files form a study. Two patients are never merged."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Literal

from tksg.inputs.manifests import Entry
from tksg.inputs.sources import Source

Group = Literal["file", "folder"]

IDENTITY = ("patient_id", "issuer", "institution", "name_digest", "birth_date", "sex")
SEPARATED = "Other images are filed under the same study but differ in the patient's identity; they were kept apart."


@dataclass(frozen=True, slots=True)
class Study:
    id: str
    sources: tuple[Source, ...]  # the preferred ones first
    uid: str | None = None
    patient_id: str | None = None
    issuer: str | None = None
    accession: str | None = None
    study_datetime: str | None = None
    flags: tuple[str, ...] = ()


def group_studies(
    sources: Iterable[Source], names: Mapping[str, str], group: Group = "file", entries: Sequence[Entry] = ()
) -> list[Study]:
    """`names` gives each file's path below PATH. The result does not depend on the order of the files."""
    listed = {str(image): entry for entry in entries for image in entry.images}
    rows = {path: row for row, path in enumerate(listed)}
    groups: dict[tuple[str, bool], list[Source]] = defaultdict(list)
    for source in sorted(sources, key=lambda source: (rows.get(source.path, 0), source.path)):
        if entry := listed.get(source.path):
            key = entry.study
        elif source.tags.study_uid:
            key = source.tags.study_uid
        else:
            key = source.path if group == "file" else str(PurePath(source.path).parent)
        groups[key, bool(entry)].append(source)

    studies = []
    for members in groups.values():
        if entry := listed.get(members[0].path):
            name = entry.study
        elif group == "file":
            name = names[members[0].path]
        else:  # the files directly in PATH go by its name
            name = names[members[0].path].rpartition("/")[0] or PurePath(members[0].path).parent.name
        patients = _patients(members)
        flags = (SEPARATED,) if len(patients) > 1 else ()
        studies += [_study(name, files, entry, flags) for files in patients]

    counts = Counter(study.id for study in studies)
    studies = [replace(s, id=f"{s.id}~{_digest(s)}") if counts[s.id] > 1 else s for s in studies]
    return sorted(studies, key=lambda study: study.id)


def _patients(sources: list[Source]) -> list[list[Source]]:
    """Part the files by each attribute on which two of them disagree. An empty one disagrees with none."""
    disputed = [name for name in IDENTITY if len({getattr(s.tags, name) for s in sources} - {""}) > 1]
    patients = defaultdict(list)
    for source in sources:
        patients[tuple(getattr(source.tags, name) for name in disputed)].append(source)
    return list(patients.values())


def _study(name: str, sources: list[Source], entry: Entry | None, flags: tuple[str, ...]) -> Study:
    if not entry:  # whose rows give the order. Elsewhere, a retake replaces the film before it.
        sources.sort(key=lambda source: source.tags.acquired, reverse=True)
        sources.sort(key=lambda source: source.tags.derivation)

    def tag(attribute: str) -> str | None:
        return next(filter(None, (getattr(source.tags, attribute) for source in sources)), None)

    uids = {source.tags.study_uid for source in sources} - {""}
    uid = tag("study_uid") if len(uids) == 1 else None
    if len(uids) > 1:
        flags += ("The manifest joins images from different DICOM studies.",)
    if entry and entry.patient and tag("patient_id") not in (None, entry.patient):
        flags += (f"The manifest gives another patient id than the tags: {entry.patient}.",)
    for attribute in sorted({attribute for source in sources for attribute in source.tags.invalid}):
        flags += (f"The {attribute} in the tags is not valid DICOM.",)
    return Study(
        id=uid or name,
        sources=tuple(sources),
        uid=uid,
        patient_id=tag("patient_id") or (entry and entry.patient) or None,
        issuer=tag("issuer") or tag("institution"),
        accession=tag("accession") or (entry and entry.accession) or None,
        study_datetime=tag("study_datetime") or (entry and entry.study_datetime) or None,
        flags=flags,
    )


def _digest(study: Study) -> str:
    first = min(source.path for source in study.sources)
    return hashlib.sha256(ascii(first).encode()).hexdigest()[:8]
