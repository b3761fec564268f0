"""The chest check: whether a picture is an upright chest film, which view it is, and which of a study's are used."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tksg.drafts import View
from tksg.pixels import Floats

NOT_CHEST = "The image does not look like a chest X-ray."


@dataclass(frozen=True)
class Verdict:
    view: View | None  # None where there is a problem
    problem: str | None = None  # why the picture cannot be read, in a sentence
    mirrored: bool = False  # a frontal film with the heart on the patient's right: flipped, or dextrocardia


KINDS = (
    Verdict("frontal"),
    Verdict("frontal", mirrored=True),
    Verdict("lateral"),
    Verdict(None, NOT_CHEST),
)


class Screen:
    def __init__(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self._arrays = {name: array.astype(np.float32) for name, array in arrays.items()}

    def judge(self, picture: Floats, features: Floats) -> Verdict:
        """`picture` is (side, side) in [0, 1]; `features` (patches, width) is the trunk's output for it."""
        if picture.std() < 1 / 255:
            return Verdict(None, "The image is blank.")
        return KINDS[int(np.argmax(features.mean(0) @ self._arrays["weights"] + self._arrays["bias"]))]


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
