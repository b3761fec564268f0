"""Compressed frames: the JPEG family, through imagecodecs and Pillow, neither of which is under the GPL."""

import io
import struct
from typing import BinaryIO

import imagecodecs
import numpy as np

from tksg.inputs.shrink import Samples
from tksg.inputs.sources import UnreadableError
from tksg.inputs.truncation import CUT_OFF, check_not_grey

START_OF_FRAME = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}
START_OF_JPEG2000 = b"\xff\x4f\xff\x51"


def jpeg_header(file: BinaryIO) -> tuple[int, int, int]:
    """Bits, rows and columns of a JPEG or JPEG-LS stream (T.81 B.2.2)."""
    previous = b""
    while byte := file.read(1):
        if previous == b"\xff" and byte not in b"\x00\xff\xd8":
            length = int.from_bytes(file.read(2))
            if byte[0] in START_OF_FRAME:
                return struct.unpack(">BHH", file.read(5))
            file.seek(max(length - 2, 0), io.SEEK_CUR)
        previous = byte
    raise UnreadableError(CUT_OFF)


def jpeg2000_header(frame: bytes) -> tuple[int, int, int]:
    """Bits (negative where the samples are signed), rows and columns of a JPEG 2000 stream (T.800 A.5.1)."""
    right, bottom, left, top, depth = struct.unpack_from(">8x4I18xB", frame, frame.index(START_OF_JPEG2000))
    bits = (depth & 0x7F) + 1
    return -bits if depth & 0x80 else bits, bottom - top, right - left


def decode_jpeg(frame: bytes, rgb: bool = False) -> Samples:
    """Baseline, 12-bit or lossless. `rgb` says that a stream with no JFIF marker was not turned into YCbCr."""
    space = "RGB" if rgb and b"JFIF" not in frame[:64] else None
    samples = np.asarray(imagecodecs.jpeg_decode(frame, colorspace=space, outcolorspace=space))
    check_not_grey(samples, jpeg_header(io.BytesIO(frame))[0])
    return samples


def decode_jpeg2000(frame: bytes, levels: int) -> Samples:
    """Up to `levels` resolution levels down, which must be 0 for colour. Each saves three quarters of the work."""
    from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile

    bits, rows, columns = jpeg2000_header(frame)
    for level in range(levels if 0 < bits <= 16 else 0, 0, -1):
        image = Jpeg2KImageFile(io.BytesIO(frame[frame.index(START_OF_JPEG2000) :]))
        # OpenJPEG rounds a reduced size up and Pillow to the nearest; they agree on a multiple of the step
        image._size = (columns + -columns % (1 << level), rows + -rows % (1 << level))
        image.reduce = level
        try:
            image.load()
        except OSError:  # the stream has fewer levels
            continue
        return np.asarray(np.asarray(image) >> (-bits % 8))  # Pillow fills 8 or 16 bits from the top
    return np.asarray(imagecodecs.jpeg2k_decode(frame))
