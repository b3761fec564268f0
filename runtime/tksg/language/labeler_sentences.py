"""Splits a report into the sentences that describe the film, leaving out its history and other such sections."""

import re
from collections.abc import Iterator, Mapping

ABBREVIATIONS = ("vs", "dr", "e.g", "i.e", "a.m", "p.m", "approx")
NOT_ABBREVIATED = "".join(rf"(?<!\b{re.escape(word)}\.)" for word in ABBREVIATIONS)
# Reports are often wrapped, so a single line break ends a sentence only before a capitalised word or a list mark.
END = re.compile(
    rf"[.!](?:(?!\d|[a-z]\.)|(?<!\d\.)(?=\d\.\s))(?i:{NOT_ABBREVIATED})|\?(?=\s+[A-Z]|\s*$)"
    r"|\n(?=[ \t]{0,20}(?:\r?\n|[-*•]|\d{1,2}[.)]\s|[A-Z][a-z]|NO\b|[A-Z ]{3,30}:))"
)
LIST_MARK = re.compile(r"^(?:[-*•]|\d{1,2}[.)](?!\d))\s*")
LETTER = re.compile(r"[^\W\d_]")
BLANK_LINE = re.compile(r"\n[ \t\r]*\n")


def split(text: str) -> Iterator[str]:
    start = 0
    for end in [*(match.end() for match in END.finditer(text)), len(text)]:
        sentence = LIST_MARK.sub("", " ".join(text[start:end].split()))
        start = end
        if LETTER.search(sentence):
            yield sentence


class Splitter:
    def __init__(self, sections: Mapping[str, str]) -> None:
        self.sections = sections
        names = "|".join(re.escape(name) for name in sorted(sections, key=len, reverse=True))
        # Within a line, only capitals mark a heading: "as on the last study: small effusion" has none.
        self.heading = re.compile(rf"(?:(?:^|(?<=[.\n]))[ \t]{{0,20}}(?ai:({names}))|\b({names.upper()})) ?:")

    def sentences(self, text: str) -> Iterator[str]:
        pieces = self.heading.split(text) if ":" in text else [text]
        yield from split(pieces[0])
        described = False  # a section of findings has come
        for at in range(1, len(pieces), 3):
            action, body = self.sections.get((pieces[at] or pieces[at + 1]).lower(), "read"), pieces[at + 2]
            described |= action == "read"
            if action != "read":
                paragraph, *rest = BLANK_LINE.split(body.lstrip(), maxsplit=1)
                # With no heading or blank line to end it, a skipped section could swallow the whole report.
                if action == "skip_sentence" or not (rest or described or at + 3 < len(pieces)):
                    yield from list(split(paragraph))[1:]
                body = "".join(rest)
            yield from split(body)
