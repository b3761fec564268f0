"""From a detector's probabilities to what a draft may claim."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tksg.drafts import Finding
from tksg.findings import FINDINGS, KINDS, NO_FINDING
from tksg.pixels import Floats


@dataclass(frozen=True)
class OperatingPoint:
    """Between the two thresholds a finding is indeterminate."""

    deny_below: float
    assert_from: float | None  # None where no threshold was precise enough
    positives: int  # among the studies that set the thresholds
    auroc: float

    def decide(self, probability: float) -> bool | None:
        if self.assert_from is not None and probability >= self.assert_from:
            return True
        return False if probability < self.deny_below else None


def probabilities(evidence: Floats) -> Floats:
    """Each patch's logits (..., patches, 14) -> (..., 14), by equation 5."""
    return np.asarray(0.5 + 0.5 * np.tanh(evidence.mean(-2) / 2))


def decide(found: Floats, points: Mapping[str, OperatingPoint]) -> dict[str, Finding]:
    """A finding with no operating point is not assessed. No Finding is never asserted, as it would cover those too."""
    present = {name: point.decide(found[FINDINGS.index(name)]) for name, point in points.items()}
    for name, kinds in KINDS.items():
        if present.get(name) is False and any(map(present.get, kinds)):
            present[name] = None
    present[NO_FINDING] = False if any(present.get(name) for name in points if name != "Support Devices") else None
    return {name: Finding(round(float(p), 4), present.get(name)) for name, p in zip(FINDINGS, found, strict=True)}
