"""Which findings a model can judge, and at which probabilities, from studies that it was not trained on."""

import math
from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tksg.arrays import Floats
from tksg.bundle.thresholds import Clearance, OperatingPoint, Thresholds, normality
from tksg.evaluation.clinical import auroc_series
from tksg.findings import NO_FINDING, Table
from tksg.records import Finding
from tksg_calibration.platt import fit_weights

LEAST_CASES, LEAST_ABNORMAL = 10, 30  # positives, and again negatives, of a finding; abnormal studies of a group
MISSED, MISSED_URGENT = 0.1, 0.05  # the share of positives that may be ruled out
MARGIN = 0.6  # of a bound that the main data set may use, since milder films use more of it
POSSIBLE, PRESENT, LEAST_NAMED = 1 / 3, 0.85, 5  # the least precision of each state, and on how many studies
ALARMS = 0.08  # of the normal studies may have a disease named. New studies, which the fit has not seen, stay under 10%
RESAMPLES, CONFIDENCE, FOLDS = 1000, 0.95, 5


@dataclass(frozen=True)
class Sample:
    """Studies of one data set, all read from the same number of views."""

    inputs: Floats  # (studies, predictors)
    truth: Floats  # (studies, findings), NaN where unknown
    groups: NDArray[np.str_]
    patients: NDArray[np.str_]

    def __getitem__(self, rows: NDArray[Any]) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def by_group(self) -> Iterator[tuple[str, Self]]:
        return ((group, self[self.groups == group]) for group in np.unique(self.groups).tolist())

    def folds(self) -> Iterator[NDArray[np.bool_]]:
        """Each holds a share of the patients."""
        patients = np.unique(self.patients, return_inverse=True)[1]
        dealt = np.random.default_rng(0).permutation(patients.max() + 1)[patients] % FOLDS
        return (dealt == fold for fold in range(FOLDS))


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
    weights = np.vstack([np.ones(count), np.random.default_rng(0).multinomial(count, [1 / count] * count, RESAMPLES)])
    area, *resampled = auroc_series(positive.astype(float), probability.astype(float), weights)
    return round(float(area), 4) if np.nanpercentile(resampled, 2.5) > 0.5 else None


def urgent(table: Table) -> list[str]:
    return [name for name, row in table.items() if row.urgency >= 1]


def allowed_misses(table: Table, name: str) -> float:
    return MISSED_URGENT if name in urgent(table) else MISSED


def positives_to_rule_out(table: Table, name: str) -> int:
    return math.ceil(1 / (MARGIN * allowed_misses(table, name))) - 1


def positives_to_fit(table: Table, name: str, old: Thresholds) -> int:
    """Thresholds that rule a finding out are replaced only by others that can."""
    rules_out = name in old.points and old.points[name].absent_below
    return positives_to_rule_out(table, name) if rules_out else LEAST_CASES


def enough(truth: Floats, positives: int) -> bool:
    return bool((truth == 1).sum() >= positives and (truth == 0).sum() >= LEAST_CASES)


def fit_point(probability: Floats, positive: NDArray[np.bool_], area: float, misses: float) -> OperatingPoint:
    """A finding is named from the threshold of best F1. The calibrated probabilities count beside the labels, which
    alone are too few to place it."""
    levels, level = np.unique(probability, return_inverse=True)
    cuts = (levels + np.append(0, levels[:-1])) / 2  # just below each level, so that no study lies on a threshold
    named, right, expected = (np.bincount(level, c)[::-1].cumsum()[::-1] for c in (None, positive, probability))
    precision, hits = np.minimum(right, expected) / named * (named >= LEAST_NAMED), (right + expected) / 2
    f1 = np.where(precision >= POSSIBLE, hits / (named + hits[0]), -1)
    possible_from = float(cuts[f1.argmax()]) if f1.max() > 0 else None
    sure = cuts[(precision >= PRESENT) & (levels >= max(possible_from or 1, 0.5))]
    positives = int(positive.sum())
    rank = conformal_rank(positives, MARGIN * misses)
    absent_below = min(float(cuts[np.sort(level[positive])[rank - 1]]), possible_from or 1) if rank else 0
    sensitivity = least_sensitivity(positives, rank - 1) if rank else 1
    return OperatingPoint(
        absent_below, possible_from, float(sure[0]) if len(sure) else None, sensitivity, positives, area
    )


def fit_thresholds(
    table: Table, own: Sample, others: Sequence[Sample] = (), missed: float = MISSED, old: Thresholds | None = None
) -> Thresholds:
    """What `own` has too few studies of stays as in `old`. `others` are further hospitals' studies. They steady the
    weights, and the bounds on ruling out and clearing must hold for them too."""
    old = old or Thresholds()
    weights, points, normal_beats_chance = dict(old.weights), dict(old.points), None
    for at, (name, start) in enumerate(zip(table, old.matrix(table), strict=True)):
        if name == NO_FINDING and old.clearance:  # its thresholds rest on both normal and abnormal studies
            fits = enough(own.truth[:, at], LEAST_ABNORMAL) and enough(1 - own.truth[:, at], LEAST_ABNORMAL)
        else:
            fits = enough(own.truth[:, at], positives_to_fit(table, name, old))
        if fits:
            known = own[np.isfinite(own.truth[:, at])]
            positive = known.truth[:, at] == 1
            area = beats_chance(known.inputs @ start, positive)  # before the fit, which would flatter it
            weights[name] = fit_weights(table, name, [(s.inputs, s.truth[:, at]) for s in (own, *others)], start)
            points.pop(name, None)
            if name == NO_FINDING:
                normal_beats_chance = bool(area)
            elif area:
                found = Thresholds(weights).probabilities(table, known.inputs)[:, at]
                point = fit_point(found, positive, area, allowed_misses(table, name))
                points |= {name: point} if point.absent_below or point.possible_from else {}
    fitted = replace(old, weights=weights, points={name: points[name] for name in table if name in points})
    fitted = replace(fitted, points=_within_bounds(table, fitted, [own, *others]))
    if normal_beats_chance is not None:
        fitted = replace(fitted, named_below=_gate(table, replace(fitted, named_below=1), own), clearance=None)
    if fitted.clearance and not set(fitted.clearance.ruled_out) <= fitted.points.keys():
        fitted = replace(fitted, clearance=None)
    if normal_beats_chance:
        fitted = replace(fitted, clearance=_clearance(table, fitted, own, others, missed))
    return fitted


def _within_bounds(table: Table, fitted: Thresholds, samples: Sequence[Sample]) -> dict[str, OperatingPoint]:
    """No group of any data set has more than the allowed share of a finding's positives ruled out."""
    points = dict(fitted.points)
    for group, part in (entry for sample in samples for entry in sample.by_group()):
        for name, found, truth in zip(table, fitted.probabilities(table, part.inputs).T, part.truth.T, strict=True):
            if name in points and len(lowest := np.sort(found[truth == 1])) >= LEAST_CASES:
                floor = float(lowest[int(allowed_misses(table, name) * len(lowest) + 1e-9)]) * (1 - 1e-6)
                cut = "absent_below_ap" if group.startswith("AP") else "absent_below"
                points[name] = replace(points[name], **{cut: min(getattr(points[name], cut), floor)})
    return points


def _normal(table: Table, sample: Sample) -> Floats:
    return sample.truth[:, list(table).index(NO_FINDING)]


def _gate(table: Table, fitted: Thresholds, own: Sample) -> float:
    """The probability of No Finding above which calls are dropped, so that few normal studies get a disease."""
    normals, shut = own.inputs[_normal(table, own) == 1], replace(fitted, named_below=0)
    alarms = sorted(
        0 if shut.decide(table, row)[NO_FINDING].present is False else found.probability
        for row in normals
        if (found := fitted.decide(table, row)[NO_FINDING]).present is False
    )
    rank = conformal_rank(len(normals), ALARMS)
    return alarms[rank - 1] - 1e-4 if 0 < rank <= len(alarms) else 1


def _clearance(
    table: Table, fitted: Thresholds, own: Sample, others: Sequence[Sample], missed: float
) -> Clearance | None:
    """The conformal threshold of the strictest group. A group needs enough abnormal studies of the site's own."""
    needed = urgent(table)
    if not all(name in fitted.points and fitted.points[name].absent_below for name in needed):
        return None

    def ceilings(sample: Sample, share: float) -> Iterator[tuple[str, float]]:
        for group, abnormal in sample[_normal(table, sample) == 0].by_group():
            if len(abnormal.inputs) >= LEAST_ABNORMAL and (rank := conformal_rank(len(abnormal.inputs), share)):
                yield (
                    group,
                    sorted(normality(fitted.decide(table, row, group=group), needed) for row in abnormal.inputs)[-rank],
                )

    ours = dict(ceilings(own, MARGIN * missed))
    theirs = [found for sample in others for group, found in ceilings(sample, missed) if group in ours]
    return Clearance(max(*ours.values(), *theirs, 0.5), missed, list(ours), needed) if ours else None


def cross_fitted(
    table: Table, own: Sample, others: Sequence[Sample], missed: float, old: Thresholds | None
) -> list[Thresholds]:
    """For each study, the thresholds that other patients' studies give."""
    found: dict[int, Thresholds] = {}
    for held in own.folds():
        found |= dict.fromkeys(np.flatnonzero(held).tolist(), fit_thresholds(table, own[~held], others, missed, old))
    return [found[row] for row in range(len(own.inputs))]


def decided(table: Table, sample: Sample, each: Sequence[Thresholds]) -> list[dict[str, Finding]]:
    rows = zip(each, sample.inputs, sample.groups, strict=True)
    return [fitted.decide(table, inputs, group=group) for fitted, inputs, group in rows]


@dataclass(frozen=True)
class HeldOutTriage:
    abnormal: int
    cleared: int

    @property
    def at_most(self) -> float:
        """The share of abnormal studies that are cleared, with 95% confidence."""
        return 1 - least_sensitivity(self.abnormal, self.cleared) if self.cleared < self.abnormal else 1


def held_out_triage(table: Table, own: Sample, each: Sequence[Thresholds]) -> HeldOutTriage:
    rows = np.flatnonzero(_normal(table, own) == 0).tolist()
    found = decided(table, own, each)
    cleared = sum(each[row].clears(found[row], own.groups[row]) for row in rows)
    return HeldOutTriage(len(rows), cleared)
