"""Resampling as weights: every score is a function of how often each study was drawn.

A score is then a series. Its first entry is the score of the studies as they are, and the rest are its resamples.
All systems share one set of weights, so the difference of two series is a paired comparison.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tksg.arrays import Doubles

Series = dict[str, Doubles]  # score's name -> (1 + resamples,)


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% percentile interval; None where the studies do not define it."""

    value: float | None
    low: float | None = None
    high: float | None = None


def draw_weights(patients: Sequence[str], resamples: int, seed: int = 0) -> Doubles:
    """(1 + resamples, studies), the first row all ones. Patients are drawn, as one's studies are not independent."""
    names, patient = np.unique(np.array(patients), return_inverse=True)
    drawn = np.random.default_rng(seed).multinomial(len(names), np.full(len(names), 1 / len(names)), resamples)
    return np.vstack([np.ones(len(patients)), drawn[:, patient]])


def ratio(part: Doubles, whole: Doubles, empty: float = np.nan) -> Doubles:
    """part / whole, and `empty` where whole is 0."""
    return np.where(whole > 0, part / np.where(whole > 0, whole, 1), empty)


def mean(weights: Doubles, values: Doubles) -> Doubles:
    """The series of the mean of one value per study, leaving out NaN."""
    return ratio(weights @ np.nan_to_num(values), weights @ ~np.isnan(values))


def estimate(series: Doubles) -> Estimate:
    """A score that rests on three patients or fewer is undefined in many resamples, and gets no interval."""
    if np.isnan(series[0]):
        return Estimate(None)
    resampled = series[1:][~np.isnan(series[1:])]
    if len(resampled) <= 0.975 * (len(series) - 1):
        return Estimate(float(series[0]))
    low, high = np.percentile(resampled, [2.5, 97.5])
    return Estimate(float(series[0]), float(low), float(high))
