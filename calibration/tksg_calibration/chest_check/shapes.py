"""What synthetic pictures are built from."""

from typing import cast

import cv2
import numpy as np
from numpy.random import Generator

from tksg.arrays import Floats

SIDE = 256
DOWN, ACROSS = (np.mgrid[:SIDE, :SIDE] / SIDE).astype(np.float32)


def blurred(picture: Floats, sigma: float) -> Floats:
    return cast(Floats, cv2.GaussianBlur(picture, (0, 0), sigma))


def spread(picture: Floats) -> Floats:
    """From 0 to 1."""
    return cast(Floats, ((picture - picture.min()) / (np.ptp(picture) + 1e-6)).astype(np.float32))


def clouds(rng: Generator, cells: int) -> Floats:
    """Smooth noise with a deviation near 1."""
    coarse = rng.standard_normal((cells, cells), np.float32)
    return cast(Floats, cv2.resize(coarse, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC))


def dome(x: float, y: float, wide: float, tall: float, tilt: float = 0) -> Floats:
    """The thickness of an ellipsoid: 1 at its centre, 0 outside it."""
    cos, sin, right, below = float(np.cos(tilt)), float(np.sin(tilt)), ACROSS - float(x), DOWN - float(y)
    inside = 1 - ((cos * right + sin * below) / float(wide)) ** 2 - ((cos * below - sin * right) / float(tall)) ** 2
    return cast(Floats, np.sqrt(np.maximum(inside, 0)))


def framed(
    picture: Floats, x: float, y: float, wide: float, tall: float, degrees: float = 0, border: int = cv2.BORDER_CONSTANT
) -> Floats:
    """The part about (x, y), stretched to the whole square. Lengths are shares of the side."""
    matrix = np.empty((2, 3))
    matrix[:, :2] = cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2] * (wide, tall)
    matrix[:, 2] = SIDE * (np.array([x, y]) - matrix[:, :2].sum(1) / 2)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cast(Floats, cv2.warpAffine(picture, matrix, (SIDE, SIDE), flags=flags, borderMode=border))


def padded(picture: Floats, wide: float, tall: float, grey: float, place: float = 0.5) -> Floats:
    columns, rows = round(wide * SIDE), round(tall * SIDE)
    left, top = round(place * (SIDE - columns)), round(place * (SIDE - rows))
    canvas = np.full((SIDE, SIDE), grey, np.float32)
    canvas[top : top + rows, left : left + columns] = cv2.resize(picture, (columns, rows), interpolation=cv2.INTER_AREA)
    return canvas
