"""Calibrated probabilities: Platt scaling of each finding's logit, which may borrow a little from the other logits."""

from collections.abc import Sequence

import numpy as np

from tksg.arrays import Doubles, Floats, sigmoid
from tksg.findings import Table

# How far each weight is expected to move. Positives are few, so these priors decide much.
SLOPE, OTHERS, RATIO, SHIFT = 0.3, 0.3, 10.0, 2.0
ROUNDS = 30


def fit_weights(table: Table, name: str, sources: Sequence[tuple[Floats, Floats]], start: Doubles) -> list[float]:
    """The likeliest weights of `tksg.bundle.thresholds.predictors` near `start`, by Newton's method.

    Each source is its predictors and its labels, NaN where unknown. Each has its own shift, and the first's is kept.
    """
    inputs, labels = (np.concatenate(part) for part in zip(*sources, strict=True))
    source = np.repeat(np.eye(len(sources)), [len(truth) for _, truth in sources], axis=0)
    known = np.isfinite(labels)
    inputs, labels, source = inputs[known], labels[known], source[known]
    ratio = RATIO if table[name].region == "heart" else 1e-6
    deviations = np.array([*(SLOPE if other == name else OTHERS for other in table), ratio, *[SHIFT] * len(sources)])
    before = inputs @ start
    near = sigmoid(before) * sigmoid(-before) + 1e-9
    centre = np.average(inputs[:, :-1], 0, near)  # about it, the shifts hardly affect the other weights
    centred, change = np.hstack([inputs[:, :-1] - centre, source]), np.zeros(len(deviations))
    for _ in range(ROUNDS):
        p = sigmoid(before + centred @ change)
        gradient = centred.T @ (p - labels) + change / deviations**2
        step = np.linalg.solve(centred.T * (p * (1 - p)) @ centred + np.diag(deviations**-2), gradient)
        change -= step / max(1, np.abs(centred @ step).max() / 2)
    change = change[: len(start)]
    change[-1] -= centre @ change[:-1]
    weights: list[float] = (start + change).round(6).tolist()
    return weights
