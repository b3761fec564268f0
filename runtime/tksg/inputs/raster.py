"""PNG, JPEG, TIFF and BMP files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import BmpImagePlugin, ExifTags, ImageFile, ImageOps, JpegImagePlugin, PngImagePlugin

from tksg.inputs.codestreams import decode_jpeg, jpeg_header
from tksg.inputs.framing import Grey
from tksg.inputs.shrink import Samples, halvings, shrink, stretch
from tksg.inputs.signatures import JPEG, PNG, TIFF
from tksg.inputs.sources import UnreadableError, check_limits
from tksg.inputs.truncation import CUT_OFF, END_OF_IMAGE, check_not_grey, check_not_zeros


def raster_size(path: Path, head: bytes) -> tuple[int, int]:
    """Rows and columns, as the picture is shown."""
    if size := _deep_jpeg_size(path, head):
        return size
    with _open(path, head) as image:
        turned = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation, 1) > 4
        return (image.width, image.height) if turned else (image.height, image.width)


def raster_picture(path: Path, head: bytes, side: int) -> Grey:
    _check_whole(path, head)
    if _deep_jpeg_size(path, head):
        samples, white_is_zero, ends_blank = decode_jpeg(path.read_bytes()), False, False
    else:
        samples, white_is_zero, ends_blank = _samples(path, head, side)
    low, high = float(samples.min()), float(samples.max())
    if not np.isfinite(high - low):
        raise UnreadableError("Some pixels are not numbers.")
    if low >= 0 and samples.dtype.kind == "f" and high <= 1:
        low, high = 0, 1
    elif low >= 0:  # 10, 12 or 14 bits are often stored in 16
        low, high = 0, (1 << max(int(high).bit_length(), 8)) - 1
    picture = stretch(shrink(samples, side), low, high)
    return Grey(1 - picture if white_is_zero else picture, ends_blank=ends_blank)


def _samples(path: Path, head: bytes, side: int) -> tuple[Samples, bool, bool]:
    """The samples, whether white is zero, and whether they end in a blank strip."""
    with _open(path, head) as image:
        levels = halvings(image.size, side)
        image.draft("L", (image.width >> levels, image.height >> levels))  # JPEG can decode small and grey
        deep = image.mode.startswith(("I", "F"))
        if not deep and image.format != "BMP" and ";16" in str(image.tile):  # Pillow keeps 8 bits of 16-bit colour
            samples = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
            if samples is None:
                raise UnreadableError(CUT_OFF)
            return samples[..., ::-1], False, check_not_zeros(samples)
        # Pillow undoes TIFF's WhiteIsZero only up to 8 bits
        inverted = deep and image.format == "TIFF" and image.getexif()[ExifTags.Base.PhotometricInterpretation] == 0
        grey = image if deep or image.mode == "L" else image.convert("L")
        samples, ends_blank = np.asarray(grey), False
        if image.format == "JPEG":
            check_not_grey(samples, 8)
        elif image.format != "PNG":  # which has checksums
            ends_blank = check_not_zeros(samples[::-1] if image.format == "BMP" else samples)  # in the file's order
        if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
            samples = np.asarray(ImageOps.exif_transpose(grey))
        return samples, inverted, ends_blank


def _check_whole(path: Path, head: bytes) -> None:
    """Pillow stops once it has enough pixels, even if it made the last ones from the zeros of an unfinished copy."""
    if head.startswith(PNG):
        with _open(path, head) as image:
            image.verify()
    elif head.startswith(JPEG):
        with path.open("rb") as file:
            jpeg_header(file)  # past the thumbnail, which has an end marker of its own
            if END_OF_IMAGE not in file.read():
                raise UnreadableError(CUT_OFF)


@contextmanager
def _open(path: Path, head: bytes) -> Iterator[ImageFile.ImageFile]:
    """Not `Image.open`, whose limit on pixels is a process-wide setting and whose errors give no cause."""
    image: ImageFile.ImageFile
    with path.open("rb") as file:  # given a path, Pillow maps a raw TIFF into memory, and garbles one that is turned
        if head.startswith(TIFF):
            from PIL import TiffImagePlugin

            image = TiffImagePlugin.TiffImageFile(file)
        elif head.startswith(JPEG):
            image = JpegImagePlugin.JpegImageFile(file)
        else:
            image = PngImagePlugin.PngImageFile(file) if head.startswith(PNG) else BmpImagePlugin.BmpImageFile(file)
        check_limits(image.height, image.width, 2 if getattr(image, "is_animated", False) else 1)
        yield image


def _deep_jpeg_size(path: Path, head: bytes) -> tuple[int, int] | None:
    """Rows and columns of a JPEG file with more than the 8 bits that Pillow reads."""
    if not head.startswith(JPEG):
        return None
    with path.open("rb") as file:
        bits, rows, columns = jpeg_header(file)
    check_limits(rows, columns, 1)
    return (rows, columns) if bits > 8 else None
