"""CoMT's MediHall score, and an offline proxy for its judges that is built on the labeler."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tksg.arrays import Doubles
from tksg.evaluation.bootstrap import Series, mean
from tksg.findings import KINDS
from tksg.language.labeler import BLANKET, Mention, Sentence, strongest

Kind = Literal["catastrophic", "critical", "attribute", "correct"]
WEIGHTS: dict[Kind, float] = {"catastrophic": 0, "critical": 0.3, "attribute": 0.6, "correct": 1}

NOT_DISEASES = {BLANKET, "Support Devices", "Surgical Change", "Foreign Body", "Prominent Fat Pad"}
ACUTE = {"Lung Opacity", "Edema", "Consolidation", "Pneumonia", "Pleural Effusion", "Pneumothorax"}
# To name one disease of a group where the reference has another is to misjudge its type, not to make it up.
GROUPS = (
    {"Lung Opacity", *KINDS["Lung Opacity"], "Granuloma", "Scarring", "Interstitial Change", "Vascular Congestion"},
    {"Pleural Effusion", "Pneumothorax", "Pleural Other", "Blunted Costophrenic Angle"},
    {"Cardiomegaly", "Enlarged Cardiomediastinum", "Hilar Enlargement", "Pericardial Effusion"},
    {"Fracture", "Bone Abnormality"},
)


@dataclass(frozen=True)
class Judgement:
    sentences: list[Kind]
    omitted: list[str]  # diseases that no sentence names, mistakes or rules out; each is one more catastrophic sentence

    @property
    def score(self) -> float:
        count = len(self.sentences) + len(self.omitted)
        return sum(WEIGHTS[kind] for kind in self.sentences) / max(count, 1)


def judge(reference: Sequence[Sentence], draft: Sequence[Sentence]) -> Judgement:
    states = strongest(reference)
    mentions = (mention for sentence in reference for mention in sentence.mentions + sentence.others)
    there = [m for m in mentions if "negative" not in (m.state, states[m.finding])]  # an addendum may retract one
    diseases = {name for name, state in states.items() if state == "positive"} - NOT_DISEASES
    named = {name for name, state in strongest(draft).items() if state != "negative"}
    unnamed = {name for name in diseases if named.isdisjoint({name, *KINDS.get(name, ())})}
    accounted: set[str] = set()

    def kind(claim: Mention) -> Kind:
        covered = {claim.finding, *KINDS.get(claim.finding, ())}
        if claim.state == "negative":
            if claim.finding == BLANKET and states.get(BLANKET) != "negative":
                covered = ACUTE
            elif states.get(claim.finding) == "negative":  # the reference says so too
                return "correct"
            ruled_out = {m.finding for m in there if m.state == "positive" and m.finding in covered and _meet(claim, m)}
            accounted.update(ruled_out)
            return "catastrophic" if ruled_out else "correct"
        if (claim.finding, claim.state) == (BLANKET, "uncertain"):  # "not excluded" names no disease
            return "correct"
        if same := [mention for mention in there if mention.finding in covered or claim.finding == BLANKET]:
            accounted.update(covered)
            return "correct" if any(_agree(claim, mention) for mention in same) else "attribute"
        group = next((group for group in GROUPS if claim.finding in group), set())
        mistaken = group & (unnamed | (diseases & KINDS.keys()))
        accounted.update(mistaken)
        return "critical" if mistaken else "catastrophic"

    kinds: list[list[Kind]] = [[*map(kind, s.mentions + s.others), "correct"] for s in draft]
    return Judgement([min(found, key=WEIGHTS.__getitem__) for found in kinds], sorted(unnamed - accounted))


def _meet(one: Mention, other: Mention) -> bool:
    return {one.side, other.side} != {"left", "right"}


def _agree(claim: Mention, truth: Mention) -> bool:
    """Only an attribute that both give can be wrong."""
    pairs = ((getattr(claim, name), getattr(truth, name)) for name in ("side", "zone", "size", "severity"))
    return all({*ours.split(" and ")} & {*theirs.split(" and ")} for ours, theirs in pairs if ours and theirs)


def medihall_scores(judgements: Sequence[Judgement], weights: Doubles, name: str = "medihall") -> Series:
    """The mean score of a report, and its mean number of sentences of each kind and of omitted diseases."""
    columns = {name: [found.score for found in judgements]}
    columns |= {f"{name}_{kind}": [found.sentences.count(kind) for found in judgements] for kind in WEIGHTS}
    columns[f"{name}_omitted"] = [len(found.omitted) for found in judgements]
    return {score: mean(weights, np.array(values, float)) for score, values in columns.items()}
