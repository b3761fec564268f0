"""Which findings a model can judge, and at which probabilities, from studies that it was not trained on."""

import numpy as np
from numpy.typing import NDArray

from tksg.decisions import OperatingPoint
from tksg.findings import FINDINGS, NO_FINDING
from tksg.pixels import Floats
from tksg.scores.clinical import auroc_series

LEAST_CASES = 10  # positive, and again negative
MISSED = 0.1  # the expected share of new positives that are denied, at most
PRECISION, LEAST_ASSERTED = 0.5, 5
RESAMPLES = 1000


def fit_points(found: Floats, truth: Floats) -> dict[str, OperatingPoint]:
    """Both are (studies, 14), and truth is NaN where unknown. A finding that is left out is not assessed."""
    points = {}
    for name, probability, labels in zip(FINDINGS, found.T, truth.T, strict=True):
        known = ~np.isnan(labels)
        if name != NO_FINDING and (point := fit_point(probability[known].astype(float), labels[known] == 1)):
            points[name] = point
    return points


def fit_point(probability: NDArray[np.float64], positive: NDArray[np.bool_]) -> OperatingPoint | None:
    count, positives = len(positive), int(positive.sum())
    if min(positives, count - positives) < LEAST_CASES:
        return None
    weights = np.vstack([np.ones(count), np.random.default_rng(0).multinomial(count, [1 / count] * count, RESAMPLES)])
    area, *resampled = auroc_series(positive.astype(float), probability, weights)
    if not np.nanpercentile(resampled, 2.5) > 0.5:
        return None

    levels, level = np.unique(probability, return_inverse=True)
    cuts = (levels + np.append(0, levels[:-1])) / 2  # just below each level, so that no study lies on a threshold
    # A new positive falls below the k-th lowest of n with probability k / (n + 1): the conformal bound.
    deny_below = cuts[np.sort(level[positive])[int(MISSED * (positives + 1)) - 1]]
    asserted, right = (np.bincount(level, counted)[::-1].cumsum()[::-1] for counted in (None, positive))
    precise = (right >= PRECISION * asserted) & (asserted >= LEAST_ASSERTED)
    f1 = np.where(precise, right / (asserted + positives), -1)
    assert_from = float(cuts[f1.argmax()]) if precise.any() else None
    deny_below = min(deny_below, assert_from or 1)  # where the two groups lie apart, no positive need be denied
    return OperatingPoint(float(deny_below), assert_from, positives, round(float(area), 4))
