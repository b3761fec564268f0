"""What a calibration changed, in sentences."""

import math
from collections.abc import Iterator

from tksg.bundle.thresholds import Calibration, OperatingPoint, Thresholds
from tksg.findings import NO_FINDING, Table
from tksg_calibration.calibrate import Calibrated
from tksg_calibration.operating_points import (
    LEAST_ABNORMAL,
    LEAST_CASES,
    Sample,
    enough,
    positives_to_fit,
    positives_to_rule_out,
    urgent,
)


def summary(old: Calibration, result: Calibrated) -> str:
    manifest, lines = result.bundle.manifest, []
    if not result.samples:
        cause = "No new val study passed the chest check" if manifest.has_topics else "There is no topic detector"
        return f"{cause}, so no finding is assessed. --text raw shows the model's words."
    for views, sample in sorted(result.samples.items()):
        before, after = old.thresholds(views), manifest.calibration.thresholds(views)
        lines.append(f"From {'one view' if views == 1 else 'two views'}, {len(sample.inputs)} studies:")
        lines += (f"  {line}" for line in _findings(manifest.findings, sample, before, after))
        lines += (f"  {line}" for line in _triage(manifest.findings, sample, before, after))
    if (triage := result.triage) and triage.abnormal:
        lines.append(
            f"On patients held out in turn, {triage.cleared} of {triage.abnormal} abnormal studies were likely normal: "
            f"at most {triage.at_most:.0%}, with 95% confidence."
        )
    validated = "validated at this site" if manifest.calibration.local else "not validated at this site; records say so"
    return "\n".join([*lines, f"Triage is {validated}."])


def _more(have: int, wanted: int, what: str, studies: int) -> str:
    """The second figure assumes that they stay as frequent."""
    about = f", about {math.ceil((wanted - have) * studies / have):,} more studies" if have else ""
    return f"needs {wanted - have} more {what}{about}"


def _findings(table: Table, sample: Sample, before: Thresholds, after: Thresholds) -> Iterator[str]:
    for name, truth in zip(table, sample.truth.T, strict=True):
        positives, negatives, point = int((truth == 1).sum()), int((truth == 0).sum()), after.points.get(name)
        if name == NO_FINDING:
            continue
        needed = positives_to_fit(table, name, before)
        if not enough(truth, needed):
            lack = (positives, needed, "positives") if positives < needed else (negatives, LEAST_CASES, "negatives")
            state = "keeps the bundle's thresholds" if point else "is not assessed"
            yield f"{name} {state}: it {_more(*lack, len(truth))}."
        elif not point:
            now = "no longer" if name in before.points else "not"
            yield f"{name} is {now} assessed: with {positives} positives, it was not shown to be found reliably."
        else:
            was = f"Before: {_cuts(before.points[name])}." if name in before.points else "It is newly assessed."
            wanted = positives_to_rule_out(table, name)
            short = f" Ruling out {_more(positives, wanted, 'positives', len(truth))}." if positives < wanted else ""
            yield f"{name}: AUROC {point.auroc:.2f} with {positives} positives; {_cuts(point)}. {was}{short}"


def _cuts(point: OperatingPoint) -> str:
    cuts = {
        "ruled out below": point.absent_below,
        "possible from": point.possible_from,
        "present from": point.present_from,
    }
    return ", ".join(f"{state} {cut:.3f}" for state, cut in cuts.items() if cut) or "never named or ruled out"


def _triage(table: Table, sample: Sample, before: Thresholds, after: Thresholds) -> Iterator[str]:
    for group, part in sample.by_group():
        abnormal = int((part.truth[:, list(table).index(NO_FINDING)] == 0).sum())
        was = before.clearance.above if before.clearance and group in before.clearance.groups else None
        if (clearance := after.clearance) and group in clearance.groups:
            earlier = f"{was:.3f}" if was else "never"
            yield f"{group}: likely normal above {clearance.above:.3f} (before: {earlier})."
        elif abnormal < LEAST_ABNORMAL:
            yield f"{group}: never likely normal. It {_more(abnormal, LEAST_ABNORMAL, 'abnormal', len(part.truth))}."
        else:
            needed = " and ".join(table[name].noun for name in urgent(table))
            yield f"{group}: never likely normal. That needs {needed} ruled out, and normal studies told from others."
