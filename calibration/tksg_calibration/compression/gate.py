"""The accuracy gate: a cheaper form of a model may be used only if it gives nearly the float model's answers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tksg.datasets.loading import Example
from tksg.drafting.drafter import Drafter
from tksg.drafting.drafts import Draft
from tksg.errors import TksgError
from tksg.evaluation.drafting import draft_all
from tksg.evaluation.text import r2gen_scores
from tksg.workers import Advance

MAX_DRIFT, MIN_AGREEMENT, MAX_BLEU_DROP = 0.01, 0.99, 0.005


def drafted(drafter: Drafter, studies: Sequence[Example], advance: Advance) -> list[Draft]:
    """With the decoder's own words, which the check would hide."""
    drafts = draft_all(drafter, studies, "raw", True, lambda done: advance(done, len(studies)))
    if not any(draft.status == "reported" for draft in drafts):
        raise TksgError(f"None of these studies can be drafted. {studies[0].id}: {drafts[0].reason}")
    return drafts


@dataclass(frozen=True)
class Gate:
    drift: float  # the mean difference of a probability
    agreement: float  # of the decisions: each is one threshold of one assessed finding
    same_state: float  # the share of assessed findings on which all decisions agree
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
    exact: Sequence[Draft], cheap: Sequence[Draft], references: Sequence[str], training_reports: Sequence[str]
) -> Gate:
    drifts, agreed, same = [], [], []
    for one, other in zip(exact, cheap, strict=True):
        for name, found in one.findings.items():
            probability = other.findings[name].probability if other.findings else np.nan
            drifts.append(abs(found.probability - probability))
            cuts = [cut for cut in (found.absent_below, found.possible_from, found.present_from) if cut is not None]
            agreed += (sides := [(found.probability < cut) == (probability < cut) for cut in cuts])
            same += [all(sides)] if sides else []
    texts = ([draft.report or "" for draft in drafts] for drafts in (exact, cheap))
    before, after = (r2gen_scores(references, found, training_reports)["bleu_4"] for found in texts)
    return Gate(float(np.mean(drifts or 0)), float(np.mean(agreed or 1)), float(np.mean(same or 1)), before - after)
