"""Which studies are drafted, by their DICOM attributes."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from tksg.inputs.dicom_header import read_header, text
from tksg.inputs.files import explained
from tksg.inputs.sources import Source, UnreadableError

Patterns = Mapping[str, Sequence[str]]  # by keyword


def is_chosen(sources: Sequence[Source], only: Patterns, skip: Patterns) -> bool:
    """In a reader process. The whole study is judged, so that no filter takes one of its films away."""
    try:
        with explained():
            headers = [read_header(Path(s.path), s.conventions.charset) for s in sources if s.dicom]
    except UnreadableError:
        return True  # and its record says that it failed

    def matches(keyword: str, patterns: Sequence[str]) -> bool:
        values = [text(header, keyword).casefold() for header in headers] or [""]
        return any(fnmatchcase(value, pattern.casefold()) for value in values for pattern in patterns)

    return all(matches(*rule) for rule in only.items()) and not any(matches(*rule) for rule in skip.items())
