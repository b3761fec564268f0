"""How often drafts and signed reports agree: for each finding, in each group of studies, and for triage."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tksg.evaluation.bootstrap import Estimate
from tksg.evaluation.intervals import area, share
from tksg.evaluation.pairs import COUNTED, OUTCOMES, Flags, Pairs
from tksg.findings import TABLE

ALL = "all"
UNKNOWN = "unknown"


@dataclass(frozen=True)
class Counts:
    """One finding in one group of drafted studies. A call is a draft that names it, as present or possible."""

    finding: str
    by: str  # "all", or what the studies are grouped by, such as "projection"
    group: str
    studies: int
    found: int
    wrongly_ruled_out: int
    left_open: int  # in the signed report, and neither called nor ruled out
    wrong_calls: int
    rightly_not_called: int
    sensitivity: Estimate
    specificity: Estimate
    ppv: Estimate
    npv: Estimate
    auroc: Estimate

    @property
    def positives(self) -> int:
        return self.found + self.wrongly_ruled_out + self.left_open

    @property
    def calls(self) -> int:
        return self.found + self.wrong_calls


@dataclass(frozen=True)
class TriageCounts:
    """The studies with one outcome, by what their signed reports say. The rest are unknown."""

    studies: int
    abnormal: int
    normal: int
    abnormal_share: Estimate


@dataclass(frozen=True)
class Agreement:
    counts: list[Counts]  # the most urgent finding first
    not_assessed: dict[str, int]  # finding -> how many signed reports name it
    triage: dict[str, TriageCounts]  # by outcome

    @property
    def overall(self) -> list[Counts]:
        return [counts for counts in self.counts if counts.by == ALL]


def agreement(pairs: Pairs) -> Agreement:
    assessed, groups = sorted(pairs.assessed, key=lambda name: -TABLE[name].urgency), _groups(pairs)
    counts = [_counts(pairs, name, by, group, rows) for name in assessed for (by, group), rows in groups.items()]
    positives = dict(zip(COUNTED, (pairs.truth == 1).sum(0).tolist(), strict=True))
    triage = {outcome: _triage(pairs, rows) for outcome in OUTCOMES if (rows := pairs.outcomes == outcome).any()}
    return Agreement(counts, {name: positives[name] for name in COUNTED if name not in assessed}, triage)


def _groups(pairs: Pairs) -> dict[tuple[str, str], NDArray[np.intp]]:
    """The rows of each group. A grouping that is known for no study is left out."""
    groups = {(ALL, ALL): np.flatnonzero(pairs.drafted)}
    for by in dict.fromkeys(by for pair in pairs for by in pair.groups):
        members = defaultdict(list)
        for row in groups[ALL, ALL].tolist():
            members[pairs[row].groups[by] or UNKNOWN].append(row)
        if members.keys() != {UNKNOWN}:
            groups |= {(by, group): np.array(members[group]) for group in sorted(members)}
    return groups


def _counts(pairs: Pairs, finding: str, by: str, group: str, rows: NDArray[np.intp]) -> Counts:
    at = rows, COUNTED.index(finding)
    truth, called, ruled_out, patients = pairs.truth[at], pairs.named[at], pairs.ruled_out[at], pairs.patients[rows]
    there, not_there = truth == 1, truth == 0
    found, missed, wrong, right = there & called, there & ~called, not_there & called, not_there & ~called

    def of(part: Flags, rest: Flags) -> Estimate:
        return share(part.astype(float), (part | rest).astype(float), patients)

    return Counts(
        finding,
        by,
        group,
        studies=int((there | not_there).sum()),
        found=int(found.sum()),
        wrongly_ruled_out=int((missed & ruled_out).sum()),
        left_open=int((missed & ~ruled_out).sum()),
        wrong_calls=int(wrong.sum()),
        rightly_not_called=int(right.sum()),
        sensitivity=of(found, missed),
        specificity=of(right, wrong),
        ppv=of(found, wrong),
        npv=of(right, missed),
        auroc=area(truth, pairs.probabilities[at], patients),
    )


def _triage(pairs: Pairs, rows: Flags) -> TriageCounts:
    abnormal, normal = ((rows & (pairs.normal == value)).astype(float) for value in (0, 1))
    return TriageCounts(
        int(rows.sum()), int(abnormal.sum()), int(normal.sum()), share(abnormal, abnormal + normal, pairs.patients)
    )
