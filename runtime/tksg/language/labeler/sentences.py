"""Splits text into sentences. Reports are often wrapped, and often have no full stop at the end of a line."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tksg.language.labeler.vocabulary import MODIFIERS, Tag

Tagger = Callable[[str], list[Tag]]
ABBREVIATIONS = "vs dr mr mrs prof e.g i.e approx cf incl poss prob rt lt pl pulm bilat sm lg susp".split()  # noqa: SIM905
NOT_ABBREVIATED = "".join(rf"(?<!\b{re.escape(word)}\.)" for word in ABBREVIATIONS)
END = re.compile(
    rf"[.!](?:(?!\d|[a-z]\.)|(?<!\d\.)(?=\d\.\s))(?i:{NOT_ABBREVIATED})|\?(?=\s+[A-Z]|[ \t]*(?:\n|$))|\n"
    r"| (?=[1-9b-f]\) [A-Z])"
)
MARK = r"(?:[-*•>|]|\d{1,2}[.)](?!\d)|[a-f]\)(?= ))"
LIST_MARK = re.compile(rf"^{MARK}\s*")
LABEL_ALONE = re.compile(r"[^:]*: ?\.?")
NEAR = 120  # characters on either side of a line break that decide what it is
NARROWEST = 30  # characters in a line of wrapped prose

NEW_ITEM = re.compile(rf"$|{MARK}|[^\W\d][\w /()]{{1,39}}:(?!\d)")
ANSWERED = re.compile(r": ?(?:no|nil|neg|negative)$|\bon the (?:left|right)$", re.IGNORECASE)
OPEN_END = re.compile(
    r"(?:[,:/]|\b(?:no|not|n?or|and|of|the|an?|with|without|for|to|in|on|at|is|are|be|has|have|any|than|within))$",
    re.IGNORECASE,
)
ADJECTIVE = re.compile(
    r"\b(?:pleural|pulmonary|focal|acute|significant|definite|obvious|visible|apical|pericardial|tissue"
    r"|\w{3,20}(?:tic|dative|ular|eous))$",
    re.IGNORECASE,
)
CONTINUATION = re.compile(
    r"(?:[,.(]|n?or|and|is|are|was|were|ha(?:s|ve)|of|for|with|without|in|on|at|to|as|which|that|not|cannot|can|could|may"
    r"|seen|noted|identified|present|resolved|excluded|versus|vs|effect|suggest\w*|concerning)\b",
    re.IGNORECASE,
)
OPENING = re.compile(r"(?:no|nil|there|normal)\b", re.IGNORECASE)
LEADING_CUES = {"denies", "doubts", "asks", "queries", "ends"}
STATEMENT = {"finding", "part", "asserts", "denies", "doubtful", *MODIFIERS}


class Piece(NamedTuple):
    text: str
    opens_line: bool


def wrapped(before: str, following: str, tags: Tagger) -> bool:
    """Whether a sentence runs on from one line to the next."""
    line, after = before.rpartition("\n")[2].strip(), following.partition("\n")[0].strip()
    if not line or NEW_ITEM.match(after) or ANSWERED.search(line):
        return False
    if OPEN_END.search(line):
        return True
    if re.match("[A-Z][a-z]", after) or OPENING.match(after):
        return False
    if ADJECTIVE.search(line) or CONTINUATION.match(after):
        return True

    def kinds(text: str) -> list[str]:
        return [kind for kind, _ in tags(f"x {text} x")]  # neither end is a sentence's

    said, coming, word = kinds(before), kinds(after), after.split(maxsplit=1)[0]
    first, last = set(kinds(word)), set(kinds(line.rsplit(maxsplit=1)[-1]))
    if kinds(f"{before} {after}") != said + coming:  # a phrase spans the break
        return True
    if ":" not in line and not last.isdisjoint({*MODIFIERS, "doubts", "doubtful", "explains"}):
        return True
    complete = "finding" in last or ("quality" in last and "part" in said) or "gone" in last
    full = len(line) + len(word) >= max(len(after), NARROWEST) and "." in following
    if not LEADING_CUES.isdisjoint(said) and first.isdisjoint(("asserts", "size")):
        # "No displaced rib / fracture": the denial, or the last item of its list, has yet to name something.
        item = max(at for at, kind in enumerate(said) if kind in LEADING_CUES or kind in ("comma", "or"))
        if {"finding", "quality"}.isdisjoint(said[item:]) or (full and "or" in coming):
            return True
    opens = "finding" in coming or not first.isdisjoint(STATEMENT) or word.lower() in ("the", "a", "an")
    return not complete and (full or not opens)


def split(text: str, tags: Tagger) -> Iterator[Piece]:
    start, opens_line = 0, False
    for match in END.finditer(text + "\n"):
        at, end = match.span()
        if match[0] == "\n" and wrapped(text[max(start, at - NEAR) : at], text[end : end + NEAR], tags):
            continue
        sentence = LIST_MARK.sub("", " ".join(text[start:end].split()))
        start = end
        if any(map(str.isalpha, sentence)) and not LABEL_ALONE.fullmatch(sentence):
            yield Piece(sentence, opens_line)
            opens_line = False
        opens_line |= match[0] == "\n"
