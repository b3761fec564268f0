"""Which findings a model can judge, and at which probabilities, from studies that it was not trained on."""

import math
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tksg.arrays import Floats
from tksg.bundle.thresholds import DEVICES, Clearance, OperatingPoint, Reading
from tksg.evaluation.clinical import NORMAL, auroc_series
from tksg.findings import FINDINGS, NO_FINDING
from tksg_calibration.platt import fit_scaling

LEAST_CASES, LEAST_ABNORMAL = 10, 30  # positives, and again negatives, of a finding; abnormal studies of a group
MISSED = 0.1  # the expected share of new positives that are denied, at most
PRECISION, LEAST_ASSERTED = 1 / 3, 5  # with 30 positives, a higher floor is met or missed by chance
ALARMS = 0.1  # the expected share of new normal studies that get an asserted disease, at most
RESAMPLES, CONFIDENCE = 1000, 0.95


@dataclass(frozen=True)
class Sample:
    """Studies of one data set, all read from the same number of views."""

    logits: Floats  # (studies, 14)
    truth: Floats  # NaN where unknown
    groups: NDArray[np.str_]


def conformal_rank(count: int, share: float) -> int:
    """A new value falls below the k-th lowest of `count` with probability k / (count + 1). The largest k in `share`."""
    return int(share * (count + 1) + 1e-9)


def least_sensitivity(count: int, missed: int) -> float:
    """The exact one-sided lower bound (Clopper and Pearson) for a threshold just below all but `missed` positives."""
    ways = [math.lgamma(count + 1) - math.lgamma(k + 1) - math.lgamma(count - k + 1) for k in range(missed + 1)]

    def chance(thousandths: int) -> float:
        hit, miss = math.log(thousandths / 1000), math.log1p(-thousandths / 1000)
        return sum(math.exp(way + k * miss + (count - k) * hit) for k, way in enumerate(ways))

    return bisect(range(1, 1000), 1 - CONFIDENCE, key=chance) / 1000


def beats_chance(probability: Floats, positive: NDArray[np.bool_]) -> float | None:
    """The AUROC, if its 95% interval lies above 0.5."""
    count = len(positive)
    if min(positive.sum(), count - positive.sum()) < LEAST_CASES:
        return None
    weights = np.vstack([np.ones(count), np.random.default_rng(0).multinomial(count, [1 / count] * count, RESAMPLES)])
    area, *resampled = auroc_series(positive.astype(float), probability.astype(float), weights)
    return round(float(area), 4) if np.nanpercentile(resampled, 2.5) > 0.5 else None


def fit_point(probability: Floats, positive: NDArray[np.bool_]) -> OperatingPoint | None:
    """A finding is asserted from the threshold of best F1. The calibrated probabilities count beside the labels, which
    alone are too few to place it."""
    if (area := beats_chance(probability, positive)) is None:
        return None
    levels, level = np.unique(probability, return_inverse=True)
    cuts = (levels + np.append(0, levels[:-1])) / 2  # just below each level, so that no study lies on a threshold
    positives = int(positive.sum())
    missed = conformal_rank(positives, MISSED) - 1
    asserted, right, expected = (np.bincount(level, c)[::-1].cumsum()[::-1] for c in (None, positive, probability))
    precise = (np.minimum(right, expected) >= PRECISION * asserted) & (asserted >= LEAST_ASSERTED)
    hits = (right + expected) / 2
    f1 = np.where(precise, hits / (asserted + hits[0]), -1)
    assert_from = float(cuts[f1.argmax()]) if precise.any() else None
    deny_below = min(float(cuts[np.sort(level[positive])[missed]]), assert_from or 1)
    return OperatingPoint(deny_below, assert_from, least_sensitivity(positives, missed), positives, area)


def fit_reading(own: Sample, others: Sequence[Sample] = (), missed: float = MISSED) -> Reading:
    """`others` are further hospitals' studies. They can only make denying and clearing stricter."""
    reading = Reading(*fit_scaling(own.logits, own.truth))
    found, points = reading.probabilities(own.logits), {}
    for at, name in enumerate(FINDINGS):
        known = np.isfinite(own.truth[:, at])
        if name != NO_FINDING and (point := fit_point(found[known, at], own.truth[known, at] == 1)):
            floors = [point.deny_below]
            for sample in (own, *others):
                for group in np.unique(sample.groups):
                    rows = (sample.groups == group) & (sample.truth[:, at] == 1)
                    if rows.sum() >= LEAST_CASES:
                        lowest = np.sort(reading.probabilities(sample.logits[rows])[:, at])
                        floors.append(float(lowest[conformal_rank(len(lowest), MISSED) - 1]) * (1 - 1e-6))
            points[name] = replace(point, deny_below=min(floors))
    reading = replace(reading, points=_with_few_alarms(points, found[own.truth[:, NORMAL] == 1]))
    return replace(reading, clearance=_clearance(reading, own, others, missed))


def _with_few_alarms(points: dict[str, OperatingPoint], normals: Floats) -> dict[str, OperatingPoint]:
    """Raises the odds of all the diseases' thresholds alike, until few enough normal studies pass one."""
    cuts = {name: point.assert_from for name, point in points.items() if point.assert_from and name != DEVICES}
    if not (cuts and (rank := conformal_rank(len(normals), ALARMS))):
        return points
    odds = normals / (1 - normals + 1e-12)
    excess = np.max([odds[:, FINDINGS.index(name)] * (1 - cut) / cut for name, cut in cuts.items()], 0)
    factor = max(1, float(np.sort(excess)[-rank]) * (1 + 1e-6))
    return points | {n: replace(points[n], assert_from=factor * c / (1 - c + factor * c)) for n, c in cuts.items()}


def _clearance(reading: Reading, own: Sample, others: Sequence[Sample], missed: float) -> Clearance | None:
    """The conformal threshold of the strictest group. A group needs enough abnormal studies of the site's own."""
    known = np.isfinite(own.truth[:, NORMAL])
    if beats_chance(own.logits[known, NORMAL], own.truth[known, NORMAL] == 1) is None:
        return None

    def ceiling(sample: Sample, group: str) -> float | None:
        abnormal = sample.logits[(sample.groups == group) & (sample.truth[:, NORMAL] == 0)]
        if len(abnormal) < LEAST_ABNORMAL or not (rank := conformal_rank(len(abnormal), missed)):
            return None
        return sorted(reading.normality(reading.decide(row)) for row in abnormal)[-rank]

    ours = {group: found for group in np.unique(own.groups).tolist() if (found := ceiling(own, group)) is not None}
    theirs = [found for sample in others for group in ours if (found := ceiling(sample, group)) is not None]
    return Clearance(max(*ours.values(), *theirs, 0.5), missed, list(ours)) if ours else None
