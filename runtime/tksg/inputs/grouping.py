"""Which files form a study. Two patients are never merged."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Literal

from tksg.inputs.files import named_as_raster, read_sources
from tksg.inputs.manifests import Entry
from tksg.inputs.sources import Problem, Source, folded

Group = Literal["file", "folder"]

IDENTITY = ("patient_id", "issuer", "institution", "name_digest", "birth_date", "sex")
SEPARATED = "Other images are filed under the same study but differ in the patient's identity; they were kept apart."
NAMES = ("issuer", "institution")  # typed by hand
MOVED = "The images are not at the paths in the manifest. Files whose paths end alike were read in their place."
NOT_THE_PATIENTS = "The image is not at its path in the manifest, and the file whose path ends alike is another's."
BESIDE_DAMAGED = "A file beside the images is empty or damaged, and may be another film of this study."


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
    doubts: tuple[str, ...] = ()  # those of the flags that question whether these are the study's films, and all
    indication: str | None = None
    projection: str = ""  # AP, if any image or the manifest says so, or PA
    special_view: bool = False


def study_of(entry: Entry) -> Study:
    """One study of a manifest, with what the tags of its images say."""
    sources = read_sources(list(map(str, entry.images)))
    mixed = ("The manifest joins images of different patients.",) if len(_patients(sources)) > 1 else ()
    return _study(entry.study, sources, entry, mixed)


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
        doubts = (SEPARATED,) if len(patients) > 1 else ()
        studies += [_study(name, files, entry, doubts) for files in patients]
    if not entries:
        studies = _mark_incomplete(studies)

    counts = Counter(study.id for study in studies)
    studies = [replace(s, id=f"{s.id}~{_digest(s)}") if counts[s.id] > 1 else s for s in studies]
    return sorted(studies, key=lambda study: study.id)


def _patients(sources: list[Source]) -> list[list[Source]]:
    """Part the files by each attribute on which two of them disagree. An empty one disagrees with none."""

    def value(source: Source, name: str) -> str:
        written: str = getattr(source.tags, name)
        return folded(written) if name in NAMES else written

    disputed = [name for name in IDENTITY if len({value(source, name) for source in sources} - {""}) > 1]
    patients = defaultdict(list)
    for source in sources:
        patients[tuple(value(source, name) for name in disputed)].append(source)
    return list(patients.values())


def _study(name: str, sources: list[Source], entry: Entry | None, doubts: tuple[str, ...]) -> Study:
    if not entry:  # whose rows give the order. Elsewhere, a retake replaces the film before it.
        sources.sort(key=lambda source: source.tags.acquired, reverse=True)
        sources.sort(key=lambda source: source.tags.derivation)
    entry = entry or Entry(name, ())

    def tag(attribute: str) -> str | None:
        return next(filter(None, (getattr(source.tags, attribute) for source in sources)), None)

    uids = {source.tags.study_uid for source in sources} - {""}
    uid = tag("study_uid") if len(uids) == 1 else None
    if len(uids) > 1:
        doubts += ("The manifest joins images from different DICOM studies.",)
    claims = {"patient id": (entry.patient, tag("patient_id")), "accession number": (entry.accession, tag("accession"))}
    agrees = {what: ours.casefold() == theirs.casefold() for what, (ours, theirs) in claims.items() if ours and theirs}
    doubts += tuple(
        f"The manifest gives another {what} than the tags: {claims[what][0]}." for what in agrees if not agrees[what]
    )
    if entry.moved and not all(agrees.values()):
        sources = [replace(source, problem=Problem("failed", NOT_THE_PATIENTS)) for source in sources]
    elif entry.moved and not agrees:
        doubts += (MOVED,)

    films = [source.tags for source in sources if source.tags.kind == "film"] or [source.tags for source in sources]
    reasons = (entry.indication, *(reason for source in sources for reason in source.tags.reasons))
    distinct = {folded(reason): " ".join(reason.split()) for reason in reasons if folded(reason)}
    return Study(
        id=uid or name,
        sources=tuple(sources),
        uid=uid,
        patient_id=tag("patient_id") or entry.patient or None,
        issuer=tag("issuer") or tag("institution"),
        accession=tag("accession") or entry.accession or None,
        study_datetime=tag("study_datetime") or entry.study_datetime or None,
        flags=(*doubts, *sorted({flag for source in sources for flag in source.tags.flags})),
        doubts=doubts,
        indication="; ".join(distinct.values()) or None,
        projection=min(filter(None, (entry.projection, *(tags.projection for tags in films))), default=""),
        special_view=entry.special_view or any(tags.special_view for tags in films),
    )


def _mark_incomplete(studies: list[Study]) -> list[Study]:
    """A file that is damaged before its study UID may be a film of any DICOM study in its folder.

    A disc has a folder for each series, so the folder above counts too, if it holds only one patient's studies.
    """
    strays = [
        source
        for study in studies
        for source in study.sources
        if not study.uid and source.problem and source.problem.status == "failed" and not named_as_raster(source.path)
    ]
    if not strays:
        return studies
    within, below = defaultdict(list), defaultdict(list)
    for study in filter(lambda study: study.uid, studies):
        for folder in {PurePath(source.path).parent for source in study.sources}:
            within[folder].append(study)
            below[folder].append(study)
            below[folder.parent].append(study)
    suspects = set()
    for folder, patient in {(PurePath(source.path).parent, source.tags.patient_id) for source in strays}:
        near = within[folder]
        for above in (folder, folder.parent):
            if not near and len({study.patient_id for study in below[above]}) == 1:
                near = below[above]
        suspects |= {id(study) for study in near if (study.patient_id or patient).startswith(patient)}
    return [
        replace(s, flags=(BESIDE_DAMAGED, *s.flags), doubts=(BESIDE_DAMAGED, *s.doubts)) if id(s) in suspects else s
        for s in studies
    ]


def _digest(study: Study) -> str:
    first = min(source.path for source in study.sources)
    return hashlib.sha256(ascii(first).encode()).hexdigest()[:8]
