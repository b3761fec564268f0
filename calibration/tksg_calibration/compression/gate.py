"""The accuracy gate: a cheaper form of a model may be used only if it gives nearly the float model's answers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tksg.arrays import Floats
from tksg.bundle.thresholds import Calibration
from tksg.datasets.loading import Example
from tksg.evaluation.text import r2gen_scores
from tksg.findings import FINDINGS
from tksg.inference.stages import Inference, Request
from tksg.inputs.pictures import read_picture
from tksg.workers import Advance

MAX_DRIFT, MIN_AGREEMENT, MAX_BLEU_DROP = 0.01, 0.99, 0.005
BATCH = 16


@dataclass(frozen=True)
class Outcomes:
    probabilities: Floats  # (studies, 14), with no columns for a model with no topics
    views: list[int]
    texts: list[str]


def outcomes(inference: Inference, studies: Sequence[Example], advance: Advance = lambda done, total: None) -> Outcomes:
    """What the model makes of each study's first two images, with no chest check."""
    side, found, texts = inference.manifest.preprocessing.picture_side, [], []
    most = inference.manifest.calibration.most_views
    for start in range(0, len(studies), BATCH):
        batch = studies[start : start + BATCH]
        encoded = iter(inference.encode([read_picture(path, side) for study in batch for path in study.images[:most]]))
        requests = [Request([next(encoded) for _ in study.images[:most]], study.patient) for study in batch]
        for answer in inference.answer(requests):
            found.append([finding.probability for finding in answer.findings.values()])
            texts.append(inference.vocabulary.decode(answer.hypothesis.tokens))
        advance(len(texts), len(studies))
    return Outcomes(np.array(found), [len(study.images[:most]) for study in studies], texts)


@dataclass(frozen=True)
class Gate:
    drift: float  # the mean difference of a probability
    agreement: float  # of the decisions: to deny an assessed finding or not, and to assert it or not
    same_state: float  # the share of assessed findings on which both decisions agree
    bleu_drop: float

    @property
    def passed(self) -> bool:
        return self.drift < MAX_DRIFT and self.agreement >= MIN_AGREEMENT and self.bleu_drop < MAX_BLEU_DROP

    def __str__(self) -> str:
        return (
            f"probabilities drift by {self.drift:.4f} (limit {MAX_DRIFT}), {self.agreement:.2%} of decisions agree "
            f"(limit {MIN_AGREEMENT:.0%}), BLEU-4 changes by {-self.bleu_drop:+.4f} (limit -{MAX_BLEU_DROP})"
        )


def compare(
    exact: Outcomes,
    cheap: Outcomes,
    calibration: Calibration,
    references: Sequence[str],
    training_reports: Sequence[str],
) -> Gate:
    agreed, same = [], []
    for one, other, views in zip(exact.probabilities, cheap.probabilities, exact.views, strict=True):
        for name, point in calibration.reading(views).points.items():
            at, cuts = FINDINGS.index(name), (cut for cut in (point.deny_below, point.assert_from) if cut is not None)
            agreed += (sides := [(one[at] < cut) == (other[at] < cut) for cut in cuts])
            same.append(all(sides))
    before, after = (r2gen_scores(references, found.texts, training_reports)["bleu_4"] for found in (exact, cheap))
    drift = np.abs(exact.probabilities - cheap.probabilities).sum() / max(exact.probabilities.size, 1)
    return Gate(float(drift), float(np.mean(agreed or 1)), float(np.mean(same or 1)), before - after)
