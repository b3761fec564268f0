"""The labeler's vocabulary: read from TOML, and matched against a sentence by longest phrase."""

import re
import tomllib
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from math import prod
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError
from rapidfuzz.distance import OSA

from tksg.errors import TksgError
from tksg.findings import CHEXPERT, FINDINGS, NO_FINDING, TABLE

BUILT_IN = [Path(__file__).with_name(f"{name}.toml") for name in ("findings", "cues")]
MOST_SPELLINGS = 10_000  # of one phrase
NUMBER = r"\d{1,3}(?:\.\d{1,2})?"
WORD = re.compile(rf"{NUMBER}(?: ?x ?{NUMBER}){{0,2}}[ -]?[cm]m\b|[-+]ve\b|[^\W\d_]+|\d+|\(-\)|\+/-|[,;:/?()&±\u2013]")
DASH = re.compile(r" [-\u2013\u2014]{1,2} |\u2014|--")
# "#" is a fracture beside a bone, and otherwise a number sign.
BONE = re.compile(r"\b(?:rib|clavic|stern|vertebr|humer|scapul|bon[ey]|(?:un|non)?displaced)|^no #")
FRACTURE_SIGN = re.compile(r"#s?(?! ?\d+\b|:)")
# One slip of the keys in these is put right. No other word of a report is as near to them.
OFTEN_MISSPELT = ("pneumothorax", "atelectasis", "cardiomegaly", "consolidation", "pneumonia", "effusion", "pleural")
FILLERS = {"a", "an", "be", "just", "merely", "simply", "fact", "actually", "hair", "motion", "clothing", "ap"}
DATE = re.compile(r"\b\d{1,4}/\d{1,4}(?:/\d{2,4})?\b")  # whose strokes are no "or"
MODIFIERS = ("side", "zone", "size", "severity")
PLACE = {"side", "zone"}

# A kind and a value: ("finding", "Edema"), ("part", "heart"), ("side", "left"), or a cue such as ("denies", "").
Tag = tuple[str, str]
Phrases = dict[str, list[str]]


class VocabularyFile(BaseModel, extra="forbid"):
    version: Literal[1]
    findings: Phrases = {}
    other_findings: Phrases = {}
    parts: dict[str, Phrases] = {}
    qualities: Phrases = {}
    cues: Phrases = {}
    side: Phrases = {}
    zone: Phrases = {}
    size: Phrases = {}
    severity: Phrases = {}
    sections: Phrases = {}

    def tagged(self) -> Iterator[tuple[Tag, list[str]]]:
        """Where a phrase has several tags, they come in this order."""
        for kind in MODIFIERS:
            yield from (((kind, value), phrases) for value, phrases in getattr(self, kind).items())
        yield from ((("quality", name), phrases) for name, phrases in self.qualities.items())
        yield from (((name, ""), phrases) for name, phrases in self.cues.items())
        yield from ((("part", name), part.get("words", [])) for name, part in self.parts.items())
        yield from ((("finding", name), phrases) for name, phrases in (self.findings | self.other_findings).items())


def read_vocabulary(*paths: Path) -> VocabularyFile:
    """Several files each hold tables of their own."""
    tables: dict[str, object] = {}
    try:
        for path in paths:
            tables |= tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return VocabularyFile.model_validate(tables)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise TksgError(f"{path}: {where}: {problem['msg']}. See docs/labeler.md for the layout.") from error
    except ValueError as error:
        raise TksgError(f"{path} is not TOML in UTF-8: {error}. Correct it and try again.") from error


def check_names(path: Path, site: VocabularyFile, base: VocabularyFile) -> None:
    """A misspelt name would otherwise be a rule that never applies."""
    described = [(quality, names) for part in site.parts.values() for quality, names in part.items()]
    for table, used, known in (
        ("findings", list(site.findings), [name for name in FINDINGS if name != NO_FINDING]),
        ("cues", list(site.cues), list(base.cues)),
        ("sections", list(site.sections), list(base.sections)),
        ("side", list(site.side), list(base.side)),
        ("parts", [quality for quality, _ in described], ["words", *base.qualities, *site.qualities]),
        (
            "parts",
            [name for quality, names in described if quality != "words" for name in names],
            [*FINDINGS, *base.other_findings, *site.other_findings],
        ),
    ):
        if unknown := [name for name in used if name not in known]:
            raise TksgError(f"{path}: [{table}] has the unknown name '{unknown[0]}'. Use one of: {', '.join(known)}.")
    for phrase in (phrase for _, phrases in site.tagged() for phrase in phrases):
        if prod(1 + slot.count("|") + slot.endswith("?") for slot in phrase.split()) > MOST_SPELLINGS:
            raise TksgError(f"{path}: the phrase '{phrase}' has over {MOST_SPELLINGS:,} spellings. Split it up.")


def spellings(phrase: str, plural: bool) -> Iterator[tuple[str, ...]]:
    """The sequences of words that a phrase of the vocabulary stands for."""
    slots = []
    for slot in phrase.lower().split():
        optional = len(slot) > 1 and slot.endswith("?")
        choices = (slot[:-1] if optional else slot).split("|")
        slots.append(
            [(c,) if c.isalpha() or c in (".", "^") else tuple(WORD.findall(c)) for c in choices] + [()] * optional
        )
    for choice in product(*slots):
        if words := sum(choice, ()):
            yield words
            if plural:
                last = words[-1]
                yield (
                    *words[:-1],
                    last[:-1] + "ies" if last[-1] == "y" else last + ("es" if last[-1] in "sx" else "s"),
                )


class Vocabulary:
    def __init__(self, site: Path | None = None) -> None:
        files = [read_vocabulary(*BUILT_IN)]
        if site:
            files.append(read_vocabulary(site))
            check_names(site, files[1], files[0])
        self.phrases: dict[tuple[str, ...], list[Tag]] = {}
        self.described: dict[tuple[str, str], list[str]] = {}  # (part, quality) -> findings
        self.sections: dict[str, str] = {}  # heading -> what to do with its section
        for file in files:
            phrases: dict[tuple[str, ...], list[Tag]] = {}
            for tag, listed in file.tagged():
                for words in {w for phrase in listed for w in spellings(phrase, tag[0] in ("finding", "part"))}:
                    phrases.setdefault(words, []).append(tag)
            self.phrases |= phrases  # a site's meaning of a phrase replaces ours
            self.described |= {(name, q): found for name, part in file.parts.items() for q, found in part.items()}
            self.sections |= {name.lower(): action for action, names in file.sections.items() for name in names}
        for words, tags in self.phrases.items():  # "fluid in the left pleural space" keeps its side
            if len(words) > 1 and tags[0][0] == "finding":
                tags[:0] = [tag for word in words for tag in self.phrases.get((word,), ()) if tag[0] in PLACE]
        self._index()
        for name in FINDINGS[len(CHEXPERT) :]:  # a row that was added to the table of findings needs no words here
            for phrase in {name, *TABLE[name].noun.split(" or ")} - {""}:
                for words in spellings(phrase, plural=True):
                    self.phrases[words] = list(dict.fromkeys([*self._match(words), ("finding", name)]))
            self._index()
        self._spelt = lru_cache(maxsize=65536)(self._nearest)

    def _index(self) -> None:
        self.beginnings = {words[:end] for words in self.phrases for end in range(1, len(words))}
        self.words = {word for words in self.phrases for word in words}

    def _nearest(self, word: str) -> str:
        near = (known for known in OFTEN_MISSPELT if OSA.distance(word, known, score_cutoff=1) <= 1)
        return word if word in self.words else next(near, word)

    def tags(self, sentence: str) -> list[Tag]:
        text = sentence.lower().replace("\u2019", "'").replace("n't", " not").replace("ca not", "cannot")
        if "#" in text and BONE.search(text):
            text = FRACTURE_SIGN.sub(" fracture ", text)
        if "/" in text:
            text = DATE.sub(" ", text)
        words = WORD.findall(DASH.sub("\u2013", text.replace("can not", "cannot")))
        return self._match(("^", *map(self._spelt, words), "."))

    def _match(self, words: tuple[str, ...]) -> list[Tag]:
        tags: list[Tag] = []
        start, adjoining = 0, False  # adjoining: no unknown word has come since the last phrase
        while start < len(words):
            end = after = start + 1
            found = self.phrases.get(words[start:end])
            while end < len(words) and words[start:end] in self.beginnings:
                end += 1
                if longer := self.phrases.get(words[start:end]):
                    found, after = longer, end
            if found:  # "is a skin fold" withdraws a finding, and "is seen through a skin fold" does not
                tags += found if adjoining or found != [("mimic", "")] else ()
            elif words[start][0].isdigit() and words[start][-1] == "m":
                tags.append(("size", words[start]))
            adjoining = bool(found) or (adjoining and words[start] in FILLERS)
            start = after
        return tags
