"""Which of an output folder's records a new one replaces.

A record belongs to a study and its patient, never to a path. A draft stays until a better-founded one of the same
study replaces it.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from tksg.drafting.merging import IN_PARTS
from tksg.inputs.digests import file_digest
from tksg.outputs.journal import Change
from tksg.outputs.previews import Preview, alike
from tksg.records import Image, Record, Skipped

Grouping = Literal["file", "folder", "manifest"]
Previews = Callable[[Record], Sequence[Preview]]

UNREADABLE = "The files cannot be read now."
FEWER_FILMS = "This run found only some of the films, or grouped them otherwise."
NO_IDENTITY = "This run has no patient id or accession number for the films, as a manifest would give."
OTHER_MODEL = "Another model made the draft, and this run names none."
REFUSED = "This run refuses the films."
OTHER_FILM = "The draft rests on a film that this run did not use."
STARTER = "starter"


@dataclass(frozen=True)
class Run:
    """What the user asked for."""

    paths: Collection[str] = ()  # of all the files that it reads
    fingerprints: Collection[str] = ()  # of its studies
    grouping: Grouping = "file"
    model_named: bool = False
    forced: bool = False  # its drafts replace earlier ones even where those are better founded


@dataclass(frozen=True)
class Kept:
    """A new record that adds nothing, and the earlier ones that stay in its place."""

    record: Record
    earlier: Sequence[Record]
    reason: str

    @property
    def skipped(self) -> list[Skipped]:
        """Accounts for the files that are damaged, or that no record names."""
        named = {image.path for record in self.earlier for image in record.images}
        stays = f"The earlier draft of study {self.earlier[0].study} stays."
        return [
            Skipped(image.path, f"{image.reason if image.damaged else self.reason} {stays}")
            for image in self.record.images
            if image.damaged or image.path not in named
        ]


@dataclass
class _Pair:
    """An earlier record and a new one."""

    old: Record
    new: Record
    run: Run
    previews: Previews

    @cached_property
    def other_patient(self) -> bool:
        return _differ(self.old, self.new, "patient_id", "patient_issuer", "name_check", "sex", "age")

    @cached_property
    def films(self) -> list[tuple[Image, Image]]:
        """The films that both have."""
        return [(old, new) for old in self.old.images for new in self.new.images if self._same_film(old, new)]

    @cached_property
    def same_study(self) -> bool:
        """By their identities: a study UID or a manifest's id, and with it the patient or the accession number."""
        old, new = self.old, self.new
        if self.other_patient or _differ(old, new, "study_uid"):
            return False
        known = _agree(old, new, "patient_id") or _agree(old, new, "accession")
        if _agree(old, new, "study_uid"):
            return known or any(first.uid and first.uid == second.uid for first, second in self.films)
        listed = self.run.grouping == "manifest" and self.same_name
        return listed and known and not _differ(old, new, "accession", "study_datetime")

    @property
    def same_name(self) -> bool:
        return _name(self.old) == _name(self.new)

    @cached_property
    def related(self) -> bool:
        """Copies of one picture are two studies while both are in their places, as they would be in one run."""
        if self.same_study:  # unless this run reads the earlier films too, and has kept them apart from these
            return bool(self.films) or not any(i.path in self.run.paths and _in_place(i) for i in self.old.images)
        return any(
            old.path == new.path or (self.same_name and old.path not in self.run.paths) or not _in_place(old)
            for old, new in self.films
        )

    @property
    def covered(self) -> bool:
        """Whether the new record has every film that the old one could read."""
        whole = [old for old, new in self.films if not new.damaged]
        return all(image in whole or image.damaged for image in self.old.images)

    @property
    def further(self) -> list[Image]:
        """The films that only the new record has."""
        shared = [new for _, new in self.films]
        return [image for image in self.new.images if image not in shared]

    @cached_property
    def objection(self) -> str | None:
        """Why the new record cannot take the old one's place."""
        old, new = self.old, self.new
        if new.status == "failed" and old.status != "failed":
            return UNREADABLE
        if self.run.forced or self.other_patient:  # the very same films, whose patient has been corrected
            return None
        relisted = self.run.grouping == "manifest" and self.films and new.status == "reported"
        if not (self.covered or (relisted and IN_PARTS not in old.flags)):  # such a draft rests on several manifests
            return UNREADABLE if new.status == "failed" else FEWER_FILMS
        if any(getattr(old, name) and not getattr(new, name) for name in ("patient_id", "accession")):
            return NO_IDENTITY
        if old.status != "reported":
            return None
        if not self.further and new.model.name != old.model.name != STARTER and not self.run.model_named:
            return OTHER_MODEL
        if new.status == "refused":
            return REFUSED if self.further or new.model == old.model else None
        read = [first for first, second in self.films if second.used]
        passed_over = (first for first, _ in self.films if first.used and first.view != "lateral" and first not in read)
        return OTHER_FILM if any(passed_over) else None

    @property
    def mergeable(self) -> bool:
        """Without an identity, a reused name proves nothing unless every earlier film is still there."""
        same = self.same_study or (self.same_name and self.covered and not self.other_patient)
        return same and bool(self.further)

    def _same_film(self, old: Image, new: Image) -> bool:
        if old.digest and old.digest == new.digest:
            return old.path == new.path or not self.other_patient
        if _differ(self.old, self.new, "study_uid") or _differ(old, new, "uid"):
            return False
        if self.other_patient:  # the tags have been corrected in place, or this is another patient's disc
            return bool(old.uid and new.uid) and old.path == new.path and self._alike(old, new) is True
        if old.uid and new.uid:
            return True
        if old.damaged or new.damaged:
            failed_again = self.old.status == self.new.status == "failed" and self.same_name
            return old.path == new.path or (failed_again and not Path(old.path).exists())
        if old.digest:
            return False
        # Version 1 gave an image no digest.
        seen = self._alike(old, new)
        return Path(old.path).name == Path(new.path).name if seen is None else seen

    def _alike(self, old: Image, new: Image) -> bool | None:
        previews = [preview_of(image, record, self.previews) for image, record in ((old, self.old), (new, self.new))]
        return alike(*previews) if all(preview.thumbnail for preview in previews) else None


class Succession:
    """Finds a new record's predecessors by an index, so that the time for a study does not grow with the folder.

    Only the records of earlier runs are in the index, as two studies of one run are never one study.
    """

    def __init__(self, records: Mapping[str, Record]) -> None:
        self.records = records  # by study. The caller applies each change to them
        self._index: dict[str, list[Record]] = defaultdict(list)
        for record in records.values():
            for key in _keys(record):
                self._index[key].append(record)

    def with_uid(self, uid: str) -> list[Record]:
        return [record for record in self._candidates([uid]) if record.study_uid == uid]

    def settle(
        self, new: Record, run: Run, previews: Previews, merge: Callable[[Record, Record], Record]
    ) -> Change | Kept:
        candidates = [
            old
            for old in self._candidates(_keys(new))
            if old.fingerprint == new.fingerprint or old.fingerprint not in run.fingerprints
        ]
        pairs = [pair for old in candidates if (pair := _Pair(old, new, run, previews)).related]
        standing = [pair for pair in pairs if pair.objection and not pair.mergeable]
        if standing and all(any(image not in pair.further for pair in standing) for image in new.images):
            return Kept(new, [pair.old for pair in standing], standing[0].objection or "")
        replaced = [pair for pair in pairs if not pair.objection or pair.mergeable]
        record = replace(new, study=self._study_id(new, replaced, run))
        for pair in replaced:
            if pair.objection:
                record = merge(pair.old, record)
        return Change(record, [pair.old for pair in replaced])

    def _candidates(self, keys: Collection[str]) -> list[Record]:
        found = {record.study: record for key in keys for record in self._index.get(key, ())}
        return [found[study] for study in sorted(found) if self.records.get(study) is found[study]]

    def _study_id(self, new: Record, replaced: Sequence[_Pair], run: Run) -> str:
        """A study keeps its id when its files move. Another study of the same name gets a suffix."""
        for pair in replaced:
            regrouped = run.grouping == "folder" and any(first.path == second.path for first, second in pair.films)
            renamed = new.study_uid or run.grouping == "manifest" or regrouped
            if pair.same_name or (pair.old.status != "failed" and pair.covered and not (pair.further or renamed)):
                return pair.old.study
        free = new.study not in self.records or any(pair.old.study == new.study for pair in replaced)
        return new.study if free else f"{new.study}~{new.fingerprint[:8]}"


def preview_of(image: Image, record: Record, previews: Previews) -> Preview:
    found = (preview for other, preview in zip(record.images, previews(record), strict=False) if other == image)
    return next(found, Preview(image.path, ()))


def _keys(record: Record) -> list[str]:
    films = (key for image in record.images for key in (image.path, image.digest))
    return list(filter(None, (record.study_uid, _name(record), *films)))


def _name(record: Record) -> str:
    return re.sub(r"(~[0-9a-f]{8})+$", "", record.study)


def _in_place(image: Image) -> bool:
    return bool(image.digest) and file_digest(image.path) == image.digest


def _agree(first: object, second: object, name: str) -> bool:
    return getattr(first, name) is not None and not _differ(first, second, name) and getattr(second, name) is not None


def _differ(first: object, second: object, *names: str) -> bool:
    """What is unknown differs from nothing."""
    pairs = ((getattr(first, name), getattr(second, name)) for name in names)
    return any(None not in pair and len({"".join(str(value).upper().split()) for value in pair}) > 1 for pair in pairs)
