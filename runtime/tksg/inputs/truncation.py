"""Signs that an image is cut off. Decoders fill in what is missing without a word, and the rest looks normal."""

import numpy as np

from tksg.inputs.shrink import Samples
from tksg.inputs.sources import UnreadableError

CUT_OFF = "The pixel data is cut off. Export or copy the file again."
END_OF_IMAGE = b"\xff\xd9"  # in JPEG, JPEG-LS and JPEG 2000 alike
# The share of rows that may be zeros at the end: where no other edge is blank, and beyond those at the start.
ALONE, COLLIMATED = 0.05, 0.2
WHOLE_ROWS = 8
FLATTEST = 0.6  # rows to columns of a field that can hold both lungs
ENDS_IN_ZEROS = (
    "The last rows of the image are zeros, so its pixel data seems to be cut off. Export or copy the file again."
)


def check_end_marker(frame: bytes) -> None:
    if END_OF_IMAGE not in frame.rstrip(b"\0")[-64:]:
        raise UnreadableError(CUT_OFF)


def check_not_grey(samples: Samples, bits: int) -> None:
    """libjpeg fills with middle grey when a stream reaches its end marker early."""
    if (samples[-1] == 1 << (bits - 1)).all() and (samples[0] != samples[-1]).any():
        raise UnreadableError(CUT_OFF)


def check_not_zeros(samples: Samples) -> bool:
    """A copy that stopped early can leave a file of the right length whose end is zeros.

    True for a blank strip that may as well be a collimator's, since it begins with a row and leaves room for lungs.
    """
    if samples[-1].any():
        return False
    lit = np.asarray(samples != 0 if samples.ndim == 2 else samples.any(axis=2))
    rows = np.flatnonzero(lit.any(axis=1))
    if not len(rows):
        raise UnreadableError("The pixel data is all zeros. Export or copy the file again.")
    above, below = rows[0], len(lit) - 1 - rows[-1]
    alone = above == 0 and lit[:, 0].any() and lit[:, -1].any()
    strip = bool(below - above > (ALONE if alone else COLLIMATED) * len(lit))
    if _torn(lit[rows[-WHOLE_ROWS - 1 :]]) or (strip and len(rows) < FLATTEST * lit.any(axis=0).sum()):
        raise UnreadableError(ENDS_IN_ZEROS)
    return strip


def _torn(last: Samples) -> bool:
    """A collimator's edge crosses the last rows step by step. A cut tears one row, under rows that end alike."""
    if len(last) <= WHOLE_ROWS or last[:-1].mean() < 0.5:
        return False
    ends = last.shape[1] - last[:, ::-1].argmax(axis=1)
    step = np.ptp(ends[:-1])
    return bool(step <= last.shape[1] / 50 and ends[-1] < ends[:-1].min() - 2 * step - last.shape[1] / 200)
