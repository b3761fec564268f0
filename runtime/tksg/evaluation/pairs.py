"""A draft beside its signed report: what an audit and an evaluation both count, rank and show."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self, cast

import numpy as np
from numpy.typing import NDArray

from tksg.arrays import Doubles, Floats
from tksg.evaluation.intervals import numbered
from tksg.evaluation.predictions import Prediction
from tksg.findings import FINDINGS, NO_FINDING, TABLE
from tksg.language.labeler import Labels, Sentence, strongest
from tksg.records import Finding, Record, Side

Truth = Literal["present", "possible", "absent", "unknown"]
Flags = NDArray[np.bool_]

COUNTED = [name for name in FINDINGS if name != NO_FINDING]
NAMED = ("present", "possible")  # in a draft and in a signed report alike
STATES: dict[str, Literal["present", "possible", "absent"]] = {
    "positive": "present",
    "uncertain": "possible",
    "negative": "absent",
}
UNDRAFTED = ("refused", "failed")
OUTCOMES = ("abnormal", "review", "likely normal", "drafted", *UNDRAFTED)  # "drafted" by a system with no triage
NOT_ASSESSED = Finding(np.nan, "not assessed")
WEEK = "week"  # of a pair's groups, the one that can have many


def outcome_of(draft: Record | Prediction) -> str:
    return (draft.triage or "drafted") if draft.status == "reported" else draft.status


def text_of(draft: Record | Prediction) -> str:
    return "\n".join(filter(None, (draft.report, draft.impression and f"IMPRESSION: {draft.impression}")))


def is_disease(finding: str) -> bool:
    """As for the labeler's No Finding, anything outside the table makes a study abnormal."""
    return finding not in TABLE or TABLE[finding].disease


def side_of(sentences: Sequence[Sentence], finding: str) -> Side | None:
    mentions = (m for sentence in sentences for m in sentence.mentions + sentence.others if m.finding == finding)
    sides = {mention.side for mention in mentions if mention.side and mention.state != "negative"}
    return "bilateral" if len(sides) > 1 else cast(Side | None, next(iter(sides), None))


@dataclass(frozen=True, slots=True)
class Signed:
    """A signed report, and the truth that goes with it."""

    text: str
    sentences: Sequence[Sentence]
    truth: Mapping[str, Truth]  # without the findings that it does not mention
    normal: bool | None  # None where it is unknown

    @classmethod
    def labelled(cls, text: str, sentences: Sequence[Sentence], labels: Labels) -> Self:
        if not labels:
            return cls(text, sentences, dict.fromkeys(COUNTED, "unknown"), None)
        found = {name: state for name, state in strongest(sentences).items() if name not in TABLE} | labels
        truth: dict[str, Truth] = {name: STATES[state] for name, state in found.items() if name != NO_FINDING}
        return cls(text, sentences, truth, labels.get(NO_FINDING) == "positive" if NO_FINDING in labels else None)

    @classmethod
    def tabled(cls, text: str, sentences: Sequence[Sentence], row: Floats) -> Self:
        """With a row of a table of labels as the truth."""
        cells: dict[float, Truth] = {1: "present", 0: "absent"}
        truth = {name: cells.get(cell, "unknown") for name, cell in zip(FINDINGS, row.tolist(), strict=True)}
        return cls(text, sentences, truth, {"present": True, "absent": False}.get(truth.pop(NO_FINDING)))

    @property
    def diseases(self) -> list[str]:
        return [name for name, truth in self.truth.items() if truth in NAMED and is_disease(name)]

    def corrected(self, finding: str, truth: Truth) -> Self:
        signed = replace(self, truth={**self.truth, finding: truth})
        return replace(
            signed, normal=False if signed.diseases else None if "unknown" in signed.truth.values() else True
        )


@dataclass(frozen=True, slots=True)
class Pair:
    study: str
    patient: str
    accession: str
    outcome: str  # one of OUTCOMES
    draft: str
    findings: Mapping[str, Finding]  # as the draft has them; a probability is NaN where there is none
    signed: Signed
    groups: Mapping[str, str] = field(default_factory=dict)  # such as {"projection": "AP"}

    def finding(self, name: str) -> Finding:
        return self.findings.get(name, NOT_ASSESSED)


class Pairs(list[Pair]):
    """With the pairs as arrays, each (studies,) or (studies, len(COUNTED)). Do not change it once one is used."""

    @cached_property
    def patients(self) -> NDArray[np.intp]:
        return numbered([pair.patient for pair in self])

    @cached_property
    def outcomes(self) -> NDArray[np.str_]:
        return np.array([pair.outcome for pair in self])

    @cached_property
    def drafted(self) -> Flags:
        return ~np.isin(self.outcomes, UNDRAFTED)

    @cached_property
    def normal(self) -> Doubles:
        return np.array([pair.signed.normal for pair in self], float)

    @cached_property
    def truth(self) -> Doubles:
        """1 where the signed report names a finding, 0 where it does not, and NaN where unknown or undrafted."""
        values = {"present": 1, "possible": 1, "absent": 0, "unknown": np.nan}
        rows = [[values[pair.signed.truth.get(name, "absent")] for name in COUNTED] for pair in self]
        return np.where(self.drafted[:, None], np.array(rows, float), np.nan)

    @cached_property
    def states(self) -> NDArray[np.object_]:
        return np.array([[pair.finding(name).state for name in COUNTED] for pair in self], object)

    @cached_property
    def named(self) -> Flags:
        return np.isin(self.states, NAMED)

    @cached_property
    def ruled_out(self) -> Flags:
        return np.asarray(self.states == "absent")

    @cached_property
    def probabilities(self) -> Doubles:
        return np.array([[pair.finding(name).probability for name in COUNTED] for pair in self], float)

    @cached_property
    def assessed(self) -> list[str]:
        """The findings that any draft assesses."""
        anywhere = (self.states[self.drafted] != "not assessed").any(0)
        return [name for name, assessed in zip(COUNTED, anywhere, strict=True) if assessed]
