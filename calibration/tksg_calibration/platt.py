"""Calibrated probabilities: Platt scaling of each finding's logit, pooled over the findings since positives are few."""

import numpy as np

from tksg.arrays import Doubles, Floats, sigmoid

# The deviations of the priors, for the slope and the shift: of all findings from no change, and of one from all
POOLED, EACH = np.array([1.0, 2.0]), np.array([0.25, 0.7])
LEAST_SLOPE, ROUNDS = 0.05, 50


def _fit(offset: Doubles, centre: Doubles, truth: Doubles, prior: Doubles, deviation: Doubles) -> Doubles:
    """The likeliest (slope, shift) of slope * offset + centre + shift, by Newton's method with bounded steps."""
    known = np.isfinite(truth)
    inputs, found = np.stack([offset[known], np.ones(known.sum())], 1), prior.copy()
    for _ in range(ROUNDS):
        p = sigmoid(inputs @ found + centre[known])
        gradient = inputs.T @ (p - truth[known]) + (found - prior) / deviation**2
        step = np.linalg.solve(inputs.T * (p * (1 - p)) @ inputs + np.diag(deviation**-2), gradient)
        found -= step / max(1, 4 * np.abs(step).max())
    return found


def fit_scaling(logits: Floats, truth: Floats) -> tuple[list[float], list[float]]:
    """Slopes and intercepts, from (studies, 14) each. Truth is NaN where unknown."""
    scores, labels = logits.astype(float), truth.astype(float)
    weights = sigmoid(scores) * sigmoid(-scores) + 1e-9  # about this centre, slope and shift hardly affect each other
    centres = np.broadcast_to(np.average(scores, 0, weights), scores.shape)
    offsets = scores - centres
    pooled = _fit(offsets.ravel(), centres.ravel(), labels.ravel(), np.array([1.0, 0.0]), POOLED)
    slopes, shifts = np.array(
        [_fit(*column, pooled, EACH) for column in zip(offsets.T, centres.T, labels.T, strict=True)]
    ).T
    slopes = slopes.clip(LEAST_SLOPE)
    return slopes.round(6).tolist(), (centres[0] * (1 - slopes) + shifts).round(6).tolist()
