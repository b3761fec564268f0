"""Do the reports name the right findings, and do the probabilities rank the studies?"""

import numpy as np
from numpy.typing import ArrayLike

from tksg.scores.bootstrap import Doubles, ratio


def auroc_series(truth: Doubles, probability: Doubles, weights: Doubles) -> Doubles:
    """The share of (positive, negative) pairs in the right order, a tie counting half, for each row of weights."""
    known = np.flatnonzero(~np.isnan(truth) & ~np.isnan(probability))
    if not len(known):
        return np.full(len(weights), np.nan)
    order = known[np.argsort(probability[known])]
    ties = np.unique(probability[order], return_index=True)[1]
    positives = np.add.reduceat(weights[:, order] * truth[order], ties, axis=1)
    negatives = np.add.reduceat(weights[:, order] * (1 - truth[order]), ties, axis=1)
    right = (positives * (negatives.cumsum(1) - negatives / 2)).sum(1)
    return ratio(right, positives.sum(1) * negatives.sum(1))


def auroc(truth: ArrayLike, probability: ArrayLike) -> float:
    """Truth is 1, 0 or NaN, which is left out. NaN unless both classes occur."""
    labels = np.asarray(truth, float)
    return float(auroc_series(labels, np.asarray(probability, float), np.ones((1, len(labels))))[0])
