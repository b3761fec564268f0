"""From a detector's logits to what a draft may claim. `tksg calibrate` fits all of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from tksg.arrays import Doubles, Floats, sigmoid
from tksg.findings import NO_FINDING, Table, children
from tksg.records import Finding, State, View

USUAL_RATIO = 0.48  # the cardiothoracic ratio that changes no probability, and that stands for one not measured
LARGE_RATIO = 0.57  # from here on, a call of cardiomegaly stands however normal the film looks


def group(projection: str, views: Sequence[View | None]) -> str:
    """The kinds of study for which triage is validated apart. A film that is not known to be AP counts as PA."""
    return f"{'AP' if projection == 'AP' else 'PA'} {' and '.join(view or 'unchecked' for view in views)}"


def predictors(logits: Floats, ratio: float | None) -> Floats:
    """What the calibrated probabilities are computed from: every logit, the ratio, and a constant."""
    return np.append(logits, [(USUAL_RATIO if ratio is None else ratio) - USUAL_RATIO, 1])


@dataclass(frozen=True)
class OperatingPoint:
    """A finding is indeterminate between `absent_below` and the thresholds that name it."""

    absent_below: float
    possible_from: float | None  # None where no threshold was precise enough
    present_from: float | None
    sensitivity: float  # the share of positives that are not ruled out is at least this, with 95% confidence
    positives: int  # among the studies that set the thresholds
    auroc: float
    absent_below_ap: float = 1  # on an AP film, where that is lower

    def in_group(self, group: str) -> Self:
        bedside = group.startswith("AP")
        return replace(self, absent_below=min(self.absent_below, self.absent_below_ap)) if bedside else self

    def state(self, probability: float) -> State:
        if self.present_from is not None and probability >= self.present_from:
            return "present"
        if self.possible_from is not None and probability >= self.possible_from:
            return "possible"
        return "absent" if probability < self.absent_below else "indeterminate"


@dataclass(frozen=True)
class Clearance:
    """When a study in which nothing is named is `likely normal`."""

    above: float  # the probability of No Finding
    missed: float  # the share of abnormal studies that it clears, on average and at most
    groups: list[str]
    ruled_out: list[str]  # the findings that must be absent


@dataclass(frozen=True)
class Thresholds:
    """The calibration for studies with one number of views."""

    weights: dict[str, list[float]] = field(default_factory=dict)  # of the `predictors`; else a logit stays as it is
    points: dict[str, OperatingPoint] = field(default_factory=dict)  # of the findings that are assessed
    named_below: float = 1  # no disease is named above this probability of No Finding
    clearance: Clearance | None = None

    def matrix(self, table: Table) -> Doubles:
        """(findings, predictors)"""
        same = np.eye(len(table), len(table) + 2)
        return np.array([self.weights.get(name, row) for name, row in zip(table, same, strict=True)])

    def probabilities(self, table: Table, inputs: Floats) -> Floats:
        """(..., findings), from `predictors`."""
        return sigmoid(np.einsum("...i,fi->...f", inputs, self.matrix(table)))

    def decide(self, table: Table, inputs: Floats, whole: bool = True, group: str = "PA") -> dict[str, Finding]:
        """No Finding is never named, as it would cover what is not assessed. Nothing is ruled out in the lungs or the
        pleura unless the film shows them `whole`."""
        found = dict(zip(table, self.probabilities(table, inputs).tolist(), strict=True))
        findings = {name: Finding(round(probability, 4), "not assessed") for name, probability in found.items()}
        gated = found[NO_FINDING] > self.named_below
        for name, fitted in self.points.items():
            point = fitted.in_group(group)
            state = point.state(found[name])
            measured = table[name].region == "heart" and USUAL_RATIO + inputs[-2] >= LARGE_RATIO
            unsupported = state in ("present", "possible") and table[name].disease and gated and not measured
            if unsupported or (state == "absent" and table[name].sided and not whole):
                state = "indeterminate"
            cuts = {cut: getattr(point, cut) for cut in ("absent_below", "possible_from", "present_from")}
            findings[name] = replace(findings[name], state=state, **cuts)
        for name in self.points:  # it is not ruled out while one of its kinds may be there, or a sign of it is named
            kinds = [kind for kind in children(table, name) if kind in self.points]
            left = (findings[k].present if table[k].focal else findings[k].state != "absent" for k in kinds)
            shown = (findings[sign].present for sign in table[name].signs)
            if findings[name].state == "absent" and (any(left) or any(shown)):
                findings[name] = replace(findings[name], state="indeterminate")
        sick = any(findings[name].present for name in self.points if table[name].disease)
        return findings | {NO_FINDING: replace(findings[NO_FINDING], state="absent" if sick else "indeterminate")}

    def clears(self, findings: Mapping[str, Finding], group: str) -> bool:
        clearance = self.clearance
        return bool(
            clearance and group in clearance.groups and normality(findings, clearance.ruled_out) > clearance.above
        )


def normality(findings: Mapping[str, Finding], ruled_out: Sequence[str]) -> float:
    """What triage ranks by: the probability of No Finding, once these findings are ruled out and none is named."""
    ready = all(findings[name].state == "absent" for name in ruled_out) and not any(
        f.present for f in findings.values()
    )
    return findings[NO_FINDING].probability if ready else 0


@dataclass(frozen=True)
class PlaceRules:
    """The share of a map that must lie on one side, or in one zone, for a draft to name it. None: not validated."""

    side_from: float | None = None
    zone_from: float | None = None


@dataclass(frozen=True)
class Calibration:
    by_views: dict[int, Thresholds] = field(default_factory=dict)
    places: PlaceRules = PlaceRules()
    local: bool = False  # the triage's bound was shown on held-out studies of the site that uses the bundle

    @property
    def most_views(self) -> int:
        """Thresholds that were set on single films say nothing of pairs."""
        return max(self.by_views, default=2)

    def thresholds(self, views: int) -> Thresholds:
        return self.by_views.get(views) or Thresholds()
