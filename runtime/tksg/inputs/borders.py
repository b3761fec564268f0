"""Finds the exposed field inside borders and collimated strips.

A border is a run of flat lines that ends in a step along a straight edge. The air beside a patient is flat too, but it
ends along the body's outline, so it stays.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tksg.arrays import Floats

NOISE = 0.03  # of black to white: how far a border's pixels may lie from its level
FLAT, LETTERED = 0.98, 0.8  # the share of a line that is at that level, without and with lettering on it
STEP = 0.06  # how far the picture must differ from the border
DARK_SHARE, BRIGHT_SHARE = 0.6, 0.3  # and along how much of the edge; a dark strip may be air
EXACT = 0.002  # a border that is painted, and not exposed, is flat to within this
PENUMBRA = 0.015  # of the image's length: how wide a collimator's edge may be
THINNEST, SMALLEST_FIELD = 0.01, 0.25  # likewise
SAMPLES = 128  # pixels of a line that are looked at


class _Strip(NamedTuple):
    """The flat lines at one edge."""

    lines: int = 0
    level: float = 0
    stepped: bool = False


def field(pixels: Floats, visible: NDArray[np.bool_] | None = None) -> tuple[slice, slice]:
    """The rows and columns to keep."""
    top, bottom, left, right = 0, len(pixels), 0, pixels.shape[1]
    if visible is not None:
        rows, columns = np.flatnonzero(visible.any(axis=1)), np.flatnonzero(visible.any(axis=0))
        top, bottom, left, right = int(rows[0]), int(rows[-1]) + 1, int(columns[0]), int(columns[-1]) + 1
    for _ in range(3):  # a frame may lie around a collimated film, and strips of two shades may cross
        inner = pixels[top:bottom, left:right]
        above, below, before, after = _widths(list(map(_strip, (inner, inner[::-1], inner.T, inner.T[::-1]))))
        kept = (len(inner) - above - below) / len(pixels), (inner.shape[1] - before - after) / pixels.shape[1]
        if not (above or below or before or after) or min(kept) < SMALLEST_FIELD:
            break
        top, bottom, left, right = top + above, bottom - below, left + before, right - after
    return slice(top, bottom), slice(left, right)


def _widths(strips: list[_Strip]) -> list[int]:
    """Where two edges show a frame, it also runs along those at which the picture has the frame's own shade."""
    widths = []
    for strip in strips:
        frame = [other.lines for other in strips if other.stepped and abs(other.level - strip.level) < NOISE]
        widths.append(strip.lines if strip.stepped else min(strip.lines, max(frame)) if len(frame) > 1 else 0)
    return widths


def _strip(lines: Floats) -> _Strip:
    lines = lines[:, :: max(lines.shape[1] // SAMPLES, 1)]
    level = float(np.sort(lines[0])[lines.shape[1] // 2])
    if np.count_nonzero(np.abs(lines[0] - level) < NOISE) < LETTERED * lines.shape[1]:
        return _Strip()
    distance = np.abs(lines - level)
    reach = max(round(PENUMBRA * len(lines)), 2)
    needed = BRIGHT_SHARE if level > 0.5 else DARK_SHARE
    for tolerance, step in ((EXACT, 2 * EXACT), (NOISE, STEP)):
        share = (distance < tolerance).mean(axis=1)
        flat = np.flatnonzero(share[: np.argmax(share < LETTERED)] >= FLAT)
        end = int(flat[-1]) + 1 if len(flat) else 0
        if not THINNEST * len(lines) <= end < len(lines) - reach - 1:
            continue
        edge = distance[end : end + reach + 1, (distance >= tolerance).mean(axis=0) > 1 - LETTERED]  # along the field
        if edge.size and (edge[1 if tolerance == EXACT else reach] > step).mean() >= needed:
            rise = edge.mean(axis=1)  # the lines of the edge itself go too
            return _Strip(end + int(np.argmax(np.append(np.diff(rise) < 0.1 * rise[-1], True))), level, True)
    return _Strip(end, level)
