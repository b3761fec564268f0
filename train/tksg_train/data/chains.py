"""The decoder's targets: a plan's clauses, each in the words of the reports, cut to what the plan can back."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import get_args

import numpy as np

from tksg.bundle.tokenizer import SENTENCE, UNKNOWN, Vocabulary
from tksg.findings import Table
from tksg.inference.plan import announcement, plan
from tksg.language.comt.clauses import RATIO, RATIO_WORD, Claim, Clause, clauses, link, listed, placed, plain, says
from tksg.language.labeler import Labeler, Sentence, strongest
from tksg.records import Finding, Side, Zone

SIDES, ZONES = (None, *get_args(Side)), (None, *get_args(Zone))
WORDINGS = 3  # of a clause, the commonest in the reports, from which a made-up one takes its sentence
RULED_OUT = (1, 0.8, 0.6, 0.4)  # the shares of the findings that a report does not name which a plan rules out
WITH_PARENT, WITH_RATIO = 0.3, 0.7  # the shares of made-up findings that bring their parent, and of plans with a ratio

# What no detector tells: a size, a degree, a texture, an age, or a word that the anonymiser took.
_UNBACKED = re.compile(
    r"\b(?:xxxx|very|small|tiny|trace|large|sized|(?:mild|minimal|slight|moderate|severe|marked|significant)(?:ly)?|"
    r"subtle|patchy|streaky|dense|diffuse|linear|bandlike|platelike|discoid|subsegmental|old|healed|stable|"
    r"persistent|definite|typical|specifically|otherwise|also|again)\b,? ?",
    re.IGNORECASE,
)
_PLACE = re.compile(r"\b(?:(?:left|right)(?:[- ]sided)?|(?:upper|middle|mid|lower) (?:zone|lung)|basilar|basal) ", re.I)
_NUMBER = re.compile(r"\b0?\.\d\d?\b")
_LIST = re.compile(
    r"(?P<opening>(?:there (?:is|are) )?no (?:evidence of )?)(?P<items>.+?)"
    r"(?P<closing>(?: (?:is|are))? (?:seen|identified|noted|present))?\.",
    re.IGNORECASE,
)


def cuts(sentence: str) -> Iterator[str]:
    """The sentence without what a plan cannot back; then without its place; then each item of a ruled-out list."""
    text = _NUMBER.sub(RATIO_WORD, _UNBACKED.sub("", sentence)).replace("lobe", "zone").rstrip(". ") + "."
    yield text
    yield _PLACE.sub("", text)
    if found := _LIST.fullmatch(text):
        for item in re.split(r",? or |,? and |, ", found["items"]):
            yield f"{found['opening']}{item}{found['closing'] or ''}."


def plain_texts(table: Table) -> Iterator[str]:
    """Between them, they hold every word of every plain sentence."""
    yield plain(RATIO, table)
    for name in (name for name, row in table.items() if row.region):
        yield plain((Claim("clear", (name,)),), table)
        yield plain((Claim("absent", (name, name, name)),), table)
        yield plain((Claim("absent", (name,)),), table)
        for kind, side, zone in product(("present", "possible"), SIDES, ZONES):
            claim = Claim("present" if kind == "present" else "possible", (name,), side, zone)
            yield plain((claim, claim), table) + " " + plain((claim,), table)


@dataclass(frozen=True)
class Chained:
    """A report, taken apart for training."""

    named: dict[str, Finding]  # what it states or hedges
    sentences: dict[Clause, str]  # its own words for a clause, where they pass the check

    @property
    def stated(self) -> list[str]:
        return [name for name, finding in self.named.items() if finding.state == "present"]


class Chains:
    def __init__(self, table: Table, vocabulary: Vocabulary, labeler: Labeler, train: Iterable[str]) -> None:
        """The wordings of the `train` reports are those of the made-up findings too."""
        self.table, self.vocabulary, self.labeler = table, vocabulary, labeler
        self.names = [name for name, row in table.items() if row.region]
        self._cut: dict[str, dict[Clause, str]] = {}
        self._wordings: dict[Clause, Counter[str]] = {}
        self._seen: dict[Clause, Counter[str]] = defaultdict(Counter)
        for report in train:
            for clause, text in self.chained(report).sentences.items():
                self._seen[clause][text] += 1

    def __getstate__(self) -> dict[str, object]:
        """A labeler cannot be sent to a process that loads batches."""
        return vars(self) | {"labeler": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, labeler=Labeler())

    def chained(self, report: str) -> Chained:
        sentences = self.labeler.sentences(report)
        states, named = strongest(sentences), {}
        for mention in (m for sentence in sentences for m in sentence.mentions + sentence.others):
            if mention.finding in self.names and states[mention.finding] == mention.state != "negative":
                side = next((side for side in SIDES if side == mention.side), None)
                zone = next((zone for zone in ZONES if zone == mention.zone), None)
                named[mention.finding] = Finding(
                    1, "present" if mention.state == "positive" else "possible", side, zone
                )
        for text in {sentence.text for sentence in sentences} - self._cut.keys():
            self._cut[text] = dict(filter(None, map(self._worded, dict.fromkeys(cuts(text)))))
        return Chained(named, {c: text for sentence in sentences for c, text in self._cut[sentence.text].items()})

    def _worded(self, text: str) -> tuple[Clause, str] | None:
        """The clause that a text says, if it passes the check for one."""
        sentences = self.labeler.sentences(text)
        if len(sentences) != 1 or UNKNOWN in (tokens := self.vocabulary.encode(text)):
            return None
        fitting = (clause for clause in self._candidates(sentences[0]) if says(sentences[0], clause, self.table))
        return (clause, self.vocabulary.decode(tokens)) if (clause := next(fitting, None)) else None

    def _candidates(self, sentence: Sentence) -> Iterator[Clause]:
        mentions = {m.finding: m for m in sentence.mentions + sentence.others}
        if not mentions:
            yield RATIO
        elif mentions.keys() <= set(self.names):
            first, names = next(iter(mentions.values())), tuple(mentions)
            if first.state == "negative":
                yield from ((Claim("absent", names),), (Claim("clear", names),))
            elif first.side in SIDES and first.zone in ZONES:
                side, zone = SIDES[SIDES.index(first.side)], ZONES[ZONES.index(first.zone)]
                yield (Claim("present" if first.state == "positive" else "possible", names[:1], side, zone),)

    def plan(self, chained: Chained, made_up: float, random: np.random.Generator) -> list[Clause]:
        """What a detector might decide of the report's study, with findings that the images lack.

        Those teach the decoder that the plan decides, and the findings and places that reports seldom name.
        """
        share = RULED_OUT[random.integers(len(RULED_OUT))]
        findings = {name: Finding(0, "absent") for name in self.names if random.random() < share} | chained.named
        while random.random() < made_up:
            name = self.names[random.integers(len(self.names))]
            parent = self.table[name].parent if random.random() < WITH_PARENT else None
            for one in filter(None, (name, parent)):
                side, zone = SIDES[random.integers(len(SIDES))], ZONES[random.integers(len(ZONES))]
                findings[one] = Finding(1, "present" if random.random() < 0.5 else "possible", side, zone)
        return clauses(findings, self.table, 0.5 if random.random() < WITH_RATIO else None)

    def target(self, chained: Chained, planned: Sequence[Clause], random: np.random.Generator) -> list[int]:
        """Each clause's tags, and then its sentence: the report's own if it has one."""
        tokens = []
        for clause in planned:
            if not (text := chained.sentences.get(clause)):
                texts = list(self.wordings(clause).elements())
                text = texts[random.integers(len(texts))]
            tokens += [*announcement(clause, self.vocabulary), *self.vocabulary.encode(text)]
        return tokens

    def first_format(self, chained: Chained) -> list[int]:
        """The target for a run that began with the tags of format 1, and is resumed."""
        tokens: list[int] = []
        for entry in plan(chained.stated, self.vocabulary):
            if entry == SENTENCE:
                stating = Claim("present", (self.vocabulary.words[tokens[-1]][1:-1],))
                tokens += self.vocabulary.encode(self.wordings((stating,)).most_common(1)[0][0])
            else:
                tokens.append(entry)
        rest = (text for clause, text in chained.sentences.items() if clause[0].kind in ("absent", "clear"))
        return tokens + self.vocabulary.encode(" ".join(rest))

    def wordings(self, clause: Clause) -> Counter[str]:
        """The reports' commonest, with those that can be put together from them. The plain one if there is none."""
        if clause not in self._wordings:
            found = Counter(self._seen.get(clause, ()))
            for text, count in self._built(clause):
                sentences = self.labeler.sentences(text)
                known = UNKNOWN not in self.vocabulary.encode(text)
                if known and len(sentences) == 1 and says(sentences[0], clause, self.table):
                    found[text] += count
            found[plain(clause, self.table)] += 3  # so that one report's turn of phrase does not become the rule
            self._wordings[clause] = Counter(dict(found.most_common(WORDINGS)))
        return self._wordings[clause]

    def _built(self, clause: Clause) -> Iterator[tuple[str, int]]:
        first = clause[0]
        if clause[1:]:
            for text, count in self.wordings((first,)).most_common(1):
                yield text.removesuffix(".") + link(clause[1], self.table), 2 * count
        elif first.side or first.zone:
            for text, count in self.wordings((replace(first, side=None, zone=None),)).items():
                yield placed(text, first, self.table), count
        elif len(first.names) > 1:
            singles = [self.wordings((Claim("absent", (name,)),)).most_common(1)[0] for name in first.names]
            if len(parts := [found for text, _ in singles if (found := _LIST.fullmatch(text))]) == len(singles):
                yield f"{parts[0]['opening']}{listed([part['items'] for part in parts])}.", singles[0][1] + 10

    def share_passing(self, plans: Iterable[Sequence[Clause]], texts: Iterable[str]) -> float:
        """The share of the plans' clauses for which the texts have a sentence that passes the check."""
        passed = []
        for planned, text in zip(plans, texts, strict=True):
            sentences = self.labeler.sentences(text)
            passed += [any(says(sentence, clause, self.table) for sentence in sentences) for clause in planned]
        return sum(passed) / max(len(passed), 1)
