"""The array types and the small functions on them that every layer uses."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]  # float32, which numpy's stubs lose in arithmetic
Doubles = NDArray[np.float64]
Arrays = dict[str, NDArray[Any]]


def sigmoid(logits: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(logits / 2))


def unit(vectors: Floats) -> Floats:
    """Along the last axis. Zeros stay zeros."""
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12), np.float32)
