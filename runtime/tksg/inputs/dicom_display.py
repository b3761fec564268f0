"""From stored values to what a viewer shows: modality LUT, one VOI step, at most one inversion (PS3.4 N.2)."""

import math

import numpy as np
from pydicom import Dataset
from pydicom.pixels.processing import apply_color_lut

from tksg.arrays import Floats
from tksg.inputs.dicom_header import dimensions, text
from tksg.inputs.dicom_pixels import stored_values
from tksg.inputs.shrink import Samples, halvings, shrink, square, stretch
from tksg.inputs.sources import UnreadableError, check_limits


def dicom_picture(dataset: Dataset, side: int) -> Floats:
    rows, columns, frames = dimensions(dataset)
    check_limits(rows, columns, frames)
    photometric = text(dataset, "PhotometricInterpretation")
    modality_table = _table(dataset, "ModalityLUTSequence")
    indexed = photometric == "PALETTE COLOR" or modality_table is not None  # indices cannot be averaged
    samples = stored_values(dataset, 0 if indexed else halvings((rows, columns), side))

    bits = dataset.get("BitsStored") or 8 * samples.itemsize
    low: float = -(1 << (bits - 1)) if dataset.get("PixelRepresentation") else 0
    high = low + (1 << bits) - 1
    if photometric == "PALETTE COLOR":
        samples = apply_color_lut(samples, dataset)
        values, low, high = shrink(samples, side), 0, 255 if samples.max() < 256 else 65535
    elif modality_table is not None:
        values = shrink(_look_up(samples, *modality_table), side)
        low, high = float(modality_table[1].min()), float(modality_table[1].max())
    else:
        slope, intercept = _number(dataset, "RescaleSlope") or 1, _number(dataset, "RescaleIntercept") or 0
        values = shrink(samples, side) * np.float32(slope) + np.float32(intercept)
        low, high = sorted((low * slope + intercept, high * slope + intercept))
    if not np.isfinite(values).all():
        raise UnreadableError("Some pixels are not numbers.")

    shown = _voi(values, dataset) if samples.ndim == 2 else None
    if shown is None:
        narrow = bits > 8 and np.ptp(values) < (high - low) / 8  # such as 12 bits that are declared as 16
        shown = stretch(values, float(values.min()), float(values.max())) if narrow else stretch(values, low, high)
    picture = square(shown, side).clip(0, 1)
    return (
        1 - picture if photometric == "MONOCHROME1" or text(dataset, "PresentationLUTShape") == "INVERSE" else picture
    )


def _voi(values: Floats, dataset: Dataset) -> Floats | None:
    """The first table, else the first window (PS3.3 C.11.2)."""
    if (table := _table(dataset, "VOILUTSequence")) is not None:
        first, entries = table  # many tables use fewer bits than they declare
        return stretch(_look_up(values, first, entries).astype(np.float32), float(entries.min()), float(entries.max()))
    centre, width = _number(dataset, "WindowCenter"), _number(dataset, "WindowWidth")
    if centre is None or width is None or width <= 0:
        return None
    function = text(dataset, "VOILUTFunction").upper()
    if function == "SIGMOID":
        return np.asarray(0.5 + 0.5 * np.tanh(2 * (values - centre) / width), np.float32)
    return stretch(values, centre - width / 2, centre + width / 2 - (function != "LINEAR_EXACT"))


def _table(dataset: Dataset, keyword: str) -> tuple[int, Samples] | None:
    """The first value that a look-up table maps, and its entries (PS3.3 C.11.1.1)."""
    item = (dataset.get(keyword) or [Dataset()])[0]
    if not (item.get("LUTDescriptor") and item.get("LUTData")):
        return None
    count, first = item.LUTDescriptor[0] % 65536 or 65536, item.LUTDescriptor[1]
    word = "<u2" if dataset.original_encoding[1] else ">u2"
    data = item.LUTData
    entries = np.frombuffer(data, word) if isinstance(data, bytes) else np.array(data, ndmin=1)
    entries = entries.astype("<u2")
    if item.LUTDescriptor[2] == 8 and len(entries) < count:  # two entries to a word
        entries = entries.view(np.uint8)
    if len(entries) < count:
        raise UnreadableError("A look-up table is shorter than it declares.")
    return first, entries[:count]


def _look_up(values: Samples, first: int, entries: Samples) -> Samples:
    index = (values.round() if values.dtype.kind == "f" else values).astype(np.int32)
    index -= first
    return entries.take(index, mode="clip")


def _number(dataset: Dataset, keyword: str) -> float | None:
    """An attribute's first value."""
    try:
        value = float(text(dataset, keyword).split("\\")[0])
    except ValueError:
        return None
    return value if math.isfinite(value) else None
