"""The parts of a DICOM image that are not picture: padding, and what lies behind a shutter."""

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from tksg.inputs.dicom_header import numbers, text
from tksg.inputs.dicom_pixels import Stored
from tksg.inputs.shrink import shrink

Mask = NDArray[np.bool_]
EDGES = (
    "ShutterLeftVerticalEdge",
    "ShutterRightVerticalEdge",
    "ShutterUpperHorizontalEdge",
    "ShutterLowerHorizontalEdge",
)


def padding(dataset: Dataset, stored: Stored, side: int) -> Mask | None:
    """After `shrink`, the cells that hold padding (PS3.3 C.7.5.1.1.2). It reaches in from the image's edge."""
    samples = stored.samples
    if samples.dtype.kind == "f":
        prefix = "DoubleFloat" if samples.itemsize == 8 else "Float"
        limits = numbers(dataset, f"{prefix}PixelPaddingValue") + numbers(dataset, f"{prefix}PixelPaddingRangeLimit")
    else:  # writers mix up US and SS, so only the stored bits count
        lowest = -(1 << (stored.bits - 1)) if samples.dtype.kind == "i" else 0
        limits = numbers(dataset, "PixelPaddingValue") + numbers(dataset, "PixelPaddingRangeLimit")
        limits = [(int(limit) - lowest) % (1 << stored.bits) + lowest for limit in limits]
    if not limits or samples.ndim > 2:
        return None
    low, high = min(limits), max(limits)
    if not any(((low <= edge) & (edge <= high)).any() for edge in (*samples[[0, -1]], *samples[:, [0, -1]].T)):
        return None
    padded = (shrink(((low <= samples) & (samples <= high)).view(np.uint8), side) > 0).view(np.uint8)
    regions = cv2.connectedComponents(np.pad(padded, 1, constant_values=1))[1]
    outer = (regions == regions[0, 0])[1:-1, 1:-1]
    if len(samples) < dataset.Rows:  # a lower level of JPEG 2000 rings around the padding's edge
        outer = cv2.dilate(outer.astype(np.uint8), np.ones((5, 5), np.uint8)).astype(bool)
    return np.asarray(outer)


def shutters(dataset: Dataset, shape: tuple[int, ...]) -> Mask | None:
    """On a grid of this shape, the cells that any shutter covers (PS3.3 C.7.6.11 and C.7.6.15).

    Raises ValueError where a shutter lacks its measures.
    """
    if not (shapes := text(dataset, "ShutterShape").upper()):
        return None
    down, across = dataset.Rows / shape[0], dataset.Columns / shape[1]
    # Each cell's centre, in the image's rows and columns, which count from 1
    rows, columns = (np.arange(shape[0])[:, None] + 0.5) * down + 0.5, (np.arange(shape[1]) + 0.5) * across + 0.5
    covered = np.zeros(shape, bool)
    if "RECTANGULAR" in shapes:
        (left,), (right,), (upper,), (lower,) = (numbers(dataset, keyword) for keyword in EDGES)
        covered |= (columns - (across - 1) / 2 < left) | (columns + (across - 1) / 2 > right)
        covered |= (rows - (down - 1) / 2 < upper) | (rows + (down - 1) / 2 > lower)
    if "CIRCULAR" in shapes:
        row, column = numbers(dataset, "CenterOfCircularShutter")
        (radius,) = numbers(dataset, "RadiusOfCircularShutter")  # in pixels along a row
        tall, wide = numbers(dataset, "PixelAspectRatio") or numbers(dataset, "ImagerPixelSpacing") or (1, 1)
        covered |= np.hypot((rows - row) * (tall / wide if tall and wide else 1), columns - column) > radius
    if "POLYGONAL" in shapes:
        vertices = np.reshape(numbers(dataset, "VerticesOfThePolygonalShutter"), (-1, 2))
        if len(vertices) < 3:
            raise ValueError
        corners = ((vertices - 0.5) / (down, across) - 0.5)[:, ::-1].round().astype(np.int32)
        covered |= cv2.fillPoly(np.zeros(shape, np.uint8), [corners], (1,)) == 0
    if "BITMAP" in shapes:
        (group,) = numbers(dataset, "ShutterOverlayGroup")
        try:
            bitmap = dataset.overlay_array(int(group))
        except (AttributeError, KeyError) as error:
            raise ValueError from error
        covered |= cv2.resize(bitmap.astype(np.float32), shape[::-1], interpolation=cv2.INTER_AREA) > 0
    return covered
