"""What goes into the drafter for one study, and what comes out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from tksg.arrays import Floats
from tksg.records import Finding, Measurements, Projection, Similar, Triage, View


@dataclass(frozen=True)
class StudyPictures:
    """One study's pictures, each (picture_side, picture_side) in [0, 1] with bone bright, the preferred ones first."""

    pictures: Sequence[Floats]
    patient: str | None = None  # this patient's reports are never retrieved
    projection: str = ""  # AP or PA, where it is known
    routine: bool = True  # false where a film is missing from `pictures`, or a tag's objection was overruled
    indication: str = ""


@dataclass(frozen=True)
class ImageResult:
    """What the drafter made of one picture."""

    view: View | None  # None where it is not a chest film, or the bundle has no chest check
    used: bool
    problem: str | None = None  # why it cannot be read, in a sentence
    projection: Projection | None = None


@dataclass(frozen=True)
class Draft:
    """The drafter's answer for one study. Unless it is `reported`, only `reason` and `images` are filled."""

    status: Literal["reported", "refused", "failed"]
    images: list[ImageResult]  # one for each picture, in order
    reason: str | None = None
    draft: str | None = None
    report: str | None = None
    impression: str | None = None
    triage: Triage | None = None
    findings: dict[str, Finding] = field(default_factory=dict)
    priority: float | None = None
    measurements: Measurements = field(default_factory=Measurements)
    not_shown: list[str] = field(default_factory=list)
    not_assessed: list[str] = field(default_factory=list)
    keywords: list[str] = field(default_factory=list)
    similar: list[Similar] = field(default_factory=list)
    chain: dict[str, str] | None = None  # the six CoMT answers
    flags: list[str] = field(default_factory=list)
