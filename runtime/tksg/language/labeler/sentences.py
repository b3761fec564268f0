"""Splits a report into the sentences that describe the film, leaving out its history and other such sections."""

import re
from collections.abc import Iterator, Mapping

ABBREVIATIONS = ("vs", "dr", "e.g", "i.e", "approx", "cf", "incl", "poss", "prob", "rt", "lt")
UNFINISHED = (",", ":", " no", " or", " and", " of", " the", " a", " without", " for")
NOT_ABBREVIATED = "".join(rf"(?<!\b{re.escape(word)}\.)" for word in ABBREVIATIONS)
# Reports are often wrapped, so a single line break ends a sentence only before a capitalised word or a list mark.
END = re.compile(
    rf"[.!](?:(?!\d|[a-z]\.)|(?<!\d\.)(?=\d\.\s))(?i:{NOT_ABBREVIATED})|\?(?=\s+[A-Z]|\s*$)"
    r"|\n(?=[ \t]{0,20}(?:\r?\n|[-*•]|\d{1,2}[.)]\s|[A-Z][a-z]|NO\b|[A-Z ]{3,30}:))"
)
LIST_MARK = re.compile(r"^(?:[-*•]|\d{1,2}[.)](?!\d))\s*")
LETTER = re.compile(r"[^\W\d_]")
LABEL = re.compile(r"\n[\w /]{2,40}:")
# A blank line, or a heading in capitals that the vocabulary lacks, such as "CHEST, TWO VIEWS:".
SECTION_END = re.compile(r"\n[ \t\r]*\n|(?<=[.\n])(?=[ \t]{0,20}[A-Z]{2}[A-Z ,/()-]{3,60}:)")


def runs_on(text: str, at: int) -> bool:
    """Whether this is a line break within a sentence, or between a label and its value."""
    unfinished = text[at] == "\n" and f" {text[max(at - 12, 0) : at]}".rstrip(" \t\r").lower().endswith(UNFINISHED)
    return unfinished and not LABEL.match(text, at)


def split(text: str) -> Iterator[str]:
    start = 0
    for end in [*(match.end() for match in END.finditer(text) if not runs_on(text, match.start())), len(text)]:
        sentence = LIST_MARK.sub("", " ".join(text[start:end].split()))
        start = end
        if LETTER.search(sentence):
            yield sentence


class Splitter:
    def __init__(self, sections: Mapping[str, str]) -> None:
        self.sections = sections
        names = sorted(sections, key=len, reverse=True)
        any_case = "|".join(map(re.escape, names))
        capitals = "|".join(re.escape(form(name)) for name in names for form in (str.upper, str.title, str.capitalize))
        # Within a line, only a capital marks a heading: "as on the last study: small effusion" has none.
        opening = rf"(?:^|(?<=[.\n]))[ \t]{{0,20}}+(?=\w)(?ai:({any_case}))(?: ?:|[ \t\r]{{0,20}}(?=\n))"
        self.heading = re.compile(rf"{opening}|(?=[A-Z])\b({capitals}) ?:")

    def sentences(self, text: str) -> Iterator[str]:
        text = text.replace("\xa0", " ")
        pieces = self.heading.split(text) if ":" in text or "\n" in text else [text]
        yield from split(pieces[0])
        described = False  # a section of findings has come
        for at in range(1, len(pieces), 3):
            action, body = self.sections.get((pieces[at] or pieces[at + 1]).lower(), "read"), pieces[at + 2]
            described |= action == "read"
            if action != "read":
                paragraph, *rest = SECTION_END.split(body.lstrip(), maxsplit=1)
                # With no heading or blank line to end it, a skipped section could swallow the whole report.
                if action == "skip_sentence" or not (rest or described or at + 3 < len(pieces)):
                    yield from list(split(paragraph))[1:]
                body = "".join(rest)
            yield from split(body)
