"""The chest check: whether a picture is an upright chest film, which view it is, and which of a study's are used.

Two heads vote on the `Kind` of a picture: a small network on its outline, and a linear one on the trunk's features.
The distance from known chest films is the backstop for pictures unlike anything that the heads have seen.
Pooled features cannot tell left from right, so the trunk's vote on mirroring has a head of its own.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from enum import IntEnum
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tksg.arrays import Floats
from tksg.drafting.chest_check.outline import MIRROR, outline, resized
from tksg.errors import TksgError
from tksg.records import View

FORMAT = 1  # of the arrays, and of the outline that they are fitted to
VIEWS: tuple[View, View] = ("frontal", "lateral")
MIRROR_ODDS = -1.5  # log odds from which a film is flagged: a needless flag costs less than a wrong side
FAULT_ODDS = 2  # log odds against "no chest" from which a refusal names the fault


class Kind(IntEnum):
    FRONTAL = 0
    MIRRORED = 1
    LATERAL = 2
    UPSIDE_DOWN = 3
    SIDEWAYS = 4
    NEGATIVE = 5
    OTHER = 6


BLANK = "The image is blank."
NOISE = "The image shows only noise."
PROBLEMS = {
    Kind.UPSIDE_DOWN: "The film looks upside down. Turn it upright and export it again.",
    Kind.SIDEWAYS: "The film looks turned sideways. Turn it upright and export it again.",
    Kind.NEGATIVE: "The film looks like a negative, with dark bones. Export it again with the bones bright.",
    Kind.OTHER: "The image does not look like a chest X-ray.",
}
AS_IN_A_MIRROR = [Kind.MIRRORED, Kind.FRONTAL, *list(Kind)[2:]]


@dataclass(frozen=True)
class Verdict:
    view: View | None  # None where there is a problem
    problem: str | None = None  # why the picture cannot be read, in a sentence
    mirrored: bool = False  # a frontal film whose heart may be on the patient's right: flipped, or dextrocardia


@dataclass(frozen=True)
class Evidence:
    view: int  # in VIEWS: the likelier one, if this is a chest film
    odds: float  # log odds of an upright chest film
    distance: float  # from the known films of that view; about 1 for one of them
    mirror_odds: float
    fault: Kind  # the likeliest reason, if it is refused


def pooled(features: Floats) -> Floats:
    """(patches, width) -> (width,), of length 1."""
    mean = features.mean(0, dtype=np.float32)
    return cast(Floats, mean / (np.linalg.norm(mean) + 1e-6))


def lopsided(features: Floats) -> Floats:
    """(patches, width) -> (2 * width,): one side less the other, in the upper half and then in the lower."""
    side = math.isqrt(len(features))
    across = np.sign(np.arange(side, dtype=np.float32) - (side - 1) / 2) / len(features)
    rows = across @ features.reshape(side, side, -1)
    return np.concatenate([rows[: side // 2].sum(0), rows[side // 2 :].sum(0)])


@dataclass(frozen=True)
class Heads:
    outline_hidden: Floats  # (outline + 1, hidden). In each layer, the last row is the bias
    outline_output: Floats  # (hidden + 1, kinds)
    trunk_output: Floats  # (width + 1, kinds)
    trunk_mirror: Floats  # (2 * width,)
    centres: Floats  # (views, width): the mean of the pooled features
    axes: Floats  # (views, components, width): their principal axes
    deviations: Floats  # (views, components + 1): along each axis, then along any other

    def weigh(self, picture: Floats, features: Floats) -> Evidence:
        shape, summary = outline(picture), pooled(features)
        hidden = np.maximum(_layer(np.stack([shape, shape[MIRROR]]), self.outline_hidden), 0)
        seen, reflected = _layer(hidden, self.outline_output)
        layout = (seen + reflected[AS_IN_A_MIRROR]) / 2  # the same verdict whichever way a film faces
        votes = layout / 2 + _layer(summary, self.trunk_output)  # the network is the more overconfident
        chest, refused = votes[: Kind.UPSIDE_DOWN], votes[Kind.UPSIDE_DOWN :]
        view = int(chest.argmax() == Kind.LATERAL)

        offset = summary - self.centres[view]
        along = _product("cw,w->c", self.axes[view], offset)
        spans = np.append(along, np.linalg.norm(offset - _product("c,cw->w", along, self.axes[view])))
        return Evidence(
            view,
            odds=float(np.logaddexp.reduce(chest) - np.logaddexp.reduce(refused)),
            distance=float(np.linalg.norm(spans / self.deviations[view]) / np.sqrt(len(summary))),
            mirror_odds=float(layout[Kind.MIRRORED] - layout[Kind.FRONTAL] + lopsided(features) @ self.trunk_mirror),
            fault=_fault(votes),
        )


def _product(subscripts: str, first: Floats, second: Floats) -> Floats:
    """Not `@`: OpenBLAS would wake its threads, which then spin for 0.1 s on the cores that the model needs."""
    return np.asarray(np.einsum(subscripts, first, second))


def _layer(inputs: Floats, weights: Floats) -> Floats:
    return np.asarray(_product("...i,io->...o", inputs, weights[:-1]) + weights[-1])


def _fault(votes: Floats) -> Kind:
    best = Kind(int(votes.argmax()))
    return best if best in PROBLEMS and votes[best] > votes[Kind.OTHER] + FAULT_ODDS else Kind.OTHER


class Screen:
    """`arrays` are the fields of `Heads`, with `format` and, for each view, `least_odds` and `most_distance`."""

    def __init__(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        if not np.array_equal(arrays.get("format", ()), [FORMAT]):
            raise TksgError("The bundle's chest check is of another version of tksg. Refit it with tksg calibrate.")
        self._heads = Heads(*(arrays[field.name].astype(np.float32) for field in fields(Heads)))
        self._least_odds, self._most_distance = arrays["least_odds"], arrays["most_distance"]

    def judge(self, picture: Floats, features: Floats) -> Verdict:
        """`picture` is (side, side) in [0, 1]; `features` (patches, width) is the trunk's output for it."""
        if problem := emptiness(picture):
            return Verdict(None, problem)
        if not np.isfinite(features).all():
            return Verdict(None, PROBLEMS[Kind.OTHER])
        found = self._heads.weigh(picture, features)
        if not (found.odds >= self._least_odds[found.view] and found.distance <= self._most_distance[found.view]):
            return Verdict(None, PROBLEMS[found.fault])
        view = VIEWS[found.view]
        return Verdict(view, mirrored=view == "frontal" and found.mirror_odds > MIRROR_ODDS)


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
