"""Finds a report's sections, and in them the sentences that describe the film."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import Literal, NamedTuple

from rapidfuzz.distance import OSA
from rapidfuzz.process import extractOne

from tksg.language.labeler.forms import plain_forms
from tksg.language.labeler.sentences import Piece, split
from tksg.language.labeler.vocabulary import Vocabulary

DESCRIBING = ("read", "impression", "addendum", "original")  # of the vocabulary's kinds of section
DECORATION = r"[ \t#*=_>\[-]{0,40}+"
# At the start of a line, a heading may be decorated, misspelt, or closed by a dash or by the end of the line.
MARKED = re.compile(
    rf"^{DECORATION}(?:\d[.)] )?([^\W\d_][\w '()/]{{1,40}}?)(?:[ *_]{{0,4}}:[-*]{{0,2}}|\]| [-\u2013] |{DECORATION}$)",
    re.MULTILINE,
)
# These are headings with no colon too.
PLAIN = (
    "(?:clinical )?(?:indications?|history)|clinical (?:information|details)|findings|impression|conclusion|addendum"
)
UNMARKED = re.compile(
    rf"(?:^|(?<=\. ))[ \t]{{0,40}}+(?=[A-Z])((?i:{PLAIN}))"
    r"(?:[;.]| {2}|\t| (?!(?:OF|FOR|IS|ARE|WERE|AND|AS|TO|THAT)\b)(?=[A-Z\d?])|(?<=[A-Z]) (?!(?i:of|for|and)\b))",
    re.MULTILINE,
)
UNMARKED_REQUEST = re.compile(
    r"^ {0,40}+((?:Clinical h|H)istory|(?:Clinical i|I)ndications?|Reason for (?:exam|examination|study))"
    r" (?!(?:of|for|is|are|was|and|as|includes)\b)(?=[a-z])",
    re.MULTILINE,
)
ADDENDUM = re.compile(
    rf"(?:^|(?<=\. )){DECORATION}(?i:addendum)(?i:[ ,(]{{1,2}}(?:#? ?\d[\d/.:-]{{0,18}}(?<!:)|[ap]m|on|at|dated|begins"
    r"|added|created|signed|no\.(?= ?\d)|(?:by|from) (?-i:(?:[A-Z][\w.'-]{0,20},? ?){1,4})\b)\)?){1,9}"
    rf"(?: ?:| - |{DECORATION}$)",
    re.MULTILINE,
)
SIGNATURE = re.compile(
    r"(?:^|(?<=\.))[ \t*_-]{0,20}+(?:(?:this |final |the )?(?:report|document|addendum) (?:has been |was |is )?)?"
    r"(?:electronically |digitally |e-?|final )?"
    r"(?:(?:signed|dictated|transcribed|approved|reported|verified|authori[sz]ed|finali[sz]ed|authenticated|interpreted"
    r"|read|reviewed|typed)(?: and \w{3,12})?(?: by\b|:)|signed\b|signature:|/s/"
    r"|(?:reporting |attending |consultant |interpreting )?radiologist:)",
    re.IGNORECASE | re.MULTILINE,
)
# A blank line, or a heading in capitals that the vocabulary lacks, such as "CHEST, TWO VIEWS:".
SECTION_END = re.compile(r"\n[ \t]*\n|(?<=[.\n])(?=[ \t]{0,20}[A-Z]{2}[A-Z ,/()-]{3,60}:)")
HISTORY = re.compile(r"(?i)(?:known|previous|prior|past|recent|history|patient|pt|\?)\W")


class Passage(NamedTuple):
    text: str  # one sentence
    section: Literal["findings", "impression"]
    addendum: int  # its number, or 0 in the report itself


class Splitter:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.sections, self.tags = vocabulary.sections, vocabulary.tags
        names = sorted(self.sections, key=len, reverse=True)
        any_case = "|".join(map(re.escape, names))
        capitals = "|".join(re.escape(form(name)) for name in names for form in (str.upper, str.title, str.capitalize))
        # Within a line, only a capital marks a heading: "as on the last study: small effusion" has none.
        opening = rf"(?:^|(?<=[.\n]))[ \t]{{0,20}}+(?=\w)(?ai:({any_case})) ?:"
        self._heading = re.compile(rf"{opening}|(?=[A-Zfi])\b({capitals}|findings|impression) ?:")
        self._spelt = lru_cache(maxsize=4096)(self._nearest)

    def _nearest(self, name: str) -> str | None:
        if name in self.sections:
            return name
        found = len(name) > 5 and extractOne(name, list(self.sections), scorer=OSA.distance, score_cutoff=1)
        return str(found[0]) if found else None

    def _mended(self, found: re.Match[str]) -> str:
        name = self._spelt(" ".join(found[1].lower().split()))
        return f"{name}: " if name else found[0]

    def kinds(self, text: str) -> set[str]:
        return {kind for kind, _ in self.tags(text)}

    def _sections(self, text: str) -> list[tuple[str, str]]:
        """Each one's kind and body. What comes before any heading is of the kind "opening"."""
        text = text.replace("\xa0", " ").replace("\r\n", "\n").replace("\r", "\n")
        text = SIGNATURE.sub("\nsignature: ", ADDENDUM.sub("addendum: ", text))
        text = UNMARKED_REQUEST.sub(r"\1: ", UNMARKED.sub(r"\1: ", MARKED.sub(self._mended, text)))
        text = plain_forms(text, lambda label: "finding" in self.kinds(label))
        opening, *pieces = self._heading.split(text) if ":" in text else [text]
        names = (one or other for one, other in zip(pieces[::3], pieces[1::3], strict=True))
        kinds = (self.sections.get(name.lower(), "read") for name in names)
        return [("opening", opening), *zip(kinds, pieces[2::3], strict=True)]

    def passages(self, text: str) -> Iterator[Passage]:
        sections = self._sections(text)
        last = {kind: at for at, (kind, _) in enumerate(sections)}
        section: Literal["findings", "impression"] = "findings"
        addenda, addendum, described = 0, 0, False  # described: the report itself has spoken of the chest
        for at, (kind, body) in enumerate(sections):
            if kind == "addendum":
                addendum = addenda = addenda + 1
            elif kind == "original" or (kind in ("read", "skip", "skip_sentence") and not described):
                addendum = 0  # an addendum may stand above its report
            if kind in DESCRIBING:
                section = "impression" if kind == "impression" else "findings"
            if kind == "signature":
                below = split(body.partition("\n")[2], self.tags)
                pieces: Iterable[Piece] = [p for p in below if not (described or addendum) or self._describes(p.text)]
            elif kind in ("skip", "skip_sentence"):
                headed = described or last.get("read", 0) > at
                pieces = self._after_skipped(kind, body, headed, last.get("impression", 0) > at)
            elif kind == "opening" and "read" in last:
                pieces = [piece for piece in split(body, self.tags) if not self._is_request(piece.text)]
            else:
                pieces = split(body, self.tags)
            for piece in pieces:
                if not (described or addendum or len(sections) == 1):
                    described = kind in DESCRIBING[:2] or self._describes(piece.text)
                yield Passage(piece.text, section, addendum)

    def _describes(self, sentence: str) -> bool:
        """Whether it reads like a radiologist's observation, and not like a line of a request."""
        kinds = self.kinds(sentence)
        if HISTORY.match(sentence) or not kinds.isdisjoint(("asks", "queries", "scan")):
            return False
        stated = not kinds.isdisjoint(("verb", "verbs", "denies", "denied", "stop", "size", "severity", "zone"))
        return {"part", "quality"} <= kinds or ("finding" in kinds and stated)

    def _is_request(self, sentence: str) -> bool:
        """A line of the header, above the findings, under a heading that the vocabulary lacks."""
        label, colon, _ = sentence.partition(":")
        return (
            bool(colon) and self.kinds(label).isdisjoint(("finding", "part", "side")) and not self._describes(sentence)
        )

    def _after_skipped(self, kind: str, body: str, headed: bool, concluded: bool) -> Iterator[Piece]:
        """What follows a history or the like. The findings may come with no heading, and must not be skipped too."""
        paragraph, *rest = SECTION_END.split(body.lstrip(), maxsplit=1)
        pieces, after = list(split(paragraph, self.tags))[1:], list(split("".join(rest), self.tags))
        if kind == "skip":
            lines = any(piece.opens_line for piece in pieces)
            starts = (
                at
                for at, piece in enumerate(pieces)
                if piece.opens_line or not lines
                if self._describes(piece.text) or not (after or HISTORY.match(piece.text) or (concluded and not lines))
            )
            pieces = [] if headed else pieces[next(starts, len(pieces)) :]
        return chain(pieces, after)
