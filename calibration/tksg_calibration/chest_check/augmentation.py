"""The ways in which one film differs between patients, machines and exports. None changes what the film is of."""

from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np
from numpy.random import Generator

from tksg.arrays import Floats
from tksg.drafting.chest_check.network import SIDE
from tksg_calibration.chest_check.shapes import blurred, spread

DOWN, ACROSS = ((np.mgrid[:SIDE, :SIDE] + 0.5) / SIDE).astype(np.float32)
MARKERS = ("L", "R", "AP", "PA", "PORTABLE", "SUPINE", "ERECT", "LT", "RT 14:05")
USUAL_LUNGS = np.array([0.13, 0.12, 0.87, 0.78])  # stands in where a film has no masks


@dataclass(frozen=True)
class Framing:
    """Which part of a film is shown, and where in the picture. Boxes are left, top, right and bottom, in fractions."""

    part: Floats
    window: Floats  # the rest of the picture is a flat margin
    radians: float

    def _turn(self) -> Floats:
        cos, sin = np.cos(self.radians), np.sin(self.radians)
        return np.array([[cos, -sin], [sin, cos]], np.float32)

    def sources(self) -> Floats:
        """(SIDE, SIDE, 2): the point of the film that each pixel shows."""
        within = (np.dstack([ACROSS, DOWN]) - self.window[:2]) / (self.window[2:] - self.window[:2])
        upright = self.part[:2] + within * (self.part[2:] - self.part[:2])
        return np.asarray((upright.reshape(-1, 2) - 0.5) @ self._turn().T + 0.5, np.float32).reshape(SIDE, SIDE, 2)

    def cut(self, points: Floats) -> Floats:
        """How far the points reach beyond each edge, as a share of their width or height."""
        upright = (points - 0.5) @ self._turn() + 0.5
        low, high = upright.min(0), upright.max(0)
        return np.asarray(np.append(self.part[:2] - low, high - self.part[2:]) / np.tile(high - low + 1e-6, 2))

    def margin(self) -> np.ndarray:
        left, top, right, bottom = self.window
        return np.asarray((left > ACROSS) | (top > DOWN) | (right < ACROSS) | (bottom < DOWN))


def framing(lungs: Floats | None, rng: Generator, tilt: float, loose: bool = False) -> Framing:
    """Off centre, tilted, nearer or farther. Where the box of the lungs is known, it may cut them off.

    Children's films come cropped to the ribs. Adults' are cropped so too, and children's are `loose`, so that the
    crop does not give the age away.
    """
    part = np.array([0, 0, 1, 1]) + rng.normal(0, 0.045, 4) * (rng.random() < 0.75)
    if loose and rng.random() < 0.5:
        part += rng.uniform(0, 0.2, 4) * (-1, -0.5, 1, 1)
    elif not loose and rng.random() < 0.2:
        part = (USUAL_LUNGS if lungs is None else lungs) + rng.uniform(0.01, 0.13, 4) * (-1, -1, 1, 1.5)
    uncut = part.copy()
    if lungs is not None and rng.random() < 0.25:
        for edge in rng.choice(4, rng.choice((1, 1, 1, 2)), replace=False):
            depth = rng.uniform(0, 0.42 if edge % 2 else 0.3) * (lungs[2 + edge % 2] - lungs[edge % 2])
            part[edge] = lungs[edge] + (depth if edge < 2 else -depth)
    size = np.ones(2)
    if rng.random() < 0.25:
        share = rng.uniform(0.55, 0.95)
        size = np.array(
            ((share, 1), (1, share), np.clip(rng.normal(share + 0.05, 0.05, 2), 0.6, 0.97))[rng.integers(3)]
        )
    corner = (1 - size) * (0.5 if rng.random() < 0.5 else rng.integers(0, 3, 2) / 2)
    window = np.append(corner, corner + size)
    if (part != uncut).any() and rng.random() < 0.4:  # a shutter hides the part, and the rest stays where it was
        window = np.clip((part - np.tile(uncut[:2], 2)) / np.tile(uncut[2:] - uncut[:2], 2), 0, 1)
    radians = np.radians(rng.normal(0, tilt)) * (rng.random() < 0.6)
    return Framing(part.astype(np.float32), window.astype(np.float32), radians)


def reshaped(sources: Floats, heart: Floats | None, rng: Generator) -> Floats:
    """Another build, and perhaps a larger heart about the point `heart`: films with masks have few large ones."""
    sources = sources + 0.01 * cv2.resize(rng.standard_normal((4, 4, 2), np.float32), (SIDE, SIDE), interpolation=2)
    if heart is not None and rng.random() < 0.4:
        across, down = sources[..., 0] - heart[0], sources[..., 1] - heart[1]
        sources[..., 0] -= rng.uniform(-0.1, 0.6) * across * np.exp(-((across / 0.21) ** 2) - (down / 0.2) ** 2)
    return sources


def sampled(image: Floats, sources: Floats, border: int = cv2.BORDER_CONSTANT) -> Floats:
    return cast(Floats, cv2.remap(image, sources * len(image) - 0.5, None, cv2.INTER_LINEAR, borderMode=border))


def _clouds(rng: Generator, cells: int) -> Floats:
    return cast(Floats, cv2.resize(rng.standard_normal((cells, cells), np.float32), (SIDE, SIDE), interpolation=2))


def _patch(x: float, y: float, wide: float, tall: float) -> Floats:
    return np.asarray(np.clip(2.5 * (1 - ((ACROSS - x) / wide) ** 2 - ((DOWN - y) / tall) ** 2), 0, 1), np.float32)


def sickened(film: Floats, rng: Generator) -> Floats:
    """With airless lung: in patches, at a base, or over one whole side."""
    side, where = float(rng.choice((0.3, 0.7))), rng.random()
    if where < 0.55:
        airless = np.clip(0.55 + 0.3 * _clouds(rng, 7) + 0.15 * _clouds(rng, 28), 0, 1) * _patch(0.5, 0.5, 0.48, 0.48)
    else:
        airless = _patch(side, 0.7, 0.24, rng.uniform(0.2, 0.35)) if where < 0.88 else _patch(side, 0.5, 0.22, 0.44)
    tissue = np.sort(film[SIDE // 3 : -SIDE // 4 : 4, SIDE // 3 : -SIDE // 3 : 4], None)
    return cast(
        Floats, film + rng.uniform(0.4, 0.95) * airless * np.maximum(tissue[-len(tissue) // 4] - blurred(film, 2), 0)
    )


def processed(picture: Floats, rng: Generator) -> Floats:
    """Through another maker's tone curve, contrast enhancement and window."""
    picture = spread(picture)
    if rng.random() < 0.4:
        haze = blurred(cast(Floats, cv2.resize(picture, (28, 28), interpolation=cv2.INTER_AREA)), rng.uniform(1, 4))
        picture = spread(picture - rng.uniform(0.2, 0.8) * cv2.resize(haze, (SIDE, SIDE)))
    if rng.random() < 0.25:
        grey = (picture * 255).astype(np.uint8)
        levelled = (
            cv2.createCLAHE(rng.uniform(1, 4), (4, 4)).apply(grey) if rng.random() < 0.6 else cv2.equalizeHist(grey)
        )
        picture = levelled.astype(np.float32) / 255
    if rng.random() < 0.6:
        picture = picture ** float(np.exp(rng.uniform(-0.8, 0.9)))
    if rng.random() < 0.35:
        greys = np.sort(picture[::4, ::4], None)
        low, high = greys[(len(greys) * rng.uniform((0, 0.75), (0.15, 1))).astype(int)]
        picture = spread(np.clip(picture, low, high))
    if rng.random() < 0.7:  # softer or sharper
        picture = picture + rng.uniform(-0.8, 1.8) * (picture - blurred(picture, rng.uniform(0.6, 1.5)))
    if rng.random() < 0.3:
        picture = picture + rng.uniform(0, 0.02) * rng.standard_normal(picture.shape, np.float32)
    return np.clip(picture, 0, 1)


def cluttered(picture: Floats, rng: Generator) -> Floats:
    """With leads, tubes and markers, or with its own markers covered, so that no letter decides side or projection."""
    ink = np.zeros((2 * SIDE, 2 * SIDE), np.uint8)
    if rng.random() < 0.4:
        picture, rows, columns = picture.copy(), rng.integers(12, 26), rng.integers(18, 36)
        for corner in picture[:rows, :columns], picture[:rows, -columns:]:
            corner[:] = cv2.medianBlur(np.ascontiguousarray(corner), 5) if rng.random() < 0.6 else corner.min()
    for _ in range(rng.integers(1, 6) if rng.random() < 0.25 else 0):
        t = np.linspace(0, 1, 16)[:, None]
        start, bend, end = rng.uniform(-0.1, 1.1, (3, 2)) * len(ink)
        curve = ((1 - t) ** 2 * start + 2 * t * (1 - t) * bend + t**2 * end).astype(np.int32)
        grey = int(rng.integers(25, 90))
        cv2.polylines(ink, [curve], False, grey, int(rng.integers(1, 3)))
        cv2.circle(ink, curve[0].tolist(), 3, 2 * grey, -1)
    for _ in range(rng.choice((0, 0, 1, 2))):
        place = int(rng.choice((4, 165)) + rng.integers(30)), int(rng.choice((12, 12, 12, 80, 190)) + rng.integers(30))
        cv2.putText(
            ink, MARKERS[rng.integers(len(MARKERS))], place, cv2.FONT_HERSHEY_SIMPLEX, rng.uniform(0.2, 0.55), 255
        )
    marks = cv2.resize(ink, (SIDE, SIDE), interpolation=cv2.INTER_AREA)[:, :: rng.choice((1, -1))]
    return np.minimum(picture + marks.astype(np.float32) / 255, 1)
