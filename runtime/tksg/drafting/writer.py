"""Writes a draft: only what the record backs, in the decoder's words where those say just that."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Self

from tksg.drafting.question import DEVICES, unanswered
from tksg.drafting.style import Style
from tksg.findings import Region, Table, children
from tksg.language.comt.chain import Chain, segment
from tksg.language.comt.clauses import (
    RATIO,
    RATIO_WORD,
    REGIONS,
    Clause,
    capitalised,
    clauses,
    link,
    listed,
    phrase,
    plain,
    region,
    says,
)
from tksg.language.labeler import Labeler
from tksg.records import Finding, Projection, Record, Triage, View

NORMAL = "No acute cardiopulmonary abnormality identified."
NONE_FOUND = "No abnormality among the findings that were assessed."  # of a model that cannot rule out a pneumothorax
OPEN, REVIEW = "An abnormality is not excluded.", "Needs review."
URGENT = 0.5  # a finding this urgent is named in the impression while it is open, and in its region while not assessed
ENLARGED = 0.5  # the usual limit of the cardiothoracic ratio on a PA film


@dataclass(frozen=True)
class Facts:
    """All that a draft may say of a study."""

    findings: Mapping[str, Finding]
    triage: Triage
    views: Sequence[View | None] = ()  # of the study's chest films
    projection: Projection | None = None  # of the frontal one
    ratio: float | None = None
    not_shown: Sequence[str] = ()
    indication: str | None = None
    lateral_read: bool = False  # whether the findings come from the lateral film too

    @classmethod
    def of(cls, record: Record) -> Self:
        used = [image for image in record.images if image.used]
        return cls(
            record.findings,
            record.triage or "review",
            [image.view for image in record.images if image.used or (image.view and not image.reason)],
            next((image.projection for image in used if image.projection), None),
            record.measurements.cardiothoracic_ratio,
            record.not_shown,
            record.indication,
        )


@dataclass(frozen=True)
class Written:
    report: str
    impression: str
    draft: str
    chain: dict[str, str]
    sentences: int  # that state, hedge or rule out a finding
    own: int  # how many of those are the decoder's


class Writer:
    """Threads may share it."""

    def __init__(self, table: Table, labeler: Labeler, style: Style | None = None) -> None:
        self.table, self.labeler, self.style = table, labeler, style or Style()

    def write(self, facts: Facts, raw: str = "", checked: bool = True) -> Written:
        """`raw` is the decoder's text, if there is one. Unless `checked`, it is the report, whatever it says."""
        found = clauses(facts.findings, self.table, facts.ratio)
        decoded = self.labeler.sentences(raw)
        worded, own = {}, 0
        for clause in found:
            sites = self.style.words(clause, self.table)
            passed = None if sites else next((s.text for s in decoded if says(s, clause, self.table)), None)
            worded[clause] = sites or passed or plain(clause, self.table)
            own += passed is not None and clause != RATIO
        stated = [text for clause, text in worded.items() if clause != RATIO]
        if RATIO in worded:
            worded[RATIO] = self._ratio(worded[RATIO], facts)

        question = self._question(facts)
        named = [clause for clause in found if clause[0].kind in ("present", "possible")]
        ill = any(self.table[clause[0].names[0]].disease for clause in named)
        undecided = facts.triage != "likely normal" and not ill
        lines = [*question, *self._regions(worded, facts.findings), *([OPEN] if undecided else [])]
        report = "\n".join(lines) if checked else _with_ratio(raw, facts.ratio)
        impression = "\n".join([*question, *self._impression(named, facts, ill)])
        heading = self.style.heading
        draft = (
            f"{heading('technique')}: {_technique(facts)}\n"
            f"{heading('indication')}: {' '.join((facts.indication or '').split()) or 'None given.'}\n"
            f"{heading('comparison')}: None reviewed.\n"
            f"{heading('findings')}:\n{report}\n"
            f"{heading('impression')}:\n{impression}"
        )
        return Written(report, impression, draft, asdict(self._chain(stated, facts, undecided)), len(stated), own)

    def _ratio(self, sentence: str, facts: Facts) -> str:
        """A ratio that speaks against the heart's state is left to the reader, so that no draft contradicts itself."""
        assert facts.ratio is not None
        hearts = (found.present for name, found in facts.findings.items() if self._region(name) == "heart")
        enlarged, ratio = next(hearts, None), round(facts.ratio, 2)
        film = " on an AP film" if facts.projection == "AP" else ""
        if (enlarged and ratio < ENLARGED) or (enlarged is False and ratio > ENLARGED):
            return f"[Cardiothoracic ratio {ratio:.2f}{film}: check.]"
        return f"{_with_ratio(sentence, ratio).removesuffix('.')}{film}."

    def _region(self, name: str) -> Region | None:
        return self.table[name].region if name in self.table else None

    def _question(self, facts: Facts) -> list[str]:
        left = unanswered(facts.indication, facts.findings, self.table)
        parts = [
            f"{', '.join(nouns)}: {state}"
            for assessed, state in ((False, "not assessed"), (True, "check"))
            if (nouns := [noun for noun in left if left[noun] == assessed])
        ]
        return [f"[Asked about {'; '.join(parts)}.]"] if parts else []

    def _open(self, findings: Mapping[str, Finding], state: str) -> list[str]:
        """The findings in this state, the most urgent first, but for a wider one that a named kind of it implies."""
        states = {name: findings[name].state if name in findings else "not assessed" for name in self.table}
        names = [
            name
            for name, row in self.table.items()
            if row.region
            and states[name] == state
            and not any(
                states[kind] in ("present", "possible") and self.table[kind].region == row.region
                for kind in children(self.table, name)
            )
        ]
        return sorted(names, key=lambda name: -self.table[name].urgency)

    def _nouns(self, names: Sequence[str]) -> list[str]:
        """A wider finding follows its kinds, as "other"."""
        wider = [name for name in names if not set(names).isdisjoint(children(self.table, name))]
        kinds = [self.table[name].noun for name in names if name not in wider]
        return kinds + [f"other {self.table[name].noun}" for name in wider]

    def _regions(self, worded: Mapping[Clause, str], findings: Mapping[str, Finding]) -> Iterator[str]:
        """A line for each region that was assessed, and then one field for all that was not."""
        unsure, unseen = self._open(findings, "indeterminate"), self._open(findings, "not assessed")
        rest, silent = [], []
        for place in REGIONS:
            sentences = [text for clause, text in worded.items() if region(clause, self.table) == place]
            doubts, missing = ([name for name in names if self._region(name) == place] for names in (unsure, unseen))
            if not (sentences or doubts) and place != "pleura":
                silent.append(place)
                continue
            urgent = [name for name in missing if self.table[name].urgency >= URGENT]
            rest += [name for name in missing if name not in urgent]
            devices = DEVICES in findings and findings[DEVICES].present and self._region(DEVICES) == place
            fields = [
                *_field([*self._nouns(doubts), *(["type and position"] if devices else [])], "check"),
                *_field(self._nouns(urgent), "not assessed"),
            ]
            yield " ".join([f"{self.style.heading(place)}:", *sentences, *fields])
        yield from _field([*silent, *self._nouns(rest)], "not assessed")

    def _urgency(self, clause: Clause) -> tuple[float, bool]:
        return max(self.table[claim.names[0]].urgency for claim in clause), clause[0].kind == "present"

    def _impression(self, named: Iterable[Clause], facts: Facts, ill: bool) -> Iterator[str]:
        unseen = self._open(facts.findings, "not assessed")
        blind = any(self.table[name].urgency >= URGENT and self._region(name) == "pleura" for name in unseen)
        items = [] if ill else [REVIEW if facts.triage != "likely normal" else NONE_FOUND if blind else NORMAL]
        for first, *kind in sorted(named, key=self._urgency, reverse=True):
            words = f"{'possible ' if first.kind == 'possible' else ''}{phrase(first, self.table)}"
            items.append(capitalised(words) + (link(kind[0], self.table) if kind else "."))
        if facts.not_shown:
            items.append(f"Incomplete film: {listed(facts.not_shown, 'and')} not shown.")
        yield from (f"{number}. {item}" for number, item in enumerate(items, 1))
        asked = unanswered(facts.indication, facts.findings, self.table)
        unsure = [
            name
            for name in self._open(facts.findings, "indeterminate")
            if (facts.triage == "likely normal" or self.table[name].urgency >= URGENT)
            and self.table[name].noun not in asked
        ]
        yield from _field(self._nouns(unsure), "check")

    def _chain(self, stated: Sequence[str], facts: Facts, undecided: bool) -> Chain:
        """The sentences state just what the detectors decided, so their chain is the detectors'."""
        chain = segment(self.labeler.sentences(" ".join(stated)))
        modality = ", ".join(filter(None, ["Chest X-ray", " and ".join(dict.fromkeys(filter(None, facts.views)))]))
        size = chain.size if facts.ratio is None else f"{chain.size} Cardiothoracic ratio {facts.ratio:.2f}.".lstrip()
        condition = "Indeterminate." if undecided else chain.condition
        return replace(chain, modality=f"{modality}.", size=size, condition=condition)


def _field(nouns: Sequence[str], state: str) -> list[str]:
    """Square brackets hold what is left to the reader. Dictation systems jump from one such field to the next."""
    return [f"[{capitalised(', '.join(nouns))}: {state}.]"] if nouns else []


def _with_ratio(text: str, ratio: float | None) -> str:
    return text.replace(RATIO_WORD, "[not measured]" if ratio is None else f"{ratio:.2f}")


def _technique(facts: Facts) -> str:
    frontal, lateral = "frontal" in facts.views, "lateral" in facts.views
    views = [*([facts.projection or "frontal"] if frontal else []), *(["lateral"] if lateral else [])]
    films = "chest radiographs" if len(facts.views) > 1 else "chest radiograph"
    sentences = [capitalised(f"{' and '.join(views)} {films}.".lstrip())]
    if facts.not_shown:
        sentences.append(f"The film leaves out the {listed(facts.not_shown, 'and')}.")
    if frontal and lateral and not facts.lateral_read:
        sentences += _field(["lateral film"], "not assessed")
    return " ".join(sentences)
