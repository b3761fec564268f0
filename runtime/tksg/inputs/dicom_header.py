"""A DICOM file's attributes."""

import hashlib
import re
import zlib
from contextlib import suppress
from datetime import date
from pathlib import Path

import pydicom
from pydicom import Dataset
from pydicom.multival import MultiValue
from pydicom.uid import UID, DeflatedExplicitVRLittleEndian

from tksg.inputs.sources import MAX_BYTES, NotAnImageError, OverLimitError, Tags, UnreadableError

DAYS = {"D": 1, "W": 7, "M": 30.44, "Y": 365.25, "": 365.25}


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
    description = f"{text(dataset, 'ImageType')} {text(dataset, 'SeriesDescription')}".upper()
    if "Secondary Capture" in kind.name and re.search(r"DOSE.?(REPORT|INFO|RECORD|SUMMARY)|EXAM PROTOCOL", description):
        raise NotAnImageError("This is a picture of a dose report.")
    return dataset


def text(dataset: Dataset, keyword: str) -> str:
    """An attribute as it is written; empty where it is absent or cannot be parsed."""
    try:
        value = dataset.get(keyword)
    except (ValueError, NotImplementedError, pydicom.errors.BytesLengthException):
        return ""
    values = value if isinstance(value, MultiValue) else [] if value is None else [value]
    return "\\".join(map(str, values)).strip(" \0")


def dimensions(dataset: Dataset) -> tuple[int, int, int]:
    """Rows, columns and frames."""
    if not (dataset.get("Rows") and dataset.get("Columns")):
        raise UnreadableError("The DICOM file is cut off. Export or copy it again.")
    frames = text(dataset, "NumberOfFrames")
    return dataset.Rows, dataset.Columns, int(frames) if frames.isdecimal() else 1


def _projection(dataset: Dataset) -> str:
    named = " ".join(text(dataset, name) for name in ("ViewPosition", "BodyPartExamined", "SeriesDescription")).upper()
    if re.search(r"(?<![A-Z])(AP|PORT(ABLE)?|BEDSIDE|MOBILE|SUPINE)(?![A-Z])", named):
        return "AP"
    return "PA" if re.search(r"(?<![A-Z])PA(?![A-Z])", named) else ""


def read_tags(dataset: Dataset) -> Tags:
    kind = sop_class(dataset).name
    name = " ".join(re.findall(r"\w+", text(dataset, "PatientName").split("=")[0].casefold()))
    birth, accession = text(dataset, "PatientBirthDate"), text(dataset, "AccessionNumber")
    day = parse_date(text(dataset, "StudyDate"))
    clock = re.match(r"([01]\d|2[0-3]):?([0-5]\d)?:?([0-5]\d)?", text(dataset, "StudyTime"))
    moment = f"{day}T{':'.join(clock.groups('00'))}" if day and clock else str(day or "")
    invalid = {  # PS3.5 6.2: SH and DA
        "accession number": len(accession) > 16 or "\\" in accession or not accession.isprintable(),
        "birth date": bool(birth) and not (birth.isdecimal() and parse_date(birth)),
    }
    return Tags(
        study_uid=text(dataset, "StudyInstanceUID"),
        instance_uid=text(dataset, "SOPInstanceUID"),
        patient_id=text(dataset, "PatientID"),
        issuer=text(dataset, "IssuerOfPatientID"),
        institution=text(dataset, "InstitutionName"),
        name_digest=name and hashlib.sha256(name.encode()).hexdigest()[:16],
        birth_date=str(parse_date(birth) or ""),
        sex=_code(dataset, "PatientSex"),
        accession=accession,
        study_datetime=moment,
        projection=_projection(dataset),
        acquired=text(dataset, "AcquisitionDateTime")
        or text(dataset, "AcquisitionDate") + text(dataset, "AcquisitionTime")
        or text(dataset, "ContentDate") + text(dataset, "ContentTime"),
        modality=kind[:2] if re.match("(CT|MR) Image", kind) else _code(dataset, "Modality"),
        body_part=_code(dataset, "BodyPartExamined"),
        age=_age(text(dataset, "PatientAge"), parse_date(birth), day),
        for_processing="For Processing" in kind or text(dataset, "PresentationIntentType") == "FOR PROCESSING",
        derivation=2 if "Secondary Capture" in kind else int(text(dataset, "ImageType").startswith("DERIVED")),
        invalid=tuple(attribute for attribute, broken in invalid.items() if broken),
    )


def _code(dataset: Dataset, keyword: str) -> str:
    """Messages quote these. With a damaged length, one runs on into the next attributes, so it ends at their tag."""
    return text(dataset, keyword).partition("\0")[0].upper()


def sop_class(dataset: Dataset) -> UID:
    uid = text(dataset, "SOPClassUID") or text(dataset.file_meta, "MediaStorageSOPClassUID")
    return UID(uid, pydicom.config.IGNORE)


def parse_date(value: str) -> date | None:
    if parts := re.fullmatch(r"(\d{4})[.-]?(\d\d)[.-]?(\d\d)", value):  # ACR-NEMA wrote 1993.08.22
        with suppress(ValueError):
            return date(*map(int, parts.groups()))
    return None


def _age(stated: str, birth: date | None, day: date | None) -> int | None:
    """The lower of the stated age and the one that the dates give."""
    ages = []
    if parts := re.fullmatch(r"(\d{1,3}) ?([DWMY]?)", stated.upper()):
        ages.append(int(int(parts[1]) * DAYS[parts[2]] / DAYS["Y"]))
    if birth and day and birth <= day:
        ages.append(day.year - birth.year - ((day.month, day.day) < (birth.month, birth.day)))
    return min(ages, default=None)


def _check_inflated_size(path: Path, head: bytes) -> None:
    """pydicom inflates a deflated file whole, even for its header."""
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    with path.open("rb") as file:
        file.seek(144 + int.from_bytes(head[140:144], "little"))  # past the file meta group (PS3.10 7.1)
        while chunk := file.read(1 << 14):
            size += len(inflater.decompress(chunk))
            if size > MAX_BYTES:
                raise OverLimitError(f"The file inflates to more than the limit of {MAX_BYTES >> 20} MiB.")
