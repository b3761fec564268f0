"""From stored values to what a viewer shows: modality LUT, one VOI step, at most one inversion (PS3.4 N.2).

A step that is damaged, or that leaves no usable picture, gives way to the next, with a flag.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from pydicom import Dataset
from pydicom.pixels.processing import apply_color_lut

from tksg.arrays import Floats
from tksg.inputs import dicom_masks
from tksg.inputs.conventions import BELIEVED_LUT_SHAPE, BELIEVED_PHOTOMETRIC, Polarity
from tksg.inputs.dicom_header import dimensions, items, numbers, text, values
from tksg.inputs.dicom_masks import Mask
from tksg.inputs.dicom_pixels import Stored, stored_values
from tksg.inputs.framing import Grey
from tksg.inputs.shrink import FAINT, Samples, halvings, shrink, stretch
from tksg.inputs.sources import UnreadableError, check_limits

GRID = 48  # a step is tried on about this many pixels a side
GREY_SHARE = 0.3  # of the picture, or of its middle, that a VOI step must leave between black and white
DOUBTED_GREY_SHARE = 0.8  # where the step may have been meant for fewer bits
SMALLEST_OPENING = 0.05  # the share of the image that a shutter must leave


@dataclass(frozen=True)
class _Table:
    first: int  # the value that the first entry stands for
    entries: Samples

    def look_up(self, inputs: Samples) -> Samples:
        index = (inputs.round() if inputs.dtype.kind == "f" else inputs).astype(np.int32)
        index -= self.first
        return self.entries.take(index, mode="clip")

    def shown(self, inputs: Floats) -> Floats:
        """Many tables use fewer bits than they declare."""
        return stretch(self.look_up(inputs).astype(np.float32), float(self.entries.min()), float(self.entries.max()))


def dicom_picture(dataset: Dataset, side: int, polarity: Polarity) -> Grey:
    rows, columns, frames = dimensions(dataset)
    check_limits(rows, columns, frames)
    indexed = text(dataset, "PhotometricInterpretation") == "PALETTE COLOR" or items(dataset, "ModalityLUTSequence")
    stored = stored_values(dataset, 0 if indexed else halvings((rows, columns), side))  # indices cannot be averaged
    flags: list[str] = []
    if deeper := stored.bits > (dataset.get("BitsStored") or stored.bits):
        flags.append(f"The pixels have {stored.bits} bits, more than Bits Stored says. All of them were read.")
    levels, low, high = _modality(dataset, stored, side, flags)
    if not np.isfinite(levels).all():
        raise UnreadableError("Some pixels are not numbers.")
    visible = _visible(dataset, stored, side, levels.shape, flags)

    grey = stored.samples.ndim == 2 and text(dataset, "PhotometricInterpretation") != "PALETTE COLOR"
    whole, middle = _samples(levels, visible)
    steps = list(_voi_steps(dataset, signed=low < 0)) if grey else []
    needed = DOUBTED_GREY_SHARE if deeper else GREY_SHARE
    name, step = next(((n, s) for n, s in steps if s and _usable(s, whole, middle, needed)), ("range of values", None))
    if steps and not (step and step is steps[0][1]):
        name = f"next {name}" if name == steps[0][0] else name
        flags.append(f"The film's {steps[0][0]} gives no usable picture, so its {name} was used instead.")
    if step:
        shown = step(levels)
    else:
        own = _own_range(levels if visible is None else levels[visible], whole, high - low) if stored.bits > 8 else None
        shown = stretch(levels, *own or (low, high))

    if _inverted(dataset, polarity, flags):
        np.subtract(1, shown, out=shown)
    if visible is not None:
        shown *= visible
    orientation = "".join(str(direction).strip()[:1] for direction in values(dataset, "PatientOrientation")).upper()
    return Grey(shown, tuple(flags), orientation, visible, stored.ends_blank)


def _modality(dataset: Dataset, stored: Stored, side: int, flags: list[str]) -> tuple[Floats, float, float]:
    """The shrunk values after the modality LUT (PS3.3 C.11.1), and the lowest and highest that are possible."""
    if text(dataset, "PhotometricInterpretation") == "PALETTE COLOR":
        colours = apply_color_lut(stored.samples, dataset)
        return shrink(colours, side), 0, 255 if colours.max() < 256 else 65535
    low = -(1 << (stored.bits - 1)) if dataset.get("PixelRepresentation") else 0
    for item in items(dataset, "ModalityLUTSequence")[:1]:
        if table := _table(item, dataset, signed=low < 0):
            return shrink(table.look_up(stored.samples), side), float(table.entries.min()), float(table.entries.max())
        flags.append("The film's modality table is damaged, so it was left out.")
    slope = next(iter(numbers(dataset, "RescaleSlope")), 1) or 1
    intercept = next(iter(numbers(dataset, "RescaleIntercept")), 0)
    levels = shrink(stored.samples, side)
    if (slope, intercept) != (1, 0):
        levels = levels * np.float32(slope) + np.float32(intercept)
    ends = low * slope + intercept, (low + (1 << stored.bits) - 1) * slope + intercept
    return levels, min(ends), max(ends)


def _visible(dataset: Dataset, stored: Stored, side: int, shape: tuple[int, ...], flags: list[str]) -> Mask | None:
    try:
        covered = dicom_masks.shutters(dataset, shape)
        if covered is not None and covered.mean() > 1 - SMALLEST_OPENING:
            raise ValueError
    except ValueError:
        covered = None
        flags.append("The film's shutter is damaged or covers the picture, so it was left out.")
    masks = [mask for mask in (covered, dicom_masks.padding(dataset, stored, side)) if mask is not None]
    if not masks:
        return None
    visible: Mask = ~np.logical_or.reduce(masks)
    return visible if visible.any() else None


def _samples(levels: Floats, visible: Mask | None) -> tuple[Floats, Floats]:
    """Some values of the whole picture, and of its middle."""
    grid = tuple(slice(None, None, max(length // GRID, 1)) for length in levels.shape)
    few = levels[grid]
    seen = np.ones(few.shape, bool) if visible is None or not visible[grid].any() else visible[grid]
    middle = tuple(slice(length // 4, length - length // 4) for length in few.shape)
    return few[seen], few[middle][seen[middle]]


def _voi_steps(dataset: Dataset, signed: bool) -> Iterator[tuple[str, Callable[[Floats], Floats] | None]]:
    """The tables, then the windows (PS3.3 C.11.2). None stands for a damaged one."""
    for item in filter(len, items(dataset, "VOILUTSequence")):
        table = _table(item, dataset, signed)
        yield "VOI table", table.shown if table else None
    function = text(dataset, "VOILUTFunction").upper()
    for centre, width in zip(numbers(dataset, "WindowCenter"), numbers(dataset, "WindowWidth"), strict=False):
        if width > 0:
            yield "window", partial(_window, function, centre, width)


def _window(function: str, centre: float, width: float, levels: Floats) -> Floats:
    if function == "SIGMOID":
        return np.asarray(0.5 + 0.5 * np.tanh(2 * (levels - centre) / width), np.float32)
    return stretch(levels, centre - width / 2, centre + width / 2 - (function != "LINEAR_EXACT"))


def _usable(step: Callable[[Floats], Floats], whole: Floats, middle: Floats, needed: float) -> bool:
    """Borders and air may be black or white, so the middle of the film is enough."""
    for levels in filter(len, (middle, whole)):
        shown = step(levels)
        if np.count_nonzero((shown > 0.004) & (shown < 0.996)) >= needed * len(shown) and np.ptp(shown) >= FAINT:
            return True
    return False


def _own_range(levels: Floats, few: Floats, declared: float) -> tuple[float, float] | None:
    """For values that fill little of their range, such as 12 bits that are declared as 16."""
    low, high = float(levels.min()), float(levels.max())
    if high - low >= FAINT * declared:  # which may be due to lettering or a dead pixel alone
        low, high = map(float, np.sort(few)[[len(few) // 100, -1 - len(few) // 100]])
    return (low, high) if 0 < high - low < FAINT * declared else None


def _inverted(dataset: Dataset, polarity: Polarity, flags: list[str]) -> bool:
    """The two tags state the same inversion, and not one each (PS3.3 C.8.11.3)."""
    photometric, shape = text(dataset, "PhotometricInterpretation"), text(dataset, "PresentationLUTShape")
    by_photometric, by_shape = photometric == "MONOCHROME1", shape == "INVERSE"
    if shape not in ("IDENTITY", "INVERSE") or by_photometric == by_shape:
        return by_photometric
    believe_shape = by_shape if polarity == "either" else polarity == "lut-shape"
    flags.append(
        f"Photometric Interpretation and Presentation LUT Shape ({shape}) disagree on whether the film is stored as a "
        f"negative. {BELIEVED_LUT_SHAPE if believe_shape else BELIEVED_PHOTOMETRIC}."
    )
    return by_shape if believe_shape else by_photometric


def _table(item: Dataset, dataset: Dataset, signed: bool) -> _Table | None:
    """A look-up table (PS3.3 C.11.1.1), or None if it is damaged. `signed` says that its input can be negative."""
    descriptor, data = numbers(item, "LUTDescriptor"), values(item, "LUTData")
    if len(descriptor) != 3 or not data:
        return None
    count, first, bits = map(int, descriptor)
    count = count % 65536 or 65536
    if signed and first >= 32768:  # written as US
        first -= 65536
    if isinstance(data[0], bytes):
        entries = np.frombuffer(data[0], "<u2" if dataset.original_encoding[1] else ">u2", len(data[0]) // 2)
    else:
        entries = np.array(data)
    entries = entries.astype("<u2")
    if bits == 8 and len(entries) < count:  # two entries to a word
        entries = entries.view(np.uint8)
    return _Table(first, entries[:count]) if len(entries) >= count and np.ptp(entries[:count]) else None
