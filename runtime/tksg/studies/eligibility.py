"""What the tags alone rule out. The pixels are judged later, by the engine."""

import re
from collections.abc import Collection
from typing import Literal

from tksg.reading.sources import Tags

Rule = Literal["modality", "body-part", "age"]

ADULT = 18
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


def refusal(tags: Tags, ignored: Collection[Rule]) -> str | None:
    """Why an image with these tags is not read."""
    for rule, objection in objections(tags).items():
        if rule not in ignored:
            return f"{objection} If the tags are wrong, use --ignore-tag {rule}."
    return FOR_PROCESSING if tags.for_processing else None
