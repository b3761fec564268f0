"""The labelled pictures that the chest check learns from, all made from unlabelled chest films."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from tksg.arrays import Floats
from tksg.drafting.chest_check.outline import resized
from tksg.drafting.chest_check.verdicts import Kind
from tksg.records import View
from tksg_calibration.chest_check.augmentation import (
    SIDE,
    cluttered,
    exported,
    framed,
    processed,
    repositioned,
    sickened,
    spread,
)
from tksg_calibration.chest_check.synthetic import NEGATIVES

Lesson = tuple[Floats, Kind]
FAULTS = (Kind.UPSIDE_DOWN, Kind.SIDEWAYS, Kind.NEGATIVE)


@dataclass(frozen=True)
class Film:
    grey: NDArray[np.uint8]  # thousands are held at once
    view: View | None = None

    @classmethod
    def of(cls, picture: Floats, view: View | None = None) -> "Film":
        return cls(np.round(255 * spread(resized(picture, SIDE))).astype(np.uint8), view)

    @property
    def picture(self) -> Floats:
        return self.grey.astype(np.float32) / 255


def varied(film: Film, rng: Generator) -> Floats:
    """The film as it is, or as another patient, machine and radiographer might have made it."""
    picture = film.picture
    if rng.random() < 0.25:
        return picture
    if film.view == "frontal" and rng.random() < 0.2:
        picture = sickened(picture, rng)
    if film.view == "lateral" and rng.random() < 0.25:  # leaning back in a bed or a chair
        x, y = rng.normal(0.5, 0.06, 2)
        picture = framed(picture, x, y, 0.85, 0.85, rng.uniform(-35, 35), cv2.BORDER_REPLICATE)
    elif rng.random() < 0.6:
        picture = repositioned(picture, rng)
    return cluttered(processed(picture, rng), rng)


def upright(picture: Floats, view: View | None, mirror: bool, rng: Generator) -> Lesson:
    kind = Kind.LATERAL if view == "lateral" else Kind.MIRRORED if mirror else Kind.FRONTAL
    return exported(np.ascontiguousarray(picture[:, ::-1]) if mirror else picture, rng), kind


def faulty(picture: Floats, fault: Kind, rng: Generator) -> Lesson:
    """Turned or negative. A negative film may be turned as well, and either may be mirrored."""
    turns = {Kind.UPSIDE_DOWN: 2, Kind.SIDEWAYS: rng.choice((1, 3)), Kind.NEGATIVE: rng.choice((0,) * 12 + (1, 2, 3))}
    picture = np.ascontiguousarray(np.rot90(picture[:, :: rng.choice((1, -1))], turns[fault]))
    if fault is not Kind.NEGATIVE:
        return exported(picture, rng), fault
    return exported(1 - picture, rng) if rng.random() < 0.5 else 1 - exported(picture, rng), fault


def other(film: Film, others: Sequence[Film], rng: Generator) -> Floats:
    """No chest film, but treated like one, so that the treatment gives nothing away."""
    if others and rng.random() < 0.3:
        picture = framed(others[int(rng.integers(len(others)))].picture, 0.5, 0.5, *rng.uniform(0.7, 1, 2))
    else:
        often = np.array(list(NEGATIVES.values()))
        picture = list(NEGATIVES)[rng.choice(len(often), p=often / often.sum())](film.picture, rng)
    picture = varied(Film.of(picture), rng)
    return 1 - picture if rng.random() < 0.06 else picture


def lessons(film: Film, others: Sequence[Film], rng: Generator) -> list[Lesson]:
    """Several pictures that differ only in what is to be learnt. One set in three is of no chest."""
    if rng.random() < 1 / 3:
        picture = other(film, others, rng)
        turned = np.ascontiguousarray(np.rot90(picture[:, ::-1], int(rng.integers(4))))
        return [
            (exported(np.ascontiguousarray(p), rng), Kind.OTHER) for p in (picture[:, :: rng.choice((1, -1))], turned)
        ]
    picture = varied(film, rng)
    sound = [upright(picture, film.view, mirror, rng) for mirror in (False, True)]
    return sound + [faulty(picture, FAULTS[index], rng) for index in rng.permutation(3)[:2]]


def lesson(film: Film, others: Sequence[Film], rng: Generator) -> Lesson:
    """One picture of a set, for the trunk, where each is costly."""
    pictures = lessons(film, others, rng)
    return pictures[0 if pictures[0][1] is Kind.OTHER else rng.choice(3, p=(0.5, 0.3, 0.2))]
