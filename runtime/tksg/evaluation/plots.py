"""The points of a finding's ROC curve and reliability diagram."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tksg.arrays import Doubles
from tksg.evaluation.clinical import bins
from tksg.evaluation.counts import Counts


class Point(NamedTuple):
    x: float
    y: float


class Bin(NamedTuple):
    probability: float  # the mean
    positive: float  # the share
    studies: int


@dataclass(frozen=True)
class Plot:
    roc: list[Point]  # false positive rate and sensitivity
    reliability: list[Bin]


def plot(truth: Doubles, probability: Doubles) -> Plot | None:
    known = ~np.isnan(truth + probability)
    truth, probability = truth[known], probability[known]
    if len(set(truth)) < 2:
        return None
    step = np.unique(-probability, return_inverse=True)[1]
    x, y = (np.bincount(step, side).cumsum() / side.sum() for side in (1 - truth, truth))
    members = [member for member in bins(truth, probability).T > 0 if member.any()]
    reliability = [Bin(probability[member].mean(), truth[member].mean(), member.sum()) for member in members]
    return Plot([Point(0, 0), *map(Point, x.tolist(), y.tolist())], reliability)


def operating_points(counts: Counts, not_ruled_out: int) -> dict[str, Point]:
    """Where the drafts stand. `not_ruled_out` counts the studies that lack the finding and do not rule it out."""
    negatives = counts.wrong_calls + counts.rightly_not_called
    return {
        "called": Point(counts.wrong_calls / negatives, counts.found / counts.positives),
        "not ruled out": Point(not_ruled_out / negatives, 1 - counts.wrongly_ruled_out / counts.positives),
    }
