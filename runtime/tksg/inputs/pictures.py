"""From a file to a grey picture."""

from pathlib import Path

from tksg.arrays import Floats
from tksg.bundle.preprocessing import Preprocessing
from tksg.errors import TksgError
from tksg.inputs.conventions import Polarity
from tksg.inputs.files import decode, film
from tksg.inputs.shrink import fit
from tksg.inputs.sources import MAX_PIXELS, UnreadableError


def read_picture(path: Path, settings: Preprocessing | int) -> Floats:
    """The film as a model sees it: upright, squashed to a square, in [0, 1], bone bright. A bare side never trims."""
    try:
        return film(path, Preprocessing(picture_side=settings) if isinstance(settings, int) else settings).pixels
    except UnreadableError as error:
        raise TksgError(f"{path}: {error}") from error


def whole_picture(path: Path, longest: int | None = None, polarity: Polarity = "either") -> Floats:
    """The image as a viewer shows it, neither trimmed nor turned, in [0, 1]. A record's boxes are fractions of it."""
    longest = longest or MAX_PIXELS
    return fit(decode(path, 2 * longest // 3 + 1, polarity).pixels, longest)
