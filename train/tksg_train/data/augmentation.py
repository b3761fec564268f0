"""Random changes of a training film, and the same changes of where its findings lie."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from tksg.arrays import Floats
from tksg.datasets.places import Place
from tksg.records import Box

RIGHT, LEFT = (0.0, 0.5), (0.5, 1.0)  # the patient faces the viewer
ACROSS = {"right": [RIGHT], "left": [LEFT], "bilateral": [RIGHT, LEFT]}
DOWN = {"upper": (0.0, 0.5), "lower": (0.4, 1.0)}


def regions(place: Place) -> Iterator[Box]:
    """A finding lies in each of these."""
    if place.box:
        yield place.box
    top, bottom = DOWN.get(place.zone or "", (0, 1))
    yield from ([left, top, right, bottom] for left, right in ACROSS.get(place.side or "", ()))


@dataclass(frozen=True)
class Augmentation:
    side: int
    matrix: Floats
    gamma: float

    @classmethod
    def draw(cls, side: int, random: np.random.Generator) -> Self:
        """A turn, zoom, shift, change of contrast and, half of the time, a flip."""
        matrix = cv2.getRotationMatrix2D((side / 2, side / 2), random.uniform(-10, 10), random.uniform(0.95, 1.22))
        matrix = matrix + np.outer(random.uniform(-0.05, 0.05, 2) * side, (0, 0, 1))
        if random.random() < 0.5:
            matrix[0] = np.array([0, 0, side - 1]) - matrix[0]
        return cls(side, np.asarray(matrix, float), math.exp(random.uniform(-0.4, 0.4)))

    def picture(self, picture: Floats) -> Floats:
        size = self.side, self.side
        moved = cv2.warpAffine(picture, self.matrix, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
        return np.asarray(moved.clip(0, 1) ** self.gamma, np.float32)

    def mask(self, box: Box) -> Floats:
        """(side, side): 1 where the box has gone."""
        left, top, right, bottom = (int(edge * self.side) for edge in box)
        mask = np.zeros((self.side, self.side), np.float32)
        mask[top : bottom + 1, left : right + 1] = 1
        return np.asarray(cv2.warpAffine(mask, self.matrix, mask.shape), np.float32)
