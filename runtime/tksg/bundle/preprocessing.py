"""The one way from a grey picture to the model's input, for training and for serving."""

from dataclasses import dataclass
from typing import cast

import cv2

from tksg.arrays import Floats


@dataclass(frozen=True)
class Preprocessing:
    """Travels in the bundle."""

    picture_side: int = 256  # every film is first squashed to this square, so all sources are equally sharp
    side: int = 224
    trim: bool = False  # whether borders and collimated strips are cut away first


def prepare(picture: Floats, settings: Preprocessing) -> Floats:
    """A picture (picture_side, picture_side), bone bright, to (side, side) with mean 0 and deviation 1.

    Standardising each image alone removes the offset and gain in which detectors, windows and exports differ.
    """
    pixels = cast(Floats, cv2.resize(picture, (settings.side, settings.side), interpolation=cv2.INTER_AREA))
    pixels -= pixels.mean()
    pixels /= max(float(pixels.std()), 1e-6)  # a blank picture stays zero
    return pixels
