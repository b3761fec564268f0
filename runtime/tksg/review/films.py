"""Films from their original files. They are decoded in a reader process, where a damaged one can do no harm."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import cv2
import numpy as np
from starlette.responses import Response

from tksg.inputs.pictures import whole_picture
from tksg.inputs.sources import UnreadableError
from tksg.outputs.page_data import details, listing
from tksg.records import Record, Skipped
from tksg.review.web import json_response
from tksg.workers import WorkerLostError, Workers

TRIAL_SIDE, TRIAL_QUALITY = 1536, 90

T = TypeVar("T")


class Film(NamedTuple):
    rows: int
    columns: int
    samples: bytes  # 16 bits each, little-endian, so that a narrow window still has its shades


def full_film(workers: Workers, path: str) -> Film:
    return _in_reader(workers, _film, path)


def trial(drafted: Sequence[tuple[Record, Sequence[str]]], skipped: Sequence[Skipped], workers: Workers) -> Response:
    """For the service's page: uploads' records, each with the paths at which its images still lie."""

    def picture(path: str) -> bytes:
        try:
            return _in_reader(workers, _jpeg, path)
        except UnreadableError:  # the record says why
            return b""

    studies = [details(record, list(map(picture, paths))) for record, paths in drafted]
    return json_response({"listing": listing([record for record, _ in drafted], skipped), "studies": studies})


def _in_reader(workers: Workers, decode: Callable[[str], T], path: str) -> T:
    try:
        return workers.submit(decode, path).result()
    except WorkerLostError as error:
        raise UnreadableError(f"The decoder {error} on this file.") from error


def _film(path: str) -> Film:
    picture = whole_picture(Path(path))
    samples = np.multiply(picture, 65535, out=np.empty(picture.shape, "<u2"), casting="unsafe")
    return Film(picture.shape[0], picture.shape[1], samples.tobytes())


def _jpeg(path: str) -> bytes:
    grey = cv2.convertScaleAbs(whole_picture(Path(path), TRIAL_SIDE), alpha=255)
    return cv2.imencode(".jpg", grey, [cv2.IMWRITE_JPEG_QUALITY, TRIAL_QUALITY])[1].tobytes()
