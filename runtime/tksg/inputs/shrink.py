"""From a full-size film to a small square, with as little float work as possible."""

from typing import Any, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from tksg.arrays import Floats

Samples = NDArray[Any]
FAINT = 1 / 8  # of black to white: a picture with less contrast is stretched to its own range
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def halvings(shape: tuple[int, ...], side: int) -> int:
    """How often a film can be halved and keep 1.5 times `side`, so that the last resize decides its sharpness."""
    return max((2 * min(shape[:2]) // (3 * side)).bit_length() - 1, 0)


def shrink(samples: Samples, side: int) -> Floats:
    """Average blocks of 2 x 2 integers, which is several times faster than one resize by an odd factor."""
    levels = halvings(samples.shape, side)
    rows, columns = (length % (1 << levels) for length in samples.shape[:2])  # left over; cut from both edges
    samples = samples[rows // 2 : samples.shape[0] - (rows + 1) // 2]
    samples = samples[:, columns // 2 : samples.shape[1] - (columns + 1) // 2]
    if samples.dtype not in (np.uint8, np.uint16, np.int16):
        samples = samples.astype(np.float32)
    gain = 256 if samples.dtype == np.uint8 and samples.ndim == 2 and levels else 1
    if gain > 1:  # rounding each average to 8 bits moves the model's probabilities
        samples = np.multiply(samples, gain, dtype=np.uint16)
    for _ in range(levels):
        samples = cv2.resize(samples, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    small = samples.astype(np.float32)
    if gain > 1:
        small /= gain
    return small if small.ndim == 2 else small[..., :3] @ LUMA


def square(grey: Floats, side: int) -> Floats:
    return cast(Floats, cv2.resize(grey, (side, side), interpolation=cv2.INTER_AREA))


def fit(grey: Floats, longest: int) -> Floats:
    """Never enlarged."""
    if (factor := longest / max(grey.shape)) >= 1:
        return grey
    rows, columns = (max(round(factor * length), 1) for length in grey.shape)
    return cast(Floats, cv2.resize(grey, (columns, rows), interpolation=cv2.INTER_AREA))


def stretch(values: Floats, low: float, high: float) -> Floats:
    """`low` becomes 0 and `high` 1."""
    stretched = values - np.float32(low)
    stretched /= np.float32(max(high - low, 1e-6))
    return np.clip(stretched, 0, 1, out=stretched)
