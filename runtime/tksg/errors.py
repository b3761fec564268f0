"""The errors that users see."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class TksgError(Exception):
    """Says what is wrong, with which file, and what to do next. The command prints it and exits with status 2."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap late imports, so that a missing package names the extra that brings it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise TksgError(
            f"The package {error.name} is not installed. Install tksg with its '{extra}' extra: "
            f"pip install '.[{extra}]' in the source folder."
        ) from error


def printable(text: str) -> str:
    """Text from a tag or a file name, with the characters that would steer a terminal or break a line spelled out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def listing(ids: Sequence[str], most: int = 10) -> str:
    return ", ".join(ids[:most]) + (f" and {len(ids) - most} more" if len(ids) > most else "")
