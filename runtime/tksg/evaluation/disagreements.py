"""Where a draft and its signed report differ, the dangerous ones first."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, get_args

from tksg.evaluation.pairs import COUNTED, NAMED, UNDRAFTED, Pair, side_of
from tksg.findings import NO_FINDING, TABLE
from tksg.language.labeler import deciding

Kind = Literal["cleared but abnormal", "ruled out but present", "left open but present", "wrong side", "wrong call"]
KINDS: tuple[Kind, ...] = get_args(Kind)
DANGEROUS = KINDS[:2]
URGENT = 0.75  # a finding this urgent is listed as left open even where the model does not assess it


@dataclass(frozen=True, slots=True)
class Disagreement:
    kind: Kind
    pair: Pair
    finding: str

    @property
    def draft_says(self) -> str:
        found = self.pair.finding(self.finding)
        return ", ".join(filter(None, (found.state, found.side)))

    @property
    def signed_says(self) -> str:
        signed = self.pair.signed
        if self.finding == NO_FINDING:
            return "abnormal"
        truth = signed.truth.get(self.finding, "not mentioned")
        return ", ".join(filter(None, (truth, (truth in NAMED and side_of(signed.sentences, self.finding)) or None)))

    @property
    def sentence(self) -> str:
        """The sentence of the signed report from which the labeler took its reading."""
        sentence = deciding(self.pair.signed.sentences, self.finding)
        return sentence.text if sentence else ""

    @property
    def rank(self) -> tuple[int, float, bool, str]:
        """By kind, then by the finding's urgency. What is only hedged counts half."""
        state = self.pair.finding(self.finding).state if self.kind == "wrong call" else self.signed_says
        urgency = TABLE[self.finding].urgency if self.finding in TABLE else 0
        hedged = state.startswith("possible")
        return KINDS.index(self.kind), -urgency / (2 if hedged else 1), hedged, self.pair.accession or self.pair.study


def disagreements(pairs: Iterable[Pair]) -> list[Disagreement]:
    found = (one for pair in pairs if pair.outcome not in UNDRAFTED for one in _of(pair))
    return sorted(found, key=lambda one: one.rank)


def _of(pair: Pair) -> Iterator[Disagreement]:
    signed, cleared = pair.signed, []
    if pair.outcome == "likely normal" and signed.normal is False:
        cleared = signed.diseases or [NO_FINDING]  # a table of labels may not say which disease
        yield from (Disagreement("cleared but abnormal", pair, name) for name in cleared)
    for name in COUNTED:
        if name not in cleared and (kind := _kind(pair, name)):
            yield Disagreement(kind, pair, name)


def _kind(pair: Pair, name: str) -> Kind | None:
    truth, found = pair.signed.truth.get(name, "absent"), pair.finding(name)
    if truth not in NAMED:
        return "wrong call" if truth == "absent" and found.present else None
    if found.present:
        return "wrong side" if found.side and side_of(pair.signed.sentences, name) not in (None, found.side) else None
    if found.state == "absent":
        return "ruled out but present"
    return "left open but present" if found.state != "not assessed" or TABLE[name].urgency >= URGENT else None
