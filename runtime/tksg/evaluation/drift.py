"""Whether refusals, triage or probabilities have moved since the first weeks. It needs no signed report."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from math import asin, sqrt
from statistics import NormalDist

import numpy as np

from tksg.arrays import Doubles
from tksg.evaluation.clinical import auroc
from tksg.evaluation.pairs import COUNTED, UNDRAFTED, outcome_of
from tksg.records import Record

LEAST_STUDIES = 30  # quieter weeks are joined
BASELINE_SHARE, BASELINE_MOST = 0.25, 1000
FALSE_ALARMS = 0.01  # for all tests together
LEAST_H = 0.2  # Cohen's h between two shares, such as 10% and 17%
LEAST_SHIFT = 0.1  # of the chance that a later probability is above an earlier one, from 0.5
TRIAGES = ("abnormal", "review", "likely normal")


@dataclass(frozen=True)
class Period:
    weeks: list[str]
    records: list[Record]

    @property
    def name(self) -> str:
        first, last = self.weeks[0], self.weeks[-1]
        return f"the week of {first}" if first == last else f"the weeks of {first} to {last}"


def week_of(record: Record) -> str:
    """Its Monday, or nothing for a study with no date."""
    try:
        day = date.fromisoformat((record.study_datetime or "")[:10])
    except ValueError:
        return ""
    return str(day - timedelta(day.weekday()))


def weekly_outcomes(records: Sequence[Record]) -> dict[str, dict[str, int]]:
    return {week: dict(Counter(map(outcome_of, found))) for week, found in _by_week(records).items()}


def drift_warnings(records: Sequence[Record]) -> list[str] | None:
    """None where there are too few dated studies to tell."""
    weeks = _by_week(records)
    least = max(LEAST_STUDIES, min(BASELINE_SHARE * sum(map(len, weeks.values())), BASELINE_MOST))
    periods: list[Period] = []
    for week, found in weeks.items():
        if not periods or len(periods[-1].records) >= (least if len(periods) == 1 else LEAST_STUDIES):
            periods.append(Period([], []))
        periods[-1].weeks.append(week)
        periods[-1].records.extend(found)
    if sum(len(period.records) for period in periods[1:]) < LEAST_STUDIES:
        return None
    baseline, *later = periods
    before, afterwards = _measures(baseline), [_measures(period) for period in later]
    if len(later) > 1:  # a small, lasting change shows only in all of them together
        later.append(Period([week for period in later for week in period.weeks], []))
        afterwards.append({name: np.concatenate([each[name] for each in afterwards]) for name in before})
    limit = NormalDist().inv_cdf(1 - FALSE_ALARMS / (2 * len(later) * len(before)))
    warnings, shifted = [], defaultdict(list)
    for name, first in before.items():
        moved = [at for at, each in enumerate(afterwards) if _moved(name, first, each[name], limit)]
        if not moved:
            continue
        then, now = first.mean(), afterwards[moved[0]][name].mean()
        if name in COUNTED:
            shifted[later[moved[0]].name].append(f"{name} from {then:.2f} to {now:.2f}")
        else:
            latest = max(at for at in moved if at < len(later) - 1 or at == moved[0])
            again = f" It was last off in {later[latest].name}." if latest != moved[0] else ""
            warnings.append(
                f"Drift: {name} went from {then:.0%} in {baseline.name} to {now:.0%} in {later[moved[0]].name}.{again}"
            )
    return warnings + [
        f"Drift in {when}: mean probabilities went, for {'; '.join(how)}." for when, how in shifted.items()
    ]


def _by_week(records: Sequence[Record]) -> dict[str, list[Record]]:
    weeks = defaultdict(list)
    for record in records:
        weeks[week_of(record)].append(record)
    return {week: weeks[week] for week in sorted(weeks) if week}


def _measures(period: Period) -> dict[str, Doubles]:
    """For each measure, a value for each study that has one."""
    drafted = [record for record in period.records if record.status not in UNDRAFTED]
    found: dict[str, Sequence[float]] = {
        "the share refused or failed": [record.status in UNDRAFTED for record in period.records],
        **{f"the share of drafts triaged {triage}": [r.triage == triage for r in drafted] for triage in TRIAGES},
    }
    for name in COUNTED:
        each = (record.findings.get(name) for record in drafted)
        found[name] = [finding.probability for finding in each if finding and finding.state != "not assessed"]
    return {name: np.array(values, float) for name, values in found.items()}


def _moved(name: str, before: Doubles, after: Doubles, limit: float) -> bool:
    """By enough to matter, and by more than `limit` standard errors. Probabilities take Mann and Whitney's test."""
    if min(len(before), len(after)) < LEAST_STUDIES / 3:
        return False
    error = sqrt(1 / len(before) + 1 / len(after))
    if name in COUNTED:
        shift = auroc(np.repeat([0, 1], [len(before), len(after)]), np.concatenate([before, after])) - 0.5
        return abs(shift) > max(LEAST_SHIFT, limit * error / sqrt(12))
    return 2 * abs(asin(sqrt(after.mean())) - asin(sqrt(before.mean()))) > max(LEAST_H, limit * error)
