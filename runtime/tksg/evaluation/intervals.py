"""95% intervals that need no resampling, and that stay wide where there are few cases."""

import numpy as np
from numpy.typing import NDArray

from tksg.arrays import Doubles
from tksg.evaluation.bootstrap import Estimate
from tksg.evaluation.clinical import auroc

Z = 1.959964
Patients = NDArray[np.intp]  # a number for each study's patient


def numbered(patients: list[str]) -> Patients:
    return np.unique(np.array(patients, str), return_inverse=True)[1]


def share(hits: Doubles, totals: Doubles, patients: Patients) -> Estimate:
    """sum(hits) / sum(totals) with Wilson's interval. Each array has one entry for each study.

    One patient's studies are alike, so the total is first cut by the design effect (Rao and Scott 1992).
    """
    hits, totals = (np.bincount(patients, counts).astype(float) for counts in (hits, totals))
    if not (total := float(totals.sum())):
        return Estimate(None)
    value = float(hits.sum()) / total
    if value in (0, 1):  # nothing shows how alike they are, so each patient counts once
        count = float(np.count_nonzero(totals))
    else:
        count = total / max(float(((hits - value * totals) ** 2).sum()) / (total * value * (1 - value)), 1)
    centre, reach = count * value + Z**2 / 2, Z * (count * value * (1 - value) + Z**2 / 4) ** 0.5
    low, high = (centre - reach) / (count + Z**2), (centre + reach) / (count + Z**2)
    return Estimate(value, min(max(low, 0.0), value), max(min(high, 1.0), value))


def f1(hits: Doubles, misses_and_false_alarms: Doubles, patients: Patients) -> Estimate:
    """F1 is 2J / (1 + J) of the Jaccard index J, which is a share."""
    jaccard = share(hits, hits + misses_and_false_alarms, patients)
    return Estimate(*(j and 2 * j / (1 + j) for j in (jaccard.value, jaccard.low, jaccard.high)))


def area(truth: Doubles, probability: Doubles, patients: Patients) -> Estimate:
    """AUROC, with Newcombe's score interval (2006, method 5) for the numbers of positive and negative patients."""
    if np.isnan(value := auroc(truth, probability)):
        return Estimate(None)
    m, n = (len(np.unique(patients[(truth == side) & ~np.isnan(probability)])) for side in (1, 0))
    t = np.append(np.linspace(0, 1, 2001), value)
    variance = t * (1 - t) * (1 + ((m + n) / 2 - 1) * ((1 - t) / (2 - t) + t / (1 + t))) / (m * n)
    inside = t[(t - value) ** 2 <= Z**2 * variance]
    return Estimate(value, float(inside.min()), float(inside.max()))
