"""Calibrated probabilities: Platt scaling of each finding's logit, which may borrow a little from the other logits."""

import numpy as np

from tksg.arrays import Doubles, Floats, sigmoid
from tksg.findings import Table

# How far each weight is expected to move. Positives are few, so these priors decide much.
SLOPE, OTHERS, RATIO, SHIFT = 0.3, 0.2, 10.0, 2.0
ROUNDS = 30


def fit_weights(table: Table, name: str, inputs: Floats, positive: Floats, start: Doubles) -> list[float]:
    """The likeliest weights of `tksg.bundle.thresholds.predictors` near `start`, by Newton's method."""
    deviations = np.array([*(SLOPE if other == name else OTHERS for other in table), RATIO, SHIFT])
    if table[name].region != "heart":
        deviations[-2] = 1e-6
    near = sigmoid(inputs @ start) * sigmoid(-inputs @ start) + 1e-9
    centre = np.append(np.average(inputs[:, :-1], 0, near), 0)  # about it, the shift hardly affects the other weights
    centred, change = inputs - centre, np.zeros(len(start))
    for _ in range(ROUNDS):
        p = sigmoid(inputs @ start + centred @ change)
        gradient = centred.T @ (p - positive) + change / deviations**2
        step = np.linalg.solve(centred.T * (p * (1 - p)) @ centred + np.diag(deviations**-2), gradient)
        change -= step / max(1, np.abs(centred @ step).max() / 2)
    change[-1] -= centre @ change
    weights: list[float] = (start + change).round(6).tolist()
    return weights
