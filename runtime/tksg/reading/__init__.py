"""From a file to a grey picture."""

from pathlib import Path

from tksg.errors import TksgError
from tksg.pixels import Floats
from tksg.reading.files import decode
from tksg.reading.sources import UnreadableError


def read_picture(path: Path, side: int) -> Floats:
    """The film as (side, side) in [0, 1], bone bright, squashed by area averaging."""
    try:
        return decode(path, side)
    except UnreadableError as error:
        raise TksgError(f"{path}: {error}") from error
