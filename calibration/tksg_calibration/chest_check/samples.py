"""What the chest check learns from: varied copies of films, and synthetic pictures of no chest."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from tksg.arrays import Floats
from tksg.drafting.chest_check.network import SIDE, Kind, resized
from tksg.inputs.pictures import read_picture
from tksg.records import Projection
from tksg_calibration.chest_check import shapes
from tksg_calibration.chest_check.augmentation import cluttered, framing, processed, reshaped, sampled, sickened
from tksg_calibration.chest_check.synthetic import NEGATIVES

HELD_SIDE = 128  # thousands of films are held at once
FAULTS = (Kind.UPSIDE_DOWN, Kind.SIDEWAYS, Kind.NEGATIVE)
FULLY_CUT = 0.16  # of the lungs' width or height. The target rises from 0 to 1 over it


@dataclass(frozen=True)
class Film:
    grey: NDArray[np.uint8]
    kind: Kind  # FRONTAL, LATERAL, CHILD or OTHER
    projection: Projection | None = None
    masks: NDArray[np.uint8] | None = None  # (side, side, 3): right lung, left lung and heart, from 0 to 255
    trust: tuple[float, float, float] = (0, 0, 0)  # in each mask

    @classmethod
    def of(cls, picture: Floats, kind: Kind, projection: Projection | None = None) -> "Film":
        return cls(np.round(255 * shapes.spread(resized(picture, HELD_SIDE))).astype(np.uint8), kind, projection)

    @classmethod
    def read(cls, path: Path, kind: Kind, projection: Projection | None = None) -> "Film":
        return cls.of(read_picture(path, HELD_SIDE), kind, projection)

    @property
    def picture(self) -> Floats:
        return self.grey.astype(np.float32) / 255

    @cached_property
    def lungs(self) -> Floats | None:
        """(points, 2): the corners of their convex hull."""
        points = None if self.masks is None else cv2.findNonZero((self.masks[..., :2].max(2) > 127).astype(np.uint8))
        return None if points is None else (cv2.convexHull(points).reshape(-1, 2).astype(np.float32) + 0.5) / HELD_SIDE

    @cached_property
    def heart(self) -> Floats | None:
        points = () if self.masks is None else np.argwhere(self.masks[..., 2] > 127)
        return np.mean(points, 0)[::-1].astype(np.float32) / HELD_SIDE if len(points) else None


class Sample(NamedTuple):
    """A picture and what the network should say of it. NaN is a target that is not known."""

    picture: Floats  # (SIDE, SIDE)
    kind: int
    mirrored: float
    ap: float
    cut: Floats  # (4,): left, top, right and bottom of the picture
    masks: Floats  # (SIDE / 2, SIDE / 2, 3): the lung on the picture's left, the other lung, and the heart
    trust: Floats  # (3,)


def synthetic(chests: Sequence[Film], count: int, rng: Generator) -> list[Film]:
    often = np.array(list(NEGATIVES.values()))
    makers = [list(NEGATIVES)[index] for index in rng.choice(len(often), count, p=often / often.sum())]
    films = (resized(chests[index].picture, shapes.SIDE) for index in rng.integers(len(chests), size=count))
    return [Film.of(make(film, rng), Kind.OTHER) for make, film in zip(makers, films, strict=True)]


def sample(film: Film, rng: Generator, faults: float) -> Sample:
    """The film as another patient, machine and radiographer might have made it; a share `faults` turned or negative."""
    frontal, lungs = film.kind is Kind.FRONTAL, film.lungs
    box = None if lungs is None else np.append(lungs.min(0), lungs.max(0))
    frame = framing(box, rng, tilt=7 if film.kind in (Kind.FRONTAL, Kind.CHILD) else 14, loose=film.kind is Kind.CHILD)
    sources, margin = reshaped(frame.sources(), film.heart, rng), frame.margin()
    picture = sampled(film.picture, sources, int(rng.choice((cv2.BORDER_CONSTANT, cv2.BORDER_REPLICATE))))
    if film.kind in (Kind.FRONTAL, Kind.CHILD) and rng.random() < 0.3:
        picture = sickened(picture, rng)
    if rng.random() < 0.85:
        picture = cluttered(processed(picture, rng), rng)
    picture[margin] = (0, 0, 0, 1, rng.random())[rng.integers(5)]

    masks: Floats = np.zeros((SIDE // 2, SIDE // 2, 3), np.float32)
    cut: Floats = np.full(4, np.nan, np.float32)
    if film.masks is not None and box is not None and lungs is not None:
        whole = sampled(film.masks.astype(np.float32), sources)
        whole[margin] = 0
        masks = resized(whole, SIDE // 2) / 255
        cut = np.clip(frame.cut(lungs) / FULLY_CUT, 0, 1).astype(np.float32)
        cut[(np.abs(box - 0.5) > 0.485) & (cut < 1)] = np.nan  # the film itself may cut the lungs off there
    if mirrored := rng.random() < (0.4 if frontal else 0.5):
        picture, masks, cut = picture[:, ::-1], masks[:, ::-1, (1, 0, 2)], cut[[2, 1, 0, 3]]

    kind = film.kind
    if rng.random() < (0.4 if kind is Kind.OTHER else faults):
        fault = FAULTS[rng.integers(3)]
        turns = {
            Kind.UPSIDE_DOWN: 2,
            Kind.SIDEWAYS: rng.choice((1, 3)),
            Kind.NEGATIVE: rng.choice((0,) * 12 + (1, 2, 3)),
        }
        picture = np.rot90(picture, turns[fault])
        if fault is Kind.NEGATIVE:
            picture = (
                1 - picture
                if rng.random() < 0.6
                else np.where(np.rot90(margin[:, :: -1 if mirrored else 1], turns[fault]), 0, 1 - picture)
            )
        kind = kind if kind is Kind.OTHER else fault
    picture = np.ascontiguousarray(picture, np.float32)
    if kind is not Kind.FRONTAL:
        return Sample(picture, kind, np.nan, np.nan, cut * np.nan, masks, np.zeros(3, np.float32))
    ap = np.nan if film.projection is None else float(film.projection == "AP")
    return Sample(picture, kind, float(mirrored), ap, cut, masks, np.array(film.trust, np.float32))
