"""Films from their original files. They are decoded in a reader process, where a damaged one can do no harm."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import cv2
import numpy as np
from starlette.responses import Response

from tksg.inputs.conventions import BELIEVED_LUT_SHAPE, BELIEVED_PHOTOMETRIC, DEFAULTS, Polarity
from tksg.inputs.pictures import whole_picture
from tksg.inputs.sources import UnreadableError
from tksg.outputs.page_data import details, listing
from tksg.records import Record, Skipped
from tksg.review.web import json_response
from tksg.workers import WorkerLostError, Workers

TRIAL_SIDE, TRIAL_QUALITY = 1536, 90
BELIEVED: dict[str, Polarity] = {BELIEVED_PHOTOMETRIC: "photometric", BELIEVED_LUT_SHAPE: "lut-shape"}

T = TypeVar("T")


class Film(NamedTuple):
    rows: int
    columns: int
    samples: bytes  # 16 bits each, little-endian, so that a narrow window still has its shades


def full_film(workers: Workers, record: Record, number: int) -> Film:
    return _in_reader(workers, _film, record, record.images[number].path)


def trial(drafted: Sequence[tuple[Record, Sequence[str]]], skipped: Sequence[Skipped], workers: Workers) -> Response:
    """For the service's page: uploads' records, each with the paths at which its images still lie."""

    def picture(record: Record, path: str) -> bytes:
        try:
            return _in_reader(workers, _jpeg, record, path)
        except UnreadableError:  # the record says why
            return b""

    studies = [details(record, [picture(record, path) for path in paths]) for record, paths in drafted]
    return json_response({"listing": listing([record for record, _ in drafted], skipped), "studies": studies})


def _in_reader(workers: Workers, decode: Callable[[Path, Polarity], T], record: Record, path: str) -> T:
    """Where two tags disagree on whether a film is a negative, the record's flags say which one the run believed."""
    believed = (polarity for sentence, polarity in BELIEVED.items() if any(sentence in flag for flag in record.flags))
    try:
        return workers.submit(decode, Path(path), next(believed, DEFAULTS.polarity)).result()
    except WorkerLostError as error:
        raise UnreadableError(f"The decoder {error} on this file.") from error


def _film(path: Path, polarity: Polarity) -> Film:
    picture = whole_picture(path, None, polarity)
    samples = np.multiply(picture, 65535, out=np.empty(picture.shape, "<u2"), casting="unsafe")
    return Film(picture.shape[0], picture.shape[1], samples.tobytes())


def _jpeg(path: Path, polarity: Polarity) -> bytes:
    grey = cv2.convertScaleAbs(whole_picture(path, TRIAL_SIDE, polarity), alpha=255)
    return cv2.imencode(".jpg", grey, [cv2.IMWRITE_JPEG_QUALITY, TRIAL_QUALITY])[1].tobytes()
