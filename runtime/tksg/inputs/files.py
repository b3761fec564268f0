"""One file, recognised by its content: its header, then its picture. Only its own decoder is imported."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tksg.bundle.preprocessing import Preprocessing
from tksg.inputs.conventions import DEFAULTS, Conventions, Polarity
from tksg.inputs.framing import Grey, Picture, framed
from tksg.inputs.signatures import is_raster
from tksg.inputs.sources import (
    MAX_BYTES,
    NotAnImageError,
    OverLimitError,
    Problem,
    Source,
    Tags,
    UnreadableError,
    check_limits,
)

RASTER_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp")
IMAGE_SUFFIXES = {".dcm", ".dicom", ".dic", ".ima", *RASTER_SUFFIXES}
# Exports name DICOM files with no extension, with a number or a UID, or .img. Markers are empty on purpose.
BARE_NAME = re.compile(r"[^.]+(\.[^.]+)*\.(\d+|img)|[^.]+", re.IGNORECASE)
MARKER = re.compile(
    r"_?(lock(file)?|version|readme|done|success|ready|complete|finished|dicomdir|icon\r)", re.IGNORECASE
)
# DICOM with no preamble begins with an early element of group 2 or 8, then its VR or a short length (PS3.5 7.1).
FIRST_ELEMENT = re.compile(rb"(?s)([\x02\x08]\0.\0|\0\x08\0.)(CS|DA|OB|TM|UI|UL|[^\0]\0\0\0|\0{4}\x08\0)")
OTHER_FILES = {
    b"\x00\x05\x16\x07": "This is macOS's metadata for another file.",
    b"\x00\x00\x00\x01Bud1": "This is macOS's metadata for a folder.",
    b"PK\x03\x04": "This is an archive or a document. If it holds images, unpack it first.",
}


def read_sources(paths: Sequence[str], conventions: Conventions = DEFAULTS) -> list[Source]:
    sources = [read_source(path, conventions) for path in paths]
    if any(source.dicom for source in sources):  # now, while the caller is still loading its model
        import tksg.inputs.dicom_display  # noqa: F401
    return sources


def read_source(name: str, conventions: Conventions = DEFAULTS) -> Source:
    """The header alone. A problem is part of the answer, with the tags that say whose study it affects."""
    path, dicom, tags = Path(name), False, Tags()
    stamp: tuple[int, ...] = ()
    try:
        with explained():
            stamp = stamp_of(path.stat())
            head, dicom = _recognise(path)
            if not dicom:
                from tksg.inputs.raster import raster_size

                return Source(name, stamp, size=raster_size(path, head))
            from tksg.inputs.dicom_header import dimensions, open_dicom
            from tksg.inputs.dicom_tags import read_tags

            dataset = open_dicom(path, head, pixels=False)
            tags = read_tags(dataset, conventions.charset)
            rows, columns, frames = dimensions(dataset)
            check_limits(rows, columns, frames)
            return Source(name, stamp, dicom, (rows, columns), tags, None, conventions)
    except UnreadableError as error:
        return Source(name, stamp, dicom, tags=tags, problem=error.problem, conventions=conventions)


def read_film(source: Source, settings: Preprocessing, preview_side: int = 0) -> Picture | Problem:
    """The picture, unless the file is no longer the one whose header was read."""
    try:
        with explained():
            picture = film(Path(source.path), settings, source.conventions.polarity, preview_side)
            if stamp_of(Path(source.path).stat()) != source.stamp:
                raise UnreadableError("The file changed while it was being read. Report it again.")
            return picture
    except UnreadableError as error:
        return Problem("failed", str(error))


def film(path: Path, settings: Preprocessing, polarity: Polarity = "either", preview_side: int = 0) -> Picture:
    with explained():
        return framed(lambda side: decode(path, side, polarity), settings, preview_side)


def decode(path: Path, side: int, polarity: Polarity = "either") -> Grey:
    """The image, halved for as long as it stays well above `side`."""
    with explained():
        head, dicom = _recognise(path)
        if not dicom:
            from tksg.inputs.raster import raster_picture

            return raster_picture(path, head, side)
        from tksg.inputs.dicom_display import dicom_picture
        from tksg.inputs.dicom_header import open_dicom

        return dicom_picture(open_dicom(path, head, pixels=True), side, polarity)


def _recognise(path: Path) -> tuple[bytes, bool]:
    """The first bytes of an image file, and whether it is DICOM."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for ever
        raise NotAnImageError("This is not a regular file.")
    with path.open("rb") as file:
        head = file.read(512)
    dicom = head[128:132] == b"DICM" or bool(FIRST_ELEMENT.match(head))
    if not dicom and not is_raster(head):
        for signature, reason in OTHER_FILES.items():
            if head.startswith(signature):
                raise NotAnImageError(reason)
        reason = "This is not a DICOM, PNG, JPEG, TIFF or BMP file" if head else "The file is empty"
        if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith("._"):
            raise UnreadableError(f"{reason}, though it is named like an image. Export or copy it again.")
        if not head.strip(b"\0") and BARE_NAME.fullmatch(path.name) and not MARKER.fullmatch(path.name):
            raise UnreadableError("The file is empty or holds only zeros. If it is an image, export or copy it again.")
        raise NotAnImageError(f"{reason}.")
    if status.st_size > MAX_BYTES:
        raise OverLimitError(f"The file has {status.st_size >> 20} MiB; the limit is {MAX_BYTES >> 20} MiB.")
    return head, dicom


def named_as_raster(path: str) -> bool:
    return path.lower().endswith(RASTER_SUFFIXES)


def stamp_of(status: os.stat_result) -> tuple[int, ...]:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def explained() -> Iterator[None]:
    """Parsers and decoders raise all kinds of exception on a damaged file."""
    try:
        yield
    except (UnreadableError, ImportError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise UnreadableError(f"The file cannot be read: {error.strerror}.") from error
        if isinstance(error, MemoryError):
            raise UnreadableError("There is not enough memory to decode the file.") from error
        # The error's own text may quote the tags, and a patient's name with them.
        raise UnreadableError("The file is damaged or cut off. Export or copy it again.") from None
