"""What the chest check says of a picture, and which of a study's pictures are then used."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tksg.arrays import Floats
from tksg.drafting.anatomy import Anatomy
from tksg.drafting.chest_check.network import Kind, resized
from tksg.records import Projection, View

BLANK = "The image is blank."
NOISE = "The image shows only noise."
PROBLEMS = {
    Kind.UPSIDE_DOWN: "The film looks upside down. Turn it upright and export it again.",
    Kind.SIDEWAYS: "The film looks turned sideways. Turn it upright and export it again.",
    Kind.NEGATIVE: "The film looks like a negative, with dark bones. Export it again with the bones bright.",
    Kind.CHILD: "The film looks like a young child's chest, and the model is for adults.",
    Kind.OTHER: "The image does not look like a chest X-ray.",
}


@dataclass(frozen=True)
class Verdict:
    view: View | None  # None where there is a problem
    problem: str | None = None  # why the picture cannot be read, in a sentence
    mirrored: bool = False  # a frontal film whose heart may be on the patient's right: flipped, or dextrocardia
    projection: Projection | None = None  # of a frontal film, by its pixels
    anatomy: Anatomy | None = None  # of a frontal film


def emptiness(picture: Floats) -> str | None:
    """The problem of a picture that shows nothing at all."""
    coarse = resized(picture, len(picture) // 8)
    ranks = np.linspace(0, 100, coarse.size)  # np.percentile takes 20 ms to import what it needs
    dark, bright = np.interp((3, 97), ranks, np.sort(coarse, None))  # a blank film may still carry a marker
    if bright - dark < 2 / 255:
        return BLANK
    # Averaging 8 x 8 pixels leaves an eighth of white noise, and nearly all of a film.
    return NOISE if coarse.std() < picture.std() / 5 else None


def choose(verdicts: Sequence[Verdict]) -> list[int]:
    """The one or two pictures that a study is read from, or none where it has no acceptable frontal film.

    The first is the earliest frontal film, a possibly mirrored one only where there is no other. The second is the
    earliest lateral film or, failing that, the next frontal film that faces the same way.
    """
    frontals = [index for index, verdict in enumerate(verdicts) if verdict.view == "frontal" and not verdict.problem]
    laterals = [index for index, verdict in enumerate(verdicts) if verdict.view == "lateral" and not verdict.problem]
    frontals = [index for index in frontals if not verdicts[index].mirrored] or frontals
    return [frontals[0], *laterals, *frontals[1:]][:2] if frontals else []


def refusal(verdicts: Sequence[Verdict]) -> str:
    """Why `choose` found nothing to use."""
    problems = list(dict.fromkeys(verdict.problem for verdict in verdicts if verdict.problem))
    if len(verdicts) == 1 and problems:
        return problems[0]
    if verdicts and not problems:
        return "The study has no frontal film, and a lateral film alone cannot be read."
    return " ".join(["The study has no frontal chest film that can be read.", *problems])
