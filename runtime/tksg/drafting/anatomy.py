"""What the masks of a frontal film say: the cardiothoracic ratio, the midline, the zones, and what is not shown.

Every place is a fraction of the picture. Pairs are in the picture's order, so the patient's right comes first.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, SupportsFloat

import cv2
import numpy as np

from tksg.arrays import Floats
from tksg.records import Box, Measurements, Zone

ZONES: tuple[Zone, ...] = ("upper", "middle", "lower")
EDGES = ("right lung edge", "apices", "left lung edge", "bases")  # beyond the picture's left, top, right and bottom
LEAST_AREA = 0.008  # of the picture: a smaller mask was not found
LEAST_CONTRAST = 0.15  # across a border of the heart, as a share of that between the heart and the darker lung
LEAST_HEIGHT = 0.55  # of one lung against the other. Below it, the chest wall is hidden where it is widest
MOST_DOUBT = 0.35  # pixels that may or may not be heart, as a share of those that are. A clear film has 0.15
RATIOS = (0.25, 0.85)  # beyond these, the masks are wrong


@dataclass(frozen=True)
class Anatomy:
    measurements: Measurements
    not_shown: tuple[str, ...]
    midline: float
    lungs: tuple[Box, Box]  # one that was not found is the other's mirror image
    masks: Floats = field(repr=False, compare=False)  # (3, side, side) log odds: the two lungs and the heart

    def side(self, x: float) -> Literal["left", "right"]:
        """The patient's, unless the film is mirrored."""
        return "right" if x < self.midline else "left"

    def zone(self, x: float, y: float) -> Zone:
        """A third of that lung's height. A lung that fluid has shortened is given nearly the other's height."""
        top, bottom = min(lung[1] for lung in self.lungs), max(lung[3] for lung in self.lungs)
        own = max(self.lungs[x >= self.midline][3], bottom - 0.1 * (bottom - top))
        return ZONES[int(np.clip(3 * (y - top) / (own - top), 0, 2))]


class _Outline(NamedTuple):
    """For each row of a mask, where it begins and ends, in pixels and their fractions; NaN where it is not."""

    starts: Floats
    ends: Floats

    @property
    def rows(self) -> np.ndarray:
        return np.flatnonzero(np.isfinite(self.starts))

    @property
    def box(self) -> Box:
        corners = np.nanmin(self.starts), self.rows[0], np.nanmax(self.ends), self.rows[-1] + 1
        return _fractions(corners, len(self.starts))


def read_anatomy(picture: Floats, masks: Floats, cut: Sequence[bool], mirrored: bool = False) -> Anatomy:
    """`picture` has the masks' size. `cut` is whether the lungs go on beyond its left, top, right and bottom."""
    first, second, heart = map(_outline, masks)
    parts = ("lung edge" if mirrored and "edge" in name else name for name, off in zip(EDGES, cut, strict=True) if off)
    not_shown = tuple(dict.fromkeys(parts))
    if first is None or second is None:
        found = first or second
        left, top, right, bottom = box = found.box if found else [0.1, 0.1, 0.45, 0.8]
        other = [1 - right, top, 1 - left, bottom]
        return Anatomy(Measurements(), not_shown, 0.5, (min(box, other), max(box, other)), masks)

    lungs = first.box, second.box
    heights = [lung[3] - lung[1] for lung in lungs]
    apices = [
        lung.rows[: len(lung.rows) // 3 + 1] for lung in (first, second)
    ]  # above the heart, which lies to one side
    midline = float(first.ends[apices[0]].mean() + second.starts[apices[1]].mean()) / 2 / len(picture)
    measurements = Measurements()
    if heart and not (cut[0] or cut[2] or cut[3]) and min(heights) >= LEAST_HEIGHT * max(heights):
        measurements = _ratio(picture, masks, second.ends - first.starts, first.starts, heart)
    return Anatomy(measurements, not_shown, round(midline, 4), lungs, masks)


def largest_piece(logits: Floats) -> np.ndarray:
    count, pieces = cv2.connectedComponents((logits > 0).astype(np.uint8), connectivity=4)
    return np.asarray(pieces == 1 + np.bincount(pieces.ravel(), minlength=count + 1)[1:].argmax())


def _outline(logits: Floats) -> _Outline | None:
    """Of the largest piece. An edge lies where the log odds cross zero, so it moves smoothly with the picture."""
    inside, rows = largest_piece(logits), np.arange(len(logits))
    if inside.mean() < LEAST_AREA:
        return None

    def starts(inside: np.ndarray, logits: Floats) -> Floats:
        columns = inside.argmax(1)
        within, before = logits[rows, columns], logits[rows, columns - 1]
        crossing = columns + 0.5 - within / np.maximum(within - before, 1e-6)
        return np.where(inside.any(1), np.where(columns > 0, crossing, 0), np.nan)

    return _Outline(starts(inside, logits), len(logits) - starts(inside[:, ::-1], logits[:, ::-1]))


def _ratio(picture: Floats, masks: Floats, widths: Floats, walls: Floats, heart: _Outline) -> Measurements:
    """The heart's width between upright tangents, over the chest's greatest width inside the ribs."""
    if not np.isfinite(widths).any() or (np.abs(masks[2]) < 1).sum() > MOST_DOUBT * (masks[2] > 0).sum():
        return Measurements()
    left, right, row = np.nanmin(heart.starts), np.nanmax(heart.ends), int(np.nanargmax(widths))
    ratio = float((right - left) / max(widths[row], 1))
    if not RATIOS[0] <= ratio <= RATIOS[1] or _border_contrast(picture, masks, heart) < LEAST_CONTRAST:
        return Measurements()
    level = (np.nanargmin(heart.starts) + np.nanargmax(heart.ends) + 1) / 2
    return Measurements(
        round(ratio, 3),
        _fractions((left, level, right, level), len(picture)),
        _fractions((walls[row], row + 0.5, walls[row] + widths[row], row + 0.5), len(picture)),
    )


def _border_contrast(picture: Floats, masks: Floats, heart: _Outline) -> float:
    """That of the fainter border. The network draws a heart behind fluid too, but only air beside it shows its edge."""
    right_lung, left_lung, tissue = (float(picture[mask > 0].mean()) for mask in masks)
    steps = []
    for edges, outward in (heart.starts, -1), (heart.ends, 1):
        rows = np.flatnonzero(outward * edges >= np.nanmax(outward * edges) - 3)  # near its widest
        inner, outer = (
            picture[
                rows[:, None], (edges[rows, None] + way * np.array([1, 2, 3])).astype(int).clip(0, len(picture) - 1)
            ]
            for way in (-outward, outward)
        )
        steps.append(float(np.sort((inner - outer).mean(1))[-3:].mean()))  # fat often blurs the rows at the apex
    return min(steps) / max(tissue - min(right_lung, left_lung), 1e-6)


def _fractions(pixels: Sequence[SupportsFloat], side: int) -> Box:
    return [round(float(value) / side, 4) for value in pixels]
