"""From a detector's logits to what a draft may claim. `tksg calibrate` fits all of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tksg.arrays import Floats, sigmoid
from tksg.findings import FINDINGS, KINDS, NO_FINDING
from tksg.records import Finding, State, View

DEVICES = "Support Devices"


def group(projection: str, views: Sequence[View | None]) -> str:
    """The kinds of study for which triage is validated apart. A film that is not known to be AP counts as PA."""
    return f"{'AP' if projection == 'AP' else 'PA'} {' and '.join(view or 'unchecked' for view in views)}"


@dataclass(frozen=True)
class OperatingPoint:
    """Between the two thresholds a finding is indeterminate."""

    deny_below: float
    assert_from: float | None  # None where no threshold was precise enough
    sensitivity: float  # the share of positives that are not denied is at least this, with 95% confidence
    positives: int  # among the studies that set the thresholds
    auroc: float

    def decide(self, probability: float) -> bool | None:
        if self.assert_from is not None and probability >= self.assert_from:
            return True
        return False if probability < self.deny_below else None


@dataclass(frozen=True)
class Clearance:
    """When a study is `likely normal`."""

    above: float  # the probability of No Finding
    missed: float  # the share of abnormal studies that it clears, on average and at most
    groups: list[str]


@dataclass(frozen=True)
class Reading:
    """The calibration for studies with one number of views."""

    slopes: list[float] = field(default_factory=lambda: [1.0] * len(FINDINGS))
    intercepts: list[float] = field(default_factory=lambda: [0.0] * len(FINDINGS))
    points: dict[str, OperatingPoint] = field(default_factory=dict)  # of the findings that are assessed
    clearance: Clearance | None = None

    def probabilities(self, logits: Floats) -> Floats:
        """(..., 14), from equation 5's logits."""
        return sigmoid(logits * np.array(self.slopes) + np.array(self.intercepts))

    def decide(self, logits: Floats) -> dict[str, Finding]:
        """No Finding is never asserted, as it would cover what is not assessed."""
        found = dict(zip(FINDINGS, self.probabilities(logits).tolist(), strict=True))
        present = {name: point.decide(found[name]) for name, point in self.points.items()}
        for name, kinds in KINDS.items():  # it is not denied while one of its kinds may be there
            if present.get(name) is False and any(present.get(kind, False) is not False for kind in kinds):
                present[name] = None
        present[NO_FINDING] = False if any(present[name] for name in self.points if name != DEVICES) else None
        states: dict[bool | None, State] = {True: "present", False: "absent", None: "indeterminate"}
        return {
            name: Finding(round(probability, 4), states[present[name]] if name in present else "not assessed")
            for name, probability in found.items()
        }

    def normality(self, findings: Mapping[str, Finding]) -> float:
        """What triage ranks by: the probability of No Finding, once every assessed finding is denied."""
        return findings[NO_FINDING].probability * all(findings[name].present is False for name in self.points)

    def clears(self, findings: Mapping[str, Finding], group: str) -> bool:
        clearance = self.clearance
        return bool(clearance and group in clearance.groups and self.normality(findings) > clearance.above)


@dataclass(frozen=True)
class Calibration:
    readings: dict[int, Reading] = field(default_factory=dict)  # by the number of views
    local: bool = False  # fitted on the studies of the site that uses the bundle

    @property
    def most_views(self) -> int:
        """Thresholds that were set on single films say nothing of pairs."""
        return max(self.readings, default=2)

    def reading(self, views: int) -> Reading:
        return self.readings.get(views) or Reading()
