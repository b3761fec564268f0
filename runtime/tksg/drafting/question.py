"""What a request asks about, and which of that a draft leaves unanswered."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

from tksg.findings import Table
from tksg.language.labeler import BLANKET
from tksg.language.labeler.vocabulary import Vocabulary
from tksg.records import Finding

DEVICES = "Support Devices"
POSITION = "position of lines and tubes"  # which no detector tells, whatever it says of their presence
UNKNOWN = "the question in the request"
# A part of the chest, or a diagnosis, and the findings that answer for it
ANSWERED_BY = {
    "heart": ["Cardiomegaly"],
    "ratio": ["Cardiomegaly"],
    "bones": ["Fracture"],
    "mediastinum": ["Enlarged Cardiomediastinum"],
    "aorta": ["Aortic Abnormality"],
    "hila": ["Hilar Enlargement"],
    "nodes": ["Adenopathy"],
    "diaphragm": ["Diaphragm Abnormality"],
    "Heart Failure": ["Edema", "Cardiomegaly", "Pleural Effusion"],
    "Vascular Congestion": ["Edema"],
    "Aspiration": ["Consolidation", "Atelectasis"],
    "Surgical Change": [],
    BLANKET: [],
}
_STATEMENT = re.compile(r"(?<=[.;\n])|(?<=\w\?)")
_ASKS = re.compile(r"\?|\b(?:rule out|r/o|exclude|query|suspect\w*|suspicion|(?:eval\w*|assess|check) for)\b", re.I)


@cache
def _vocabulary() -> Vocabulary:
    return Vocabulary(Path(__file__).with_suffix(".toml"))


def asked(indication: str) -> Iterator[str]:
    """The findings that it names or implies, and UNKNOWN for a question that names none that the labeler knows.

    A history counts as a question, and so does a finding after "no": requests are too terse to tell them apart safely.
    """
    for statement in _STATEMENT.split(indication):
        tags = _vocabulary().tags(statement)
        named = [name for kind, name in tags if kind == "finding" or (kind == "part" and name in ANSWERED_BY)]
        yield from (finding for name in named for finding in ANSWERED_BY.get(name, [name]))
        if not named and _ASKS.search(statement):
            yield UNKNOWN


def unanswered(indication: str | None, findings: Mapping[str, Finding], table: Table) -> dict[str, bool]:
    """In a draft's words, each with whether it was assessed and left open. While any is, no study is likely normal."""
    left = {}
    for name in asked(indication) if indication else ():
        state = findings[name].state if name in findings else "not assessed"
        if name == DEVICES:
            left[POSITION] = False
        elif state in ("indeterminate", "not assessed"):
            left[table[name].noun if name in table else name.lower()] = state == "indeterminate"
    return left
