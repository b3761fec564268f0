"""What the headers alone rule out. The pixels are judged later, by the engine."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Literal

from tksg.inputs.sources import MIN_SIDE, TOO_SMALL, Problem, Source, Tags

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


def objections(tags: Tags) -> dict[Rule, str]:
    found: dict[Rule, str] = {}
    if tags.modality not in RADIOGRAPHS:
        found["modality"] = f"The tags say that this is not a radiograph (modality {tags.modality})."
    if OTHER_PART.search(tags.body_part) and ("SPINE" in tags.body_part or not CHEST.search(tags.body_part)):
        found["body-part"] = f"The tags say that this is not a chest film (body part {tags.body_part})."
    if tags.age is not None and tags.age < ADULT:
        found["age"] = f"The tags say that the patient is a child (age {tags.age}); the model has seen only adults."
    return found


def ruled_out(sources: Sequence[Source], ignored: Collection[Rule]) -> dict[Source, Problem]:
    """The files of one study that are not decoded, and why."""
    age = min((source.tags.age for source in sources if source.tags.age is not None), default=None)
    problems = {source: _problem(source, age, ignored) for source in sources}
    usable = sum(not problem for problem in problems.values())
    reason = f"The study has {usable} images; the limit is {MAX_IMAGES}. Check how they were grouped."
    excess = Problem("refused", reason) if usable > MAX_IMAGES else None
    return {source: found for source, problem in problems.items() if (found := problem or excess)}


def _problem(source: Source, age: int | None, ignored: Collection[Rule]) -> Problem | None:
    for rule, objection in objections(replace(source.tags, age=age)).items():
        if rule not in ignored:
            return Problem("refused", f"{objection} If the tags are wrong, use --ignore-tag {rule}.")
    if source.tags.for_processing:
        return Problem("refused", FOR_PROCESSING)
    return source.problem or (Problem("refused", TOO_SMALL) if min(source.size) < MIN_SIDE else None)
