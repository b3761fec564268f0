"""What a signed report says of the film, without its header, history and signature, or anybody's name or number."""

import re
from functools import cache
from typing import NamedTuple

from tksg.language.labeler.headings import Splitter
from tksg.language.labeler.vocabulary import Vocabulary

HIDDEN = "XXXX"  # as in IU X-Ray. A model never writes it
MASK = "Xxxxx"  # its place while the text is split
NAME = r"(?!XX)[A-Z](?:[^\W\d_]|['\u2019-]){1,30}+"
TITLED = re.compile(
    rf"\b(?:(?i:dr|prof)|Mrs?|Ms|Miss|MRS)\b\.? ?(?:[A-Z]\.? ){{0,3}}{NAME}((?: (?:[A-Z]\.? )?{NAME}){{0,2}})"
)
SIGNED = re.compile(rf"\b{NAME}(?: [A-Z]\.?)? {NAME},? (?:M\.D\.|D\.O\.|(?:MD|MBBS|MBChB|FRCR|DNB|DMRD)\b)")
INITIALLED = re.compile(rf"\b({NAME}) (?![LRNY])[A-Z]\. ({NAME})")  # a full stop that ends no sentence
NAMED = re.compile(rf"\b{NAME}(?:(?:, ?| |\^)(?:[A-Z]\.? )?{NAME}){{1,3}}(?:, M\.?D\b)?")
NUMBERED = re.compile(r"\b[A-Za-z]{0,6}-?\d(?:[-/]?\d){4,30}+\w{0,9}|\b\d{1,2}[/.-]\d{1,2}[/.-]\d{2,4}\b")
LABELLED = re.compile(
    r"(?i)(?:patient|pt|name|mrn|id|uhid|nhs|dob|d\.o\.b|date|age|sex|gender|acc|accession|ref|referr\w+|order\w*|hospital"
    r"|ward|room|location|address|phone|tel|physician|doctor|attending|technologist|radiographer|status|cc)\b[^:]{0,25}:"
)


class Sections(NamedTuple):
    findings: str  # the impression, where a report has no findings
    impression: str = ""
    addenda: tuple[str, ...] = ()

    @property
    def whole(self) -> str:
        addenda = (f"ADDENDUM: {addendum}" for addendum in self.addenda)
        return "\n\n".join(filter(None, (self.findings, self.impression, *addenda)))


@cache
def _reader() -> tuple[Vocabulary, Splitter]:
    vocabulary = Vocabulary()
    return vocabulary, Splitter(vocabulary)


def _clinical(sentence: str) -> bool:
    return not _reader()[1].kinds(sentence).isdisjoint(("finding", "part", "quality", "compares"))


def _without_names(sentence: str) -> str:
    """Nothing is left of a sentence that names somebody and says nothing of the film."""
    words = _reader()[0].words

    def unknown(found: re.Match[str]) -> str:
        """Two capitalised words in a row that are not the labeler's."""
        names = [name for name in re.findall(NAME, found[0]) if words.isdisjoint(name.lower().split("-"))]
        return re.sub(rf"{names[0]}.*{names[-1]}", MASK, found[0]) if len(names) > 1 else found[0]

    if LABELLED.match(sentence) and not _describes(sentence):
        return ""
    if not _clinical(sentence):
        bare = sentence[-1] != "." and words.isdisjoint(sentence.lower().split())
        return "" if bare or MASK in sentence or NAMED.search(sentence) else sentence
    # In a report that is all capitals, they mark no name within a sentence about the film.
    masked = sentence if sentence.isupper() else NAMED.sub(unknown, sentence)
    if MASK not in masked:
        return sentence
    head, _, tail = masked.rpartition(MASK)
    if tail.lstrip(" ,:;-")[:1].isupper() and not _clinical(head):  # a header that shares its line with a sentence
        return tail.lstrip(" ,:;-")
    return masked.replace(MASK, HIDDEN)


def _describes(sentence: str) -> bool:
    return not _reader()[1].kinds(sentence).isdisjoint(("finding", "quality"))


def _joined(sentences: list[str]) -> str:
    ended = [sentence if sentence[-1] in ".?!" else f"{sentence}." for sentence in sentences[:-1]]
    return " ".join(ended + sentences[-1:])


def sections(text: str) -> Sections:
    """A text with no heading is all findings."""
    vocabulary, splitter = _reader()

    def titled(found: re.Match[str]) -> str:
        more = found[1] if not vocabulary.words.isdisjoint(found[1].lower().split()) else ""
        return MASK + more

    def initialled(found: re.Match[str]) -> str:
        return MASK if vocabulary.words.isdisjoint(map(str.lower, found.groups())) else found[0]

    text = INITIALLED.sub(initialled, SIGNED.sub(MASK, TITLED.sub(titled, text)))
    passages = list(splitter.passages(NUMBERED.sub(MASK, text)))
    english = any(_clinical(passage.text) for passage in passages)  # else capitals may mark any noun
    parts: dict[str | int, list[str]] = {"findings": [], "impression": []}
    for sentence, section, addendum in passages:
        if kept := _without_names(sentence) if english or MASK in sentence else sentence:
            parts.setdefault(addendum or section, []).append(kept)
    findings, impression, *addenda = map(_joined, parts.values())
    if "\n" not in text.strip() and findings and re.sub(r"[. ]", "", findings) == re.sub(r"[. ]", "", text.strip()):
        return Sections(text.strip())  # nothing was taken out, so it stays as it was written
    first, *rest = [*filter(None, (findings, impression))] or [addenda.pop(0) if addenda else ""]
    return Sections(first, "".join(rest), tuple(addenda))
