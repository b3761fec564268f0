"""From a DICOM file's pixel data to its stored values."""

import io
from dataclasses import dataclass
from typing import Any

import imagecodecs
import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import get_frame
from pydicom.pixels.decoders.base import get_decoder

from tksg.inputs import codestreams
from tksg.inputs.shrink import Samples
from tksg.inputs.sources import UnreadableError
from tksg.inputs.truncation import check_end_marker, check_not_zeros

LOSSY = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K)
JPEG = "1.2.840.10008.1.2.4."  # followed by 50 to 70 for the processes of T.81, and by 110 to 112 for JPEG XL
ITEM = b"\xfe\xff\x00\xe0"  # begins encapsulated pixel data (PS3.5 A.4)
STREAMS = (b"\xff\xd8\xff", codestreams.START_OF_JPEG2000, b"\0\0\0\x0cjP")
OVERSHOOT = 1.25  # a lossy codec stays below this multiple of the largest value


@dataclass(frozen=True)
class Stored:
    samples: Samples  # (rows, columns), or (rows, columns, 3) in RGB
    bits: int  # Bits Stored, or more where the compressed values need more
    ends_blank: bool


def stored_values(dataset: Dataset, levels: int) -> Stored:
    """JPEG 2000 may come halved up to `levels` times."""
    if not any(dataset.get(keyword) for keyword in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise UnreadableError("The pixel data is missing or cut off. Export or copy the file again.")
    plain = uid.ExplicitVRLittleEndian if dataset.original_encoding[1] else uid.ExplicitVRBigEndian
    syntax = dataset.file_meta.get("TransferSyntaxUID") or plain
    frame = None if syntax in uid.UncompressedTransferSyntaxes else _compressed_frame(dataset, syntax)
    if frame is None:
        syntax = syntax if syntax in uid.UncompressedTransferSyntaxes else plain
        dataset.file_meta.TransferSyntaxUID = syntax
        options: dict[str, Any] = {"view_only": True, "correct_unused_bits": False}  # no copy of the film
        samples = get_decoder(syntax).as_array(dataset, index=0, **options)[0]
        samples = samples.astype(samples.dtype.newbyteorder("="), copy=False)
    else:
        samples = _decode(frame, syntax, dataset, levels)
    bits = dataset.get("BitsStored") or 8 * samples.itemsize
    coded = frame is not None and syntax != uid.RLELossless  # such a stream holds no overlay in its high bits
    if coded and not dataset.get("PixelRepresentation") and samples.max() > OVERSHOOT * 2**bits:
        bits = int(samples.max()).bit_length()
    elif samples.dtype.kind != "f":
        samples = _stored_bits(samples, dataset, clip=syntax in LOSSY or syntax in uid.JPEG2000TransferSyntaxes)
    return Stored(samples, bits, check_not_zeros(samples))


def _compressed_frame(dataset: Dataset, syntax: uid.UID) -> bytes | None:
    """None where the pixels are raw, whatever the transfer syntax declares. They are then left in the data set."""
    frame: bytes = dataset.PixelData
    if frame.startswith(ITEM):
        frame = get_frame(frame, 0, number_of_frames=1)
    size = dataset.Rows * dataset.Columns * dataset.get("SamplesPerPixel", 1) * dataset.BitsAllocated // 8
    rle = syntax == uid.RLELossless and frame[4:8] == (64).to_bytes(4, "little")  # where its first segment begins
    if len(frame) != size + size % 2 or rle or frame.startswith(STREAMS):
        return frame
    dataset.PixelData = frame
    return None


def _decode(frame: bytes, syntax: uid.UID, dataset: Dataset, levels: int) -> Samples:
    size, colour = (dataset.Rows, dataset.Columns), dataset.get("SamplesPerPixel", 1) > 1
    photometric = dataset.get("PhotometricInterpretation", "")
    process = syntax.removeprefix(JPEG)
    if syntax in uid.JPEG2000TransferSyntaxes:
        _check_size(codestreams.jpeg2000_header(frame)[1:], size)
        check_end_marker(frame)
        samples = codestreams.decode_jpeg2000(frame, 0 if colour or dataset.get("PixelRepresentation") else levels)
    elif syntax == uid.RLELossless:
        dtype = np.dtype(f"u{dataset.BitsAllocated // 8}")
        planes = np.frombuffer(imagecodecs.dicomrle_decode(frame, dtype), dtype).reshape(3 if colour else 1, -1)
        samples = planes[:, : size[0] * size[1]].reshape(-1, *size)  # a segment may be padded (PS3.5 G.3.1)
        samples = samples.transpose(1, 2, 0) if colour else samples[0]
    elif syntax in uid.JPEGLSTransferSyntaxes:
        _check_size(codestreams.jpeg_header(io.BytesIO(frame))[1:], size)
        check_end_marker(frame)
        samples = np.asarray(imagecodecs.jpegls_decode(frame))
    elif process in map(str, range(50, 71)):
        _check_size(codestreams.jpeg_header(io.BytesIO(frame))[1:], size)
        check_end_marker(frame)
        return codestreams.decode_jpeg(frame, rgb=photometric == "RGB")
    elif process in ("110", "111", "112"):
        samples = np.asarray(imagecodecs.jpegxl_decode(frame))
        _check_size(samples.shape[:2], size)
        return samples
    else:
        name = syntax.name if syntax.is_valid else "in the header"
        raise UnreadableError(f"The transfer syntax {name} is not supported. Export the image uncompressed.")
    return samples[..., 0] if photometric.startswith("YBR_FULL") else samples


def _check_size(coded: tuple[int, ...], declared: tuple[int, int]) -> None:
    if coded != declared:
        raise UnreadableError("The compressed image is not of the size that the header gives.")


def _stored_bits(samples: Samples, dataset: Dataset, clip: bool) -> Samples:
    """Drop what lies outside Bits Stored: an old overlay plane, or a lossy codec's overshoot, which must not wrap."""
    width = 8 * samples.itemsize
    bits = min(dataset.get("BitsStored") or width, width)
    signed = bool(dataset.get("PixelRepresentation"))
    low = -(1 << (bits - 1)) if signed else 0
    high = low + (1 << bits) - 1
    top = dataset.get("HighBit") or 0  # ACR-NEMA allowed the stored bits anywhere in the word
    top = top + 1 if bits <= top < width and not dataset["PixelData"].is_undefined_length else bits
    if top == bits and samples.max() <= high and (samples.dtype.kind == "u" or samples.min() >= low):
        return samples
    if clip and signed == (samples.dtype.kind == "i"):
        return np.asarray(samples.clip(low, high))
    return np.asarray((samples.view(f"{'i' if signed else 'u'}{samples.itemsize}") << (width - top)) >> (width - bits))
