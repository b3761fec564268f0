"""The ways in which one film differs between patients, machines and exports. None changes what the film is of."""

from typing import cast

import cv2
import numpy as np
from numpy.random import Generator

from tksg.arrays import Floats
from tksg.drafting.chest_check.outline import blurred, resized

SIDE = 256  # pictures are made up at this size
DOWN, ACROSS = (np.mgrid[:SIDE, :SIDE] / SIDE).astype(np.float32)
MARKERS = ("L", "R", "AP", "PA", "PORTABLE", "SUPINE", "ERECT", "LT", "RT 14:05")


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


def sickened(film: Floats, rng: Generator) -> Floats:
    """With airless lung: in patches, at a base, or over one whole side."""
    side = 0.5 + rng.choice((-0.2, 0.2))
    airless = (
        np.clip(0.5 + 0.3 * clouds(rng, 7) + 0.15 * clouds(rng, 28), 0, 1) * dome(0.5, 0.5, 0.42, 0.42),
        np.minimum(2 * dome(side, 0.7, 0.22, rng.uniform(0.2, 0.35)), 1),
        np.minimum(2 * dome(side, 0.5, 0.2, 0.42), 1),
    )[rng.choice(3, p=(0.5, 0.35, 0.15))]
    tissue = np.percentile(film[SIDE // 3 : -SIDE // 4 : 4, SIDE // 3 : -SIDE // 3 : 4], 75)
    return cast(Floats, film + rng.uniform(0.4, 0.9) * blurred(airless, 3) * np.maximum(tissue - blurred(film, 4), 0))


def repositioned(film: Floats, rng: Generator) -> Floats:
    """Off centre, tilted, nearer or farther, as at the bedside."""
    x, y = rng.normal((0.5, 0.49), 0.03)
    wide, tall = rng.uniform(0.85, 1.1) * rng.uniform(0.9, 1.1, 2)
    border = int(rng.choice((cv2.BORDER_CONSTANT, cv2.BORDER_REPLICATE)))
    return framed(film, x, y, wide, tall, rng.normal(0, 5), border)


def processed(picture: Floats, rng: Generator) -> Floats:
    """Through another maker's tone curve, contrast enhancement and window."""
    picture = spread(picture)
    if rng.random() < 0.35:
        haze = resized(blurred(resized(picture, 32), rng.uniform(1, 4)), 32)
        picture = spread(picture - rng.uniform(0.2, 0.75) * cv2.resize(haze, (SIDE, SIDE)))
    if rng.random() < 0.25:
        grey = (picture * 255).astype(np.uint8)
        levelled = cv2.createCLAHE(rng.uniform(1, 4)).apply(grey) if rng.random() < 0.6 else cv2.equalizeHist(grey)
        picture = levelled.astype(np.float32) / 255
    if rng.random() < 0.6:
        picture = picture ** float(np.exp(rng.uniform(-0.7, 0.9)))
    if rng.random() < 0.4:
        low, high = np.percentile(picture[::4, ::4], (rng.uniform(0, 15), rng.uniform(82, 100)))
        picture = spread(np.clip(picture, low, high))
    if rng.random() < 0.5:  # softer or sharper
        picture = picture + rng.uniform(-1, 1.5) * (picture - blurred(picture, rng.uniform(0.7, 2)))
    if rng.random() < 0.3:
        picture = picture + rng.uniform(0, 0.025) * rng.standard_normal(picture.shape, np.float32)
    return np.clip(picture, 0, 1)


def cluttered(picture: Floats, rng: Generator) -> Floats:
    """With leads, tubes and a side marker."""
    ink = np.zeros((SIDE, SIDE), np.uint8)
    for _ in range(rng.integers(1, 6) if rng.random() < 0.3 else 0):
        t = np.linspace(0, 1, 24)[:, None]
        start, bend, end = rng.uniform(-0.1, 1.1, (3, 2)) * SIDE
        curve = ((1 - t) ** 2 * start + 2 * t * (1 - t) * bend + t**2 * end).astype(np.int32)
        grey = int(rng.integers(25, 90))
        cv2.polylines(ink, [curve], False, grey, int(rng.integers(1, 3)), cv2.LINE_AA)
        cv2.circle(ink, curve[0].tolist(), 3, 2 * grey, -1, cv2.LINE_AA)
    if rng.random() < 0.4:
        place = (rng.choice((8, 190)) + rng.integers(30), rng.choice((15, 15, 220)) + rng.integers(30))
        marker = MARKERS[rng.integers(len(MARKERS))]
        cv2.putText(ink, marker, np.array(place).tolist(), cv2.FONT_HERSHEY_SIMPLEX, rng.uniform(0.25, 0.6), 255)
    return np.minimum(picture + ink.astype(np.float32) / 255, 1)


def exported(picture: Floats, rng: Generator) -> Floats:
    """Perhaps letterboxed or set in a wide margin, and perhaps compressed."""
    if rng.random() < 0.25:
        share = rng.uniform(0.56, 0.95)
        wide, tall = ((share, 1), (1, share), np.clip(rng.normal(share + 0.05, 0.05, 2), 0.6, 0.97))[rng.integers(3)]
        grey = rng.choice((0, 1, rng.random()), p=(0.65, 0.25, 0.1))
        picture = padded(picture, wide, tall, grey, rng.choice((0.5, rng.random())))
    if rng.random() < 0.4:
        _, file = cv2.imencode(
            ".jpg", (picture * 255).astype(np.uint8), (cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(60, 96)))
        )
        picture = np.asarray(cv2.imdecode(file, cv2.IMREAD_GRAYSCALE), np.float32) / 255
    return picture
