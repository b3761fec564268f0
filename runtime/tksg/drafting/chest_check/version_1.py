"""Reads the chest check that a site fitted into a version 1 bundle, which cannot be converted without its films.

A small network on the picture's outline and a linear head on the trunk's features vote on the kind of picture.
"""

import math
from typing import cast

import cv2
import numpy as np

from tksg.arrays import Arrays, Floats
from tksg.drafting.chest_check.network import Kind, distance, linear, resized
from tksg.drafting.chest_check.verdicts import PROBLEMS, Verdict

FILE = "screen.safetensors"
SHIPPED = (  # the SHA-256 of the two that came with tksg. No site fitted them, so today's check takes their place
    "92e51ab5115fe9ff2edb61be95e6af6d4f75b51850c7d23a06f5e99dd2fb4fc4",
    "e8f83e5118515b2178cdb438b544b53ba3cf03f32f31e497bf53337a303e907e",
)
KINDS = (
    Kind.FRONTAL,
    Kind.FRONTAL,
    Kind.LATERAL,
    Kind.UPSIDE_DOWN,
    Kind.SIDEWAYS,
    Kind.NEGATIVE,
    Kind.OTHER,
)  # the second is mirrored
MIRROR_ODDS, FAULT_ODDS = -1.5, 2
SIDE, CELLS = 96, 12
_ANGLES = np.arange(8) * np.pi / 4
DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)]).astype(np.float32)
_EDGES, _GREYS = np.split(np.arange(CELLS * CELLS * 9), [CELLS * CELLS * 8])
MIRROR = np.append(  # outline(picture)[MIRROR] is the outline of the picture's mirror image
    _EDGES.reshape(CELLS, CELLS, 8)[:, ::-1, (4 - np.arange(8)) % 8], _GREYS.reshape(CELLS, CELLS)[:, ::-1]
)


def judge(arrays: Arrays, picture: Floats, features: Floats) -> Verdict:
    """`features` (patches, width) is the trunk's output for the picture."""
    shape, summary = outline(picture), features.mean(0, dtype=np.float32)
    summary /= np.linalg.norm(summary) + 1e-6
    hidden = np.maximum(linear(np.stack([shape, shape[MIRROR]]), arrays["outline_hidden"]), 0)
    seen, reflected = linear(hidden, arrays["outline_output"])
    layout = (seen + reflected[[1, 0, 2, 3, 4, 5, 6]]) / 2
    votes = layout / 2 + linear(summary, arrays["trunk_output"])
    view = int(votes[:3].argmax() == 2)
    odds = np.logaddexp.reduce(votes[:3]) - np.logaddexp.reduce(votes[3:])
    far = distance(summary, *(arrays[name][view] for name in ("centres", "axes", "deviations")))
    if not (odds >= arrays["least_odds"][view] and far <= arrays["most_distance"][view]):
        named = votes.argmax() >= 3 and votes.max() > votes[-1] + FAULT_ODDS
        return Verdict(None, PROBLEMS[KINDS[votes.argmax() if named else -1]])
    if view:
        return Verdict("lateral")
    return Verdict(
        "frontal", mirrored=bool(layout[1] - layout[0] + lopsided(features) @ arrays["trunk_mirror"] > MIRROR_ODDS)
    )


def lopsided(features: Floats) -> Floats:
    """(patches, width) -> (2 * width,): one side less the other, in the upper half and then in the lower."""
    side = math.isqrt(len(features))
    across = np.sign(np.arange(side, dtype=np.float32) - (side - 1) / 2) / len(features)
    rows = across @ features.reshape(side, side, -1)
    return np.concatenate([rows[: side // 2].sum(0), rows[side // 2 :].sum(0)])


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
