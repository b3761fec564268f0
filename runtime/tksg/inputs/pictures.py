"""From a file to a grey picture."""

from pathlib import Path

from tksg.arrays import Floats
from tksg.errors import TksgError
from tksg.inputs.files import decode
from tksg.inputs.sources import UnreadableError


def read_picture(path: Path, side: int) -> Floats:
    """The film as (side, side) in [0, 1], bone bright, squashed by area averaging."""
    try:
        return decode(path, side)
    except UnreadableError as error:
        raise TksgError(f"{path}: {error}") from error
