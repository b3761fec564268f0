"""The chest check's small network, which takes a picture alone and so holds for any trunk."""

from enum import IntEnum
from typing import NamedTuple, cast

import cv2
import numpy as np
import onnxruntime

from tksg.arrays import Floats

SIDE = 112


class Kind(IntEnum):
    FRONTAL = 0
    LATERAL = 1
    UPSIDE_DOWN = 2
    SIDEWAYS = 3
    NEGATIVE = 4
    CHILD = 5
    OTHER = 6


class Outputs(NamedTuple):
    features: Floats  # (width,)
    masks: Floats  # (3, SIDE / 2, SIDE / 2) log odds: the lung on the picture's left, the other lung, and the heart


def resized(picture: Floats, side: int) -> Floats:
    method = cv2.INTER_AREA if side < len(picture) else cv2.INTER_LINEAR
    return cast(Floats, cv2.resize(picture, (side, side), interpolation=method))


def distance(features: Floats, centre: Floats, axes: Floats, deviations: Floats) -> float:
    """From a cloud of features, in its deviations along each principal axis and then any other: about 1 within it."""
    along = product("cw,w->c", axes, features - centre)
    spans = np.append(along, np.linalg.norm(features - centre - product("c,cw->w", along, axes)))
    return float(np.linalg.norm(spans / deviations) / np.sqrt(len(features)))


def standardised(picture: Floats) -> Floats:
    small = resized(np.ascontiguousarray(picture, np.float32), SIDE)
    return cast(Floats, (small - small.mean()) / (small.std() + np.float32(1e-6)))


class Network:
    """Runs one picture on the caller's thread, so threads may share it and no result depends on a batch."""

    def __init__(self, graph: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])

    def __call__(self, picture: Floats) -> Outputs:
        features, masks = self._session.run(None, {"pixels": standardised(picture)[None, None]})
        return Outputs(features[0], masks[0])


def product(subscripts: str, first: Floats, second: Floats) -> Floats:
    """Not `@`: OpenBLAS would wake its threads, which then spin for 0.1 s on the cores that the model needs."""
    return np.asarray(np.einsum(subscripts, first, second))


def linear(inputs: Floats, weights: Floats) -> Floats:
    """The last row of `weights` is the bias."""
    return np.asarray(product("...i,io->...o", inputs, weights[:-1]) + weights[-1])
