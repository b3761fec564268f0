"""How reports become words before their overlap is scored."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

UNKNOWN = "<unk>"
PUNCTUATION = re.compile(r"""[.,?;*!%^&_+():<=>@\[\]{}"'/\\|]""")


@dataclass(frozen=True)
class Protocol:
    name: str = "whole"
    least_count: int = 0  # in references, words rarer than this in training become <unk>
    longest: int | None = None  # references are cut to this many words

    @property
    def follows_papers(self) -> bool:
        """The papers score the decoder's own text for every study, refusing none."""
        return self.longest is not None

    def references(self, reports: Sequence[str], training_reports: Sequence[str]) -> list[str]:
        if not self.follows_papers:
            return [tokenize(report) for report in reports]
        counts = Counter(word for report in training_reports for word in tokenize(report).split())
        cut = (tokenize(report).split()[: self.longest] for report in reports)
        return [" ".join(word if counts[word] >= self.least_count else UNKNOWN for word in words) for words in cut]


# R2Gen's limits of 60 and 100 ids count the start token.
PROTOCOLS = {p.name: p for p in (Protocol(), Protocol("r2gen", 3, 59), Protocol("r2gen-mimic", 10, 99))}


def tokenize(report: str) -> str:
    """R2Gen's cleaning: lower case, no list numbers, no punctuation but hyphens, and " ." after each sentence."""
    text = re.sub(r"\.{2,}", ".", " ".join(report.lower().split())).replace("1. ", "")
    text = re.sub(r"\.? [2-5]\. ", ". ", text)
    words = " \0 ".join(text.split(". ")).split()
    kept = [word if word == UNKNOWN else PUNCTUATION.sub("", word) for word in words]
    cleaned = " ".join(filter(None, kept)).replace("\0", ".")
    return f"{cleaned} ." if cleaned else ""
