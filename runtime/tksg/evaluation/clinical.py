"""The papers' scores of findings. They stay on CheXpert's 14, whatever else a model assesses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from tksg.arrays import Doubles
from tksg.datasets.truth import label_rows
from tksg.evaluation.bootstrap import Series, mean, ratio
from tksg.findings import CHEXPERT, FOUR_FINDINGS, NO_FINDING, TABLE
from tksg.language.labeler import Labels

FIVE_FINDINGS = ("Cardiomegaly", "Edema", "Consolidation", "Atelectasis", "Pleural Effusion")  # CheXpert's five
GROUPS = {len(names): [CHEXPERT.index(name) for name in names] for names in (CHEXPERT, FIVE_FINDINGS, FOUR_FINDINGS)}
NORMAL = CHEXPERT.index(NO_FINDING)
DISEASES = [at for at, name in enumerate(CHEXPERT) if TABLE[name].disease]
BINS = 10


@dataclass(frozen=True)
class Marks:
    """Two readings of the same labels, each (studies, 14) of 1 and 0, with NaN where unknown."""

    named: Doubles  # uncertain counts as positive
    asserted: Doubles  # uncertain counts as negative

    @classmethod
    def of(cls, labels: Sequence[Labels]) -> "Marks":
        states = np.array([[found.get(name, "") for name in CHEXPERT] for found in labels])
        return cls(np.isin(states, ["positive", "uncertain"]).astype(float), (states == "positive").astype(float))

    @classmethod
    def of_signed(cls, labels: Sequence[Labels]) -> "Marks":
        """A signed report that cannot be read is unknown, where a draft that cannot be read names nothing."""
        named, asserted = (label_rows(labels, uncertain)[:, : len(CHEXPERT)].astype(float) for uncertain in (1.0, 0.0))
        return cls(named, asserted)


def f_measure(shared: Doubles, written: Doubles, expected: Doubles, beta: float = 1.0) -> Doubles:
    return ratio((1 + beta**2) * shared, written + beta**2 * expected, empty=0)


def tally(truth: Doubles, said: Doubles) -> Doubles:
    """(3, studies, 14): true positives, predicted positives and actual positives, all 0 where truth is unknown."""
    actual = np.nan_to_num(truth)
    return np.stack([actual * said, said * ~np.isnan(truth), actual])


def measures(counts: Doubles, keep_empty: bool) -> Series:
    """Precision, recall and F1 from a sum of tallies. With no actual positive they are NaN, or 0 as in the papers."""
    hits, said, actual = counts
    scores = {"precision": ratio(hits, said, 0), "recall": ratio(hits, actual, 0), "f1": f_measure(hits, said, actual)}
    return {name: np.where((actual > 0) | keep_empty, values, np.nan) for name, values in scores.items()}


def macro(values: Doubles) -> Doubles:
    """The mean over the findings for which a score is defined: (series, findings) -> (series,)"""
    return ratio(np.nansum(values, 1), (~np.isnan(values)).sum(1))


def clinical_scores(
    truth: Marks, said: Marks, probabilities: Doubles, weights: Doubles, keep_empty: bool
) -> tuple[Series, Series]:
    """The overall scores, and those of each finding as (series, 14). A probability is NaN where there is none."""
    counts = weights @ tally(truth.named, said.named)
    each = measures(counts, keep_empty)
    scores: Series = {}
    for size, group in GROUPS.items():
        by_study = measures(tally(truth.asserted, said.asserted)[..., group].sum(2), keep_empty)
        micro = measures(counts[..., group].sum(2), keep_empty)
        for name in each:
            scores[f"study_{name}_{size}"] = mean(weights, by_study[name])
            scores[f"micro_{name}_{size}"] = micro[name]
            scores[f"macro_{name}_{size}"] = macro(each[name][:, group])
        if not keep_empty:  # with nothing named, there is no precision
            named = counts[1][:, group].sum(1) > 0
            for kind in "micro", "macro", "study":
                scores[f"{kind}_precision_{size}"] = np.where(named, scores[f"{kind}_precision_{size}"], np.nan)
    if not np.isnan(probabilities).all():
        for name, score in (("auroc", auroc_series), ("calibration_error", calibration_error)):
            each[name] = np.stack(
                [score(t, p, weights) for t, p in zip(truth.named.T, probabilities.T, strict=True)], 1
            )
            scores |= {f"{name}_{size}": macro(each[name][:, group]) for size, group in GROUPS.items()}
    return scores | {name: mean(weights, values) for name, values in normal_errors(truth, said).items()}, each


def normal_errors(truth: Marks, said: Marks) -> dict[str, Doubles]:
    """For each study, 1 where it has the error, 0 where it has not, and NaN where it could not."""
    normal = truth.named[:, NORMAL]
    return {
        "abnormal_called_normal": np.where(normal == 0, said.asserted[:, NORMAL], np.nan),
        "normal_given_finding": np.where(normal == 1, said.asserted[:, DISEASES].max(1), np.nan),
    }


def bins(truth: Doubles, probability: Doubles) -> Doubles:
    """(studies, BINS): 1 in the bin of equal width that holds each study's probability, if its truth is known."""
    place = np.minimum(np.floor(probability * BINS), BINS - 1)
    return np.asarray((place[:, None] == np.arange(BINS)) & ~np.isnan(truth)[:, None], float)


def calibration_error(truth: Doubles, probability: Doubles, weights: Doubles) -> Doubles:
    """The gap between probability and frequency in each bin, weighted by its share of the studies."""
    member = bins(truth, probability)
    gaps = weights @ (member * np.nan_to_num(probability - truth)[:, None])
    return ratio(np.abs(gaps).sum(1), weights @ member.sum(1))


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
