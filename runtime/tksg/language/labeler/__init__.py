"""The built-in labeler: which findings a report asserts, denies or doubts, sentence by sentence."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Protocol

from tksg.findings import FINDINGS, NO_FINDING, TABLE
from tksg.language.labeler.grammar import Mention, State, compares, read_mentions
from tksg.language.labeler.headings import Splitter
from tksg.language.labeler.vocabulary import Tag, Vocabulary

__all__ = ["Labeler", "Labels", "Mention", "ReportLabeler", "Sentence", "State", "deciding", "strongest", "summarise"]

Labels = dict[str, State]  # of the findings, those that the report mentions
BLANKET = "Abnormality"  # what "no acute disease" rules out
STRENGTH = {"negative": 0, "uncertain": 1, "positive": 2}


class ReportLabeler(Protocol):
    """What scoring needs of a labeler. CheXbert, which needs torch, is handed in under this."""

    name: str

    def label_all(self, reports: Sequence[str]) -> list[Labels]: ...


@dataclass(frozen=True, slots=True)
class Sentence:
    text: str
    mentions: tuple[Mention, ...]  # of the findings in the table, never No Finding
    compares: bool  # it refers to an earlier study
    others: tuple[Mention, ...] = ()  # outside the table, and BLANKET
    addendum: int = 0  # the number of the addendum that it is in, if any


def _standing(sentences: Iterable[Sentence]) -> dict[str, tuple[Mention, Sentence]]:
    """Each finding's strongest mention, of those that no addendum has replaced."""
    said: dict[str, list[tuple[Mention, Sentence]]] = {}
    for sentence in sorted(sentences, key=lambda sentence: sentence.addendum):
        for mention in sentence.mentions + sentence.others:
            earlier = said.setdefault(mention.finding, [])
            if earlier and earlier[0][1].addendum < sentence.addendum:
                earlier[:] = [
                    (m, s) for m, s in earlier if s.addendum == sentence.addendum or not _replaces(mention, m)
                ]
            earlier.append((mention, sentence))
    return {finding: max(pairs, key=lambda pair: STRENGTH[pair[0].state]) for finding, pairs in said.items()}


def _replaces(new: Mention, old: Mention) -> bool:
    """An addendum on the other side, or one that rules out a large effusion, leaves a small left one standing."""
    elsewhere = {new.side, old.side} == {"left", "right"}
    return not elsewhere and (new.state != "negative" or new.size in (None, old.size))


def strongest(sentences: Iterable[Sentence]) -> dict[str, State]:
    """The state of each finding, within the table or outside it. Positive outranks uncertain, then negative."""
    return {finding: mention.state for finding, (mention, _) in _standing(sentences).items()}


def _is_disease(finding: str) -> bool:
    return finding not in TABLE or TABLE[finding].disease


def deciding(sentences: Iterable[Sentence], finding: str) -> Sentence | None:
    """The sentence from which a finding has its label. For No Finding, it is the first with the strongest disease."""
    standing = _standing(sentences).items()
    pairs = [pair for name, pair in standing if name == finding or (finding == NO_FINDING and _is_disease(name))]
    return max(pairs, key=lambda pair: STRENGTH[pair[0].state])[1] if pairs else None


def summarise(sentences: Iterable[Sentence]) -> Labels:
    """A report's labels.

    No Finding is positive when something is ruled out and no disease is asserted or doubted, within the table or
    outside it. A text that says nothing about the chest has no labels at all.
    """
    found = strongest(sentences)
    if states := {state for finding, state in found.items() if _is_disease(finding)}:
        found[NO_FINDING] = "positive" if states == {"negative"} else "negative"
    return {finding: found[finding] for finding in FINDINGS if finding in found}


def _answers(sentence: Sentence, question: Sentence) -> bool:
    """As in "Pneumothorax? There is no pneumothorax."."""
    asked = {mention.finding for mention in question.mentions} if question.text.endswith("?") else None
    return bool(asked and asked <= {mention.finding for mention in sentence.mentions})


class Labeler:
    """`vocabulary` is a site's TOML file, which adds to the built-in one."""

    def __init__(self, vocabulary: Path | None = None) -> None:
        self.name = f"built-in with {vocabulary.name}" if vocabulary else "built-in"
        self._vocabulary = Vocabulary(vocabulary)
        self._splitter = Splitter(self._vocabulary)
        self._read = lru_cache(maxsize=4096)(self._read_tags)  # most sentences share their tags with an earlier one

    def sentences(self, text: str) -> list[Sentence]:
        """Without headings, list numbers, and sections that do not describe the film, such as the history."""
        sentences: list[Sentence] = []
        for passage in self._splitter.passages(text):
            tags = tuple(self._vocabulary.tags(passage.text))
            sentence = Sentence(passage.text, *self._read(tags), passage.addendum)
            if passage.addendum and ("withdraws", "") in tags:
                sentences.clear()
            if sentences and _answers(sentence, sentences[-1]):
                sentences.pop()
            sentences.append(sentence)
        return sentences

    def _read_tags(self, tags: tuple[Tag, ...]) -> tuple[tuple[Mention, ...], bool, tuple[Mention, ...]]:
        mentions = read_mentions(tags, self._vocabulary.described)
        inside = tuple(mention for mention in mentions if mention.finding in FINDINGS)
        return inside, compares(tags), tuple(mention for mention in mentions if mention.finding not in FINDINGS)

    def label(self, report: str) -> Labels:
        return summarise(self.sentences(report))

    def label_all(self, reports: Sequence[str]) -> list[Labels]:
        return [self.label(report) for report in reports]
