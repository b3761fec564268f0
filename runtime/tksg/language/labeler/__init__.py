"""The built-in labeler: which findings a report asserts, denies or doubts, sentence by sentence."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Protocol

from tksg.findings import FINDINGS, NO_FINDING
from tksg.language.labeler.grammar import Mention, State, compares, read_mentions
from tksg.language.labeler.sentences import Splitter
from tksg.language.labeler.vocabulary import Tag, Vocabulary

__all__ = ["Labeler", "Labels", "Mention", "ReportLabeler", "Sentence", "State", "strongest", "summarise"]

Labels = dict[str, State]  # of the 14 findings, those that the report mentions
BLANKET = "Abnormality"  # what "no acute disease" denies
STRENGTH = {"negative": 0, "uncertain": 1, "positive": 2}


class ReportLabeler(Protocol):
    """What scoring needs of a labeler. CheXbert, which needs torch, is handed in under this."""

    name: str

    def label_all(self, reports: Sequence[str]) -> list[Labels]: ...


@dataclass(frozen=True, slots=True)
class Sentence:
    text: str
    mentions: tuple[Mention, ...]  # of the CheXpert findings, never No Finding
    compares: bool  # it refers to an earlier study
    others: tuple[Mention, ...] = ()  # outside the 14, and BLANKET


def strongest(sentences: Iterable[Sentence]) -> dict[str, State]:
    """The state of each finding, within the 14 or outside them. Positive outranks uncertain, then negative."""
    found: dict[str, State] = {}
    for sentence in sentences:
        for mention in sentence.mentions + sentence.others:
            if STRENGTH[mention.state] >= STRENGTH[found.get(mention.finding, "negative")]:
                found[mention.finding] = mention.state
    return found


def summarise(sentences: Iterable[Sentence]) -> Labels:
    """A report's labels.

    No Finding is positive when something is denied and nothing but a support device is asserted or doubted, within
    the 14 or outside them. A text that says nothing about the chest has no labels at all.
    """
    found = strongest(sentences)
    if states := {state for finding, state in found.items() if finding != "Support Devices"}:
        found[NO_FINDING] = "positive" if states == {"negative"} else "negative"
    return {finding: found[finding] for finding in FINDINGS if finding in found}


class Labeler:
    """`vocabulary` is a site's TOML file, which adds to the built-in one."""

    def __init__(self, vocabulary: Path | None = None) -> None:
        self.name = f"built-in with {vocabulary.name}" if vocabulary else "built-in"
        self._vocabulary = Vocabulary(vocabulary)
        self._splitter = Splitter(self._vocabulary.sections)
        self._read = lru_cache(maxsize=4096)(self._read_tags)  # most sentences share their tags with an earlier one

    def sentences(self, text: str) -> list[Sentence]:
        """Without headings, list numbers, and sections that do not describe the film, such as the history."""
        tags = self._vocabulary.tags
        return [Sentence(sentence, *self._read(tuple(tags(sentence)))) for sentence in self._splitter.sentences(text)]

    def _read_tags(self, tags: tuple[Tag, ...]) -> tuple[tuple[Mention, ...], bool, tuple[Mention, ...]]:
        mentions = read_mentions(tags, self._vocabulary.described)
        inside = tuple(mention for mention in mentions if mention.finding in FINDINGS)
        return inside, compares(tags), tuple(mention for mention in mentions if mention.finding not in FINDINGS)

    def label(self, report: str) -> Labels:
        return summarise(self.sentences(report))

    def label_all(self, reports: Sequence[str]) -> list[Labels]:
        return [self.label(report) for report in reports]
