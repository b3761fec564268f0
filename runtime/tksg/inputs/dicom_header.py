"""A DICOM file's attributes."""

import math
import re
import zlib
from contextlib import suppress
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

import pydicom
from pydicom import Dataset
from pydicom.charset import default_encoding
from pydicom.multival import MultiValue
from pydicom.tag import Tag
from pydicom.uid import UID, DeflatedExplicitVRLittleEndian

from tksg.inputs.conventions import encodings
from tksg.inputs.sources import MAX_BYTES, NotAnImageError, OverLimitError, UnreadableError

REASONS = (  # for the study, in words
    *("ReasonForTheRequestedProcedure", "ReasonForStudy", "ReasonForTheImagingServiceRequest", "ReasonForVisit"),
    "AdmittingDiagnosesDescription",
)
TEXTS = (
    *("PatientName", "PatientID", "IssuerOfPatientID", "InstitutionName", "ReferringPhysicianName"),
    *("AccessionNumber", "StudyDescription", *REASONS),
)

_tag = cache(Tag)


def open_dicom(path: Path, head: bytes, *, pixels: bool) -> Dataset:
    """The data set of an image. Anything else in DICOM's format is not an image."""
    if DeflatedExplicitVRLittleEndian.encode() in head:
        _check_inflated_size(path, head)
    dataset = pydicom.dcmread(path, stop_before_pixels=not pixels, force=True)
    kind = sop_class(dataset)
    if "Rows" not in dataset and "Image Storage" not in kind.name:
        if kind.keyword or (kind.is_valid and kind.is_private and "Modality" in dataset):
            raise NotAnImageError(f"This DICOM object is not an image ({kind.name}).")
        if not kind and dataset.preamble is None:
            raise NotAnImageError("This is not a DICOM, PNG, JPEG, TIFF or BMP file.")
        raise UnreadableError("The DICOM header is damaged or cut off. Export or copy the file again.")
    if text(dataset, "ManufacturerModelName") == "tksg":
        raise NotAnImageError("This is a picture that tksg made of its own draft.")
    description = f"{text(dataset, 'ImageType')} {text(dataset, 'SeriesDescription')}".upper()
    if "Secondary Capture" in kind.name and re.search(r"DOSE.?(REPORT|INFO|RECORD|SUMMARY)|EXAM PROTOCOL", description):
        raise NotAnImageError("This is a picture of a dose report.")
    return dataset


def read_header(path: Path, charset: str = "") -> Dataset:
    dataset = pydicom.dcmread(path, stop_before_pixels=True, force=True)
    assume_charset(dataset, charset)
    return dataset


def assume_charset(dataset: Dataset, charset: str) -> bool:
    """Before any text is read, choose for a file that declares no character set. True if that was a guess."""
    if not (texts := _undeclared(dataset)):
        return False
    guess = "utf-8" if all(map(_is_utf8, texts)) else "latin-1"  # no name in Latin-1 passes for UTF-8
    implicit, little = dataset.original_encoding
    for part in (*items(dataset, "RequestAttributesSequence"), dataset):
        part.set_original_encoding(implicit, little, encodings(charset or guess))
    return not charset


def values(dataset: Dataset, keyword: str) -> list[Any]:
    """An attribute's values; none where it is absent or cannot be parsed."""
    if (tag := _tag(keyword)) not in dataset.keys():  # noqa: SIM118 (the keys answer several times faster)
        return []
    try:
        value = dataset[tag].value
    except (ValueError, NotImplementedError, OSError, pydicom.errors.BytesLengthException):
        return []
    return list(value) if isinstance(value, MultiValue | list | pydicom.Sequence) else [] if value is None else [value]


def text(dataset: Dataset, keyword: str) -> str:
    """An attribute as it is written."""
    return "\\".join(map(str, values(dataset, keyword))).strip(" \0")


def numbers(dataset: Dataset, keyword: str) -> list[float]:
    try:
        found = [float(value) for value in values(dataset, keyword)]
    except (ValueError, TypeError):
        return []
    return found if all(map(math.isfinite, found)) else []


def items(dataset: Dataset, keyword: str) -> list[Dataset]:
    return [item for item in values(dataset, keyword) if isinstance(item, Dataset)]


def dimensions(dataset: Dataset) -> tuple[int, int, int]:
    """Rows, columns and frames."""
    if not (dataset.get("Rows") and dataset.get("Columns")):
        raise UnreadableError("The DICOM file is cut off. Export or copy it again.")
    frames = text(dataset, "NumberOfFrames")
    return dataset.Rows, dataset.Columns, int(frames) if frames.isdecimal() else 1


def sop_class(dataset: Dataset) -> UID:
    uid = text(dataset, "SOPClassUID") or text(dataset.file_meta, "MediaStorageSOPClassUID")
    return UID(uid, pydicom.config.IGNORE)


def parse_date(value: str) -> date | None:
    if parts := re.fullmatch(r"(\d{4})[.-]?(\d\d)[.-]?(\d\d)", value):  # ACR-NEMA wrote 1993.08.22
        with suppress(ValueError):
            return date(*map(int, parts.groups()))
    return None


def _undeclared(dataset: Dataset) -> list[bytes]:
    """The texts beyond ASCII in a file that declares no character set, or one that does not exist."""
    if dataset.original_character_set not in (default_encoding, [default_encoding], ""):
        return []
    raw = (getattr(dataset.get_item(tag), "value", None) for tag in map(_tag, TEXTS) if tag in dataset.keys())  # noqa: SIM118
    texts = [value for value in raw if isinstance(value, bytes)]
    for item in items(dataset, "RequestAttributesSequence"):
        texts += _undeclared(item)
    return [value for value in texts if not value.isascii() or b"\x1b" in value]


def _is_utf8(value: bytes) -> bool:
    return "\ufffd" not in value.decode(errors="replace")


def _check_inflated_size(path: Path, head: bytes) -> None:
    """pydicom inflates a deflated file whole, even for its header."""
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    with path.open("rb") as file:
        file.seek(144 + int.from_bytes(head[140:144], "little"))  # past the file meta group (PS3.10 7.1)
        while chunk := file.read(1 << 14):
            size += len(inflater.decompress(chunk))
            if size > MAX_BYTES:
                raise OverLimitError(f"The file inflates to more than the limit of {MAX_BYTES >> 20} MiB.")
