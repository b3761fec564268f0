"""The pictures that the pages show, kept in the output folder so that they need neither the films nor the model."""

import base64
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

import cv2
import numpy as np
from numpy.typing import NDArray

from tksg.atomic_files import replacing
from tksg.bundle.preprocessing import Preprocessing
from tksg.inputs.files import read_film
from tksg.inputs.framing import Picture
from tksg.inputs.sources import Problem, Source
from tksg.outputs.layout import STATE
from tksg.records import Record

FOLDER = PurePath(STATE, "previews")
SIDE, QUALITY = 512, 75
THUMBNAIL_SIDE, THUMBNAIL_QUALITY = 128, 60
ALIKE = 0.02  # the mean difference up to which two previews show one film


@dataclass(frozen=True)
class Preview:
    """The whole image as stored. Both JPEGs are empty where the file was not decoded."""

    path: str
    stamp: tuple[int, ...]  # the file's when it was read; empty in a preview of version 1
    jpeg: bytes = b""
    thumbnail: bytes = b""


def read_shown(source: Source, settings: Preprocessing, shown: bool) -> tuple[Picture | Problem, Preview]:
    """In a reader process: the model's picture and, if it is to be shown, the preview from the same decoding."""
    picture = read_film(source, settings, SIDE if shown else 0)
    if isinstance(picture, Problem) or picture.whole is None:
        return picture, Preview(source.path, source.stamp)
    return replace(picture, whole=None), make_preview(source.path, source.stamp, picture.whole)


def make_preview(path: str, stamp: tuple[int, ...], whole: NDArray[np.uint8]) -> Preview:
    rows, columns = (max(round(THUMBNAIL_SIDE * length / max(whole.shape)), 1) for length in whole.shape)
    small = cv2.resize(whole, (columns, rows), interpolation=cv2.INTER_AREA)
    jpegs = (
        cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()
        for picture, quality in ((whole, QUALITY), (small, THUMBNAIL_QUALITY))
    )
    return Preview(path, stamp, *jpegs)


def alike(first: Preview, second: Preview) -> bool:
    pictures = (cv2.imdecode(np.frombuffer(p.thumbnail, np.uint8), cv2.IMREAD_GRAYSCALE) for p in (first, second))
    one, other = (cv2.resize(np.asarray(picture), (32, 32), interpolation=cv2.INTER_AREA) for picture in pictures)
    return float(np.mean(cv2.absdiff(one, other))) < 255 * ALIKE


def preview_path(folder: Path, record: Record) -> Path:
    return folder / FOLDER / f"{record.fingerprint}.json"


def write_previews(folder: Path, record: Record, previews: Iterable[Preview]) -> None:
    """One for each of the record's images, in their order."""
    entries = [{"stamp": p.stamp, "jpeg": _text(p.jpeg), "thumbnail": _text(p.thumbnail)} for p in previews]
    with replacing(preview_path(folder, record), sync=False) as file:
        file.write(json.dumps(entries).encode())


def read_previews(folder: Path, record: Record) -> list[Preview]:
    """One for each of the record's images, or none if they were lost in a power cut. It needs no lock."""
    try:
        entries = json.loads(preview_path(folder, record).read_bytes())
    except (FileNotFoundError, ValueError):
        return []
    if all("stamp" in entry for entry in entries) and len(entries) == len(record.images):
        return [
            Preview(image.path, tuple(entry["stamp"]), *(base64.b64decode(entry[key]) for key in ("jpeg", "thumbnail")))
            for image, entry in zip(record.images, entries, strict=True)
        ]
    # Version 1 had one small picture for each of up to four films.
    jpegs = {(e["name"], e["view"], e["used"]): base64.b64decode(e["jpeg"]) for e in entries if "name" in e}
    found = (jpegs.get((PurePath(image.path).name, image.view, image.used), b"") for image in record.images)
    return [Preview(image.path, (), jpeg, jpeg) for image, jpeg in zip(record.images, found, strict=True)]


def thumbnail(folder: Path, record: Record) -> bytes | None:
    """The small JPEG of the frontal film, or else of any."""
    pairs = zip(record.images, read_previews(folder, record), strict=False)
    ranked = sorted(pairs, key=lambda pair: (not pair[0].used, pair[0].view != "frontal"))
    return next((preview.thumbnail for _, preview in ranked if preview.thumbnail), None)


def _text(content: bytes) -> str:
    return base64.b64encode(content).decode()
