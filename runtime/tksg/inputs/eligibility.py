"""What the headers alone rule out: a file, or clearing a study. The pixels are judged later, by the drafter."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tksg.inputs.conventions import A_CHILD, NOT_A_CHEST, NOT_A_RADIOGRAPH
from tksg.inputs.grouping import Study
from tksg.inputs.sources import MIN_SIDE, TOO_SMALL, Kind, Problem, Source, Tags

Rule = Literal["modality", "body-part", "age"]

ADULT = 18
MAX_IMAGES = 32
RADIOGRAPHS = {"", "CR", "DX", "DR", "RG", "XR", "OT", "SC"}
# Sites write the body part freely and in their own language, so only a known other part counts (PS3.16 Annex L).
CHEST = re.compile(r"CHEST|TH?ORA[XC]|LUNG|CXR")
OTHER_PART = re.compile(
    r"ABDOM|EXTREM|SPINE|PELVI|CLAVIC|SCAPUL|HUMER|FEMUR|TIBIA|FIBULA|CALCAN|PATELL|MANDIB|MAXILL|SACR|COCCYX|LUMBAR|"
    r"(?<![A-Z])(ANKLE|ARM|BRAIN|BREAST|ELBOW|FACE|FEET|FINGER|FOOT|FOREARM|HAND|HEAD|HIP|JAW|KIDNEY|KNEE|KUB|LEG|LIVER|"
    r"NECK|NOSE|ORBIT|RADIUS|SHOULDER|SINUS|SKULL|THIGH|THUMB|TMJ|TOE|ULNA|UPPERARM|WHOLE ?BODY|WRIST)S?(?![A-Z])"
)
FOR_PROCESSING = "This is raw detector data (FOR PROCESSING). Export the image FOR PRESENTATION."
CAPTURE = "This is a secondary capture, such as another tool's picture. The study's own films are read instead."
NO_VIEW: dict[Kind, str] = {  # why an image is left out of a study that has a film
    "subtracted": "This image shows bone or soft tissue alone. The standard image is read instead.",
    "annotated": CAPTURE,
    "colour capture": CAPTURE,
    "capture": CAPTURE,
}
COPIES: set[Kind] = {"raw", "subtracted", "annotated", "colour capture"}  # show nothing that their film does not


@dataclass(frozen=True)
class Coverage:
    projection: str  # AP, PA or empty
    routine: bool  # whether the study may be called likely normal, as far as its files and tags go
    flags: list[str]  # why not, where the study's own flags and its images' reasons do not say


def objections(tags: Tags) -> dict[Rule, str]:
    found: dict[Rule, str] = {}
    if tags.modality not in RADIOGRAPHS:
        found["modality"] = f"{NOT_A_RADIOGRAPH} (modality {tags.modality})."
    if OTHER_PART.search(tags.body_part) and ("SPINE" in tags.body_part or not CHEST.search(tags.body_part)):
        found["body-part"] = f"{NOT_A_CHEST} (body part {tags.body_part})."
    if tags.age is not None and tags.age < ADULT:
        found["age"] = f"{A_CHILD} (age {tags.age}); the model has seen only adults."
    return found


def ruled_out(sources: Sequence[Source], ignored: Collection[Rule]) -> dict[Source, Problem]:
    """The files of one study that are not decoded, and why."""
    age = min((source.tags.age for source in sources if source.tags.age is not None), default=None)
    problems = {source: _problem(source, age, ignored) for source in sources}
    usable = [source for source in sources if not problems[source]]
    for better in ({"film"}, {"film", "capture"}):
        if any(source.tags.kind in better for source in usable):
            for source in sources:
                if source.tags.kind in NO_VIEW.keys() - better:
                    problems[source] = Problem("refused", NO_VIEW[source.tags.kind])
    count = sum(not problem for problem in problems.values())
    reason = f"The study has {count} images; the limit is {MAX_IMAGES}. Check how they were grouped."
    excess = Problem("refused", reason) if count > MAX_IMAGES else None
    return {source: found for source, problem in problems.items() if (found := problem or excess)}


def coverage(study: Study, read: Collection[Source], duplicates: Collection[Source] = ()) -> Coverage:
    """A study is routine if every film was read, there are at most two, and they are of a kind that was validated."""
    distinct = [source for source in study.sources if source not in duplicates]
    unread = [source.tags.kind for source in distinct if source not in read]
    whole = COPIES.issuperset(unread) and 2 * unread.count("raw") <= len(distinct)
    flags = {
        "A decubitus, lordotic, oblique, prone or expiration view was taken. The model is not validated on these.": (
            study.special_view
        ),
        "The draft rests on a processed or annotated picture, and not on the standard film.": any(
            source.tags.kind in ("subtracted", "annotated") for source in read
        ),
    }
    overruled = any(objections(source.tags) for source in distinct if source.tags.kind not in COPIES or source in read)
    routine = whole and len(read) <= 2 and not (overruled or study.doubts or any(flags.values()))
    return Coverage(study.projection, routine, [flag for flag, raised in flags.items() if raised])


def _problem(source: Source, age: int | None, ignored: Collection[Rule]) -> Problem | None:
    for rule, objection in objections(replace(source.tags, age=age)).items():
        if rule not in ignored:
            return Problem("refused", objection)
    if source.tags.kind == "raw":
        return Problem("refused", FOR_PROCESSING)
    return source.problem or (Problem("refused", TOO_SMALL) if min(source.size) < MIN_SIDE else None)
