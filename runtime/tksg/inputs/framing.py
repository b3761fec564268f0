"""From the image as stored to the model's square: trimmed, upright and squashed. And the way back, for boxes."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tksg.arrays import Floats
from tksg.bundle.preprocessing import Preprocessing
from tksg.inputs.borders import field
from tksg.inputs.shrink import FAINT, fit, square, stretch
from tksg.inputs.sources import UnreadableError
from tksg.inputs.truncation import ENDS_IN_ZEROS
from tksg.records import Box

OPPOSITE = {"L": "R", "R": "L", "A": "P", "P": "A", "H": "F", "F": "H"}


@dataclass(frozen=True)
class Grey:
    """A decoded image as a viewer shows it, in its own proportions."""

    pixels: Floats  # in [0, 1], bone bright
    flags: tuple[str, ...] = ()
    orientation: str = ""  # the patient's directions along a row and down a column, such as LF
    visible: NDArray[np.bool_] | None = None  # false where padding or a shutter is drawn black
    ends_blank: bool = False  # in zeros, as a collimator or an unfinished copy leaves them


@dataclass(frozen=True)
class Framing:
    """The stored image was cropped, then turned, then mirrored."""

    crop: tuple[float, float, float, float] = (0, 0, 1, 1)  # left, top, right and bottom, as fractions
    turns: int = 0  # quarters, anticlockwise
    mirrored: bool = False

    def stored_point(self, x: float, y: float) -> tuple[float, float]:
        """From fractions of the model's picture to fractions of the stored image."""
        if self.mirrored:
            x = 1 - x
        for _ in range(self.turns):
            x, y = 1 - y, x
        left, top, right, bottom = self.crop
        return round(left + x * (right - left), 4), round(top + y * (bottom - top), 4)

    def stored_line(self, line: Box) -> Box:
        return [*self.stored_point(*line[:2]), *self.stored_point(*line[2:])]

    def stored_box(self, box: Box) -> Box:
        x, y, other_x, other_y = self.stored_line(box)
        return [min(x, other_x), min(y, other_y), max(x, other_x), max(y, other_y)]


@dataclass(frozen=True)
class Picture:
    pixels: Floats  # (picture_side, picture_side) in [0, 1], bone bright
    framing: Framing = Framing()
    flags: tuple[str, ...] = ()
    whole: NDArray[np.uint8] | None = None  # the image as stored, small, if that was asked for


def framed(decode: Callable[[int], Grey], settings: Preprocessing, preview_side: int = 0) -> Picture:
    """`decode` gives the image at no less than the side that it is asked for, if the image is that large."""
    side = settings.picture_side
    grey = decode(side)
    if grey.ends_blank and not settings.trim:  # such a bundle cannot tell whether the lungs above the strip are whole
        raise UnreadableError(ENDS_IN_ZEROS)
    pixels, crop = grey.pixels, Framing().crop
    if settings.trim:
        rows, columns = field(pixels, grey.visible)
        shortest = min(rows.stop - rows.start, columns.stop - columns.start)
        if shortest < side and 1.5 * side <= min(pixels.shape):  # halved too often for so small a field
            grey = decode(math.ceil(min(pixels.shape) * side / shortest))
            rows, columns = field(grey.pixels, grey.visible)
        height, width = grey.pixels.shape
        pixels = grey.pixels[rows, columns]
        crop = columns.start / width, rows.start / height, columns.stop / width, rows.stop / height

    pixels = square(pixels, side).clip(0, 1)
    if crop != Framing().crop and np.ptp(pixels) < FAINT:  # the border had set the range
        pixels = stretch(pixels, float(pixels.min()), float(pixels.max()))
    turns, mirrored = _upright(grey.orientation)
    pixels = np.rot90(pixels, turns)
    if mirrored:
        pixels = pixels[:, ::-1]
    flags = grey.flags
    if changes := ["turned upright"] * bool(turns) + ["mirrored"] * mirrored:
        flags += (f"The film was {' and '.join(changes)} for reading, as its Patient Orientation tag says.",)
    whole = (255 * fit(grey.pixels, preview_side)).round().astype(np.uint8) if preview_side else None
    return Picture(np.ascontiguousarray(pixels), Framing(crop, turns, mirrored), flags, whole)


def _upright(orientation: str) -> tuple[int, bool]:
    """The quarter turns that bring the feet down, and whether the patient's left is then on the left.

    An upright film is never mirrored: devices often leave that tag as it was before they flipped the film for display.
    """
    if len(orientation) != 2 or not set(orientation) <= OPPOSITE.keys() or sum(map(orientation.count, "HF")) != 1:
        return 0, False
    across, down = orientation[0], orientation[1]
    turns = 0
    while down != "F":
        across, down, turns = down, OPPOSITE[across], turns + 1
    return turns, across == "R" and turns > 0
