"""The findings and the impression of a full report, without its header, history and signature."""

import re
from functools import cache
from typing import NamedTuple

from tksg.language.labeler.sentences import Splitter
from tksg.language.labeler.vocabulary import Vocabulary

FINDINGS = ("findings", "finding", "findings and impression")
IMPRESSION = ("impression", "impressions", "conclusion", "conclusions", "opinion", "summary")
SIGNATURE = re.compile(
    r"(?:^|(?<=\.))[ \t]{0,20}(?:electronically |digitally )?"
    r"(?:(?:signed|dictated|transcribed|approved|reported|verified)(?: by|:)|radiologist:)",
    re.IGNORECASE | re.MULTILINE,
)


@cache
def _splitter() -> Splitter:
    return Splitter(dict(Vocabulary(None).sections) | dict.fromkeys(FINDINGS, "read"))


class Sections(NamedTuple):
    findings: str
    impression: str = ""
    addenda: tuple[str, ...] = ()

    @property
    def whole(self) -> str:
        addenda = (f"ADDENDUM: {addendum}" for addendum in self.addenda)
        return "\n\n".join(filter(None, (self.findings, self.impression, *addenda)))


def sections(text: str) -> Sections:
    """A report with only an impression gives that first. A text with no heading is all findings."""
    splitter, signature = _splitter(), SIGNATURE.search(text)
    text = text[: signature.start()] if signature else text
    opening, *pieces = splitter.heading.split(text)
    if not pieces:
        return Sections(text.strip())
    names = [(one or other).lower() for one, other in zip(pieces[::3], pieces[1::3], strict=True)]
    findings, impression = (
        " ".join(" ".join(body for name, body in zip(names, pieces[2::3], strict=True) if name in wanted).split())
        for wanted in (FINDINGS, IMPRESSION)
    )
    if not findings and len(names) == 1 and impression and ":" not in opening:  # the findings had no heading
        findings = " ".join(opening.split())
    if not (findings or impression):
        findings = " ".join(splitter.sentences(text))
    return Sections(findings, impression) if findings else Sections(impression)
