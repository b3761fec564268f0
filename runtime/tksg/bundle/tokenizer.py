"""Report text to token ids and back, keeping decimals, units, sides and the spelling of abbreviations."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import get_args

from tksg.findings import FINDINGS, NO_FINDING
from tksg.records import Side, Zone

# Every vocabulary starts with these. The tags of its plans follow, then the full stop, then the words.
MARKS = ("<pad>", "<start>", "<end>", "<unk>", "<sentence>")
PAD, START, END, UNKNOWN, SENTENCE = range(len(MARKS))
_TAGS = ("present", "possible", "clear", "ratio", *get_args(Side), *get_args(Zone), *FINDINGS)
SPECIAL = (*MARKS, *(f"<{tag}>" for tag in _TAGS if tag != NO_FINDING), ".")

_NUMBER = r"(?:\d+(?:[.,]\d+)*|(?<![\w.])\.\d+)"
_TOKEN = re.compile(rf"{_NUMBER}(?:-{_NUMBER})?(?:(?:st|nd|rd|th)\b)?|\w+(?:[-']\w+)*|\S")
_LIST_NUMBER = re.compile(r"(?:^|(?<=\.\s))\s*\d{1,2}[.)]\s+", re.MULTILINE)
_PLACEHOLDER = re.compile(r"xxxx|___", re.IGNORECASE)  # what the IU X-Ray and MIMIC-CXR anonymisers leave


def tokenize(text: str) -> list[str]:
    """Words, numbers and punctuation in their own case. Every sentence ends in one full stop."""
    tokens: list[str] = []
    for token in [*_TOKEN.findall(_LIST_NUMBER.sub(" ", text)), "."]:
        if token != "." or (tokens and tokens[-1] != "."):
            tokens.append(SPECIAL[UNKNOWN] if _PLACEHOLDER.search(token) else token)
    return tokens


class Vocabulary:
    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)
        self.ids = {word.lower(): index for index, word in enumerate(words)}
        self.stop = self.ids["."]  # the ids below it are never shown, and only a plan can place them
        self.tags = {self.words[index][1:-1]: index for index in range(len(MARKS), self.stop)}
        self.first_format = "rest" in self.tags  # its plans name the present findings alone

    @classmethod
    def learn(cls, reports: Iterable[tuple[str, str]], min_patients: int) -> "Vocabulary":
        """From (patient, report) pairs. Patients are counted, not uses, since a rare word can be somebody's name."""
        patients: dict[str, set[str]] = defaultdict(set)
        spellings: dict[str, Counter[str]] = defaultdict(Counter)
        for patient, report in reports:
            for before, token in pairwise([".", *tokenize(report)]):
                word = token.lower()
                patients[word].add(patient)
                opens = before in ".:" and token[1:] == word[1:]  # its capital says nothing about the word
                spellings[word][word if opens else token] += 1
        kept = sorted(word for word, seen in patients.items() if len(seen) >= min_patients and word not in SPECIAL)
        return cls([*SPECIAL, *(spellings[word].most_common(1)[0][0] for word in kept)])

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, text: str) -> list[int]:
        return [self.ids.get(token.lower(), UNKNOWN) for token in tokenize(text)]

    def decode(self, ids: Iterable[int]) -> str:
        """Sentences with capitals and ordinary spacing."""
        text = " ".join(self.words[index] for index in ids if index >= self.stop)
        text = re.sub(r" (?=[,;:%)\]?/]|\.(?!\d))|(?<=[(\[/]) ", "", text)
        return re.sub(r"(?:^|(?<=\. ))\w", lambda first: first[0].upper(), text)
