"""A picture's coarse layout of edges and brightness, which says how a film lies far better than the trunk does."""

from typing import cast

import cv2
import numpy as np

from tksg.arrays import Floats

SIDE, CELLS = 96, 12
_ANGLES = np.arange(8) * np.pi / 4
DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)]).astype(np.float32)
_EDGES, _GREYS = np.split(np.arange(CELLS * CELLS * 9), [CELLS * CELLS * 8])
MIRROR = np.append(  # outline(picture)[MIRROR] is the outline of the picture's mirror image
    _EDGES.reshape(CELLS, CELLS, 8)[:, ::-1, (4 - np.arange(8)) % 8], _GREYS.reshape(CELLS, CELLS)[:, ::-1]
)


def resized(picture: Floats, side: int) -> Floats:
    return cast(Floats, cv2.resize(picture, (side, side), interpolation=cv2.INTER_AREA))


def blurred(picture: Floats, sigma: float) -> Floats:
    return cast(Floats, cv2.GaussianBlur(picture, (0, 0), sigma))


def trimmed(picture: Floats) -> Floats:
    """Without the flat margins that padding or a shutter leaves."""
    flat = 0.03 * float(np.ptp(picture))
    rows, columns = (np.flatnonzero(np.ptp(picture, axis=axis) > flat) for axis in (1, 0))
    if min(len(rows), len(columns)) < 8:
        return picture
    return picture[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]


def outline(picture: Floats) -> Floats:
    """For each of CELLS x CELLS cells, the strength of its edges in eight directions, and its brightness."""
    half = resized(picture, len(picture) // 2)
    small = cast(Floats, cv2.resize(trimmed(half), (SIDE, SIDE), interpolation=cv2.INTER_LINEAR))
    small = (small - small.mean()) / (small.std() + np.float32(1e-6))
    across, down = (cv2.Sobel(small, cv2.CV_32F, dx, 1 - dx) for dx in (1, 0))
    # Dividing by the local contrast makes a faint diaphragm count like a sharp one, whatever the window.
    steepness = np.sqrt(across**2 + down**2)  # cv2.magnitude's last bit changes with where the arrays lie in memory
    contrast = cv2.blur(steepness, (13, 13)) + np.float32(0.1)
    slopes = cv2.merge([across / contrast, down / contrast]).reshape(-1, 2)
    edges = np.maximum(slopes @ DIRECTIONS, 0).reshape(SIDE, SIDE, -1)
    return np.concatenate([np.sqrt(resized(edges, CELLS)).ravel(), resized(small, CELLS).ravel() / 4])
