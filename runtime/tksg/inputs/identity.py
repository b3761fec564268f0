"""Whose study it is, read from its files for a document. A value is copied as it stands, or not at all."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset
from pydicom.datadict import dictionary_description, dictionary_VR

from tksg.inputs.dicom_header import read_header, sop_class, text
from tksg.inputs.files import explained, stamp_of
from tksg.inputs.order import Order, read_order
from tksg.inputs.sources import Source, UnreadableError
from tksg.inputs.valid_values import is_valid, legible

COPIED = (
    *("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("StudyInstanceUID", "AccessionNumber", "StudyID", "StudyDate", "StudyTime", "StudyDescription"),
    "ReferringPhysicianName",
)


@dataclass(frozen=True)
class Instance:
    sop_class: str
    series: str
    uid: str


@dataclass(frozen=True)
class Identity:
    attributes: dict[str, str]  # those of COPIED that are there and valid
    invalid: list[str]  # those that are there and not valid
    images: list[Instance]
    unnamed: int  # how many files have no valid UIDs to be referred to by
    institution: str
    order: Order

    def __getitem__(self, keyword: str) -> str:
        return self.attributes.get(keyword, "")

    @property
    def name(self) -> list[str]:
        """Family, given, middle, prefix and suffix, from the first component group that has any."""
        group = next((group for group in self["PatientName"].split("=") if group.strip("^ ")), "")
        return [part.strip() for part in (*group.split("^"), *[""] * 4)][:5]

    @property
    def notes(self) -> list[str]:
        names = ", ".join(map(dictionary_description, self.invalid))
        notes = [f"Not valid DICOM in the images, so not copied into a DICOM object: {names}."] * bool(names)
        return notes + ["Not every image has valid UIDs to be referred to by."] * bool(self.unnamed)

    @property
    def obstacle(self) -> str | None:
        """Why no DICOM object can be filed with these images."""
        for keyword in ("StudyInstanceUID", "PatientID", "IssuerOfPatientID"):
            if keyword in self.invalid:
                return f"The {dictionary_description(keyword)} is not valid DICOM."
        if not (self["PatientID"] or any(self.name)):
            return "The images have no DICOM patient id or name."
        return None if self["StudyInstanceUID"] else "The images have no Study Instance UID."


def read_identity(sources: Sequence[Source]) -> Identity:
    headers = []
    with explained():
        for source in sources:
            if source.dicom and source.tags != Source("").tags:  # else not even its header could be read
                headers.append(read_header(Path(source.path), source.conventions.charset))
                if stamp_of(Path(source.path).stat()) != source.stamp:
                    raise UnreadableError("A file has changed since it was read. Run the command again.")
        return identity_of(headers)


def identity_of(headers: Sequence[Dataset]) -> Identity:
    """Each attribute comes from the first file that has it, as in the study's record."""

    def first(keyword: str) -> str:
        return next(filter(None, (text(header, keyword) for header in headers)), "")

    found = {keyword: value for keyword in COPIED if (value := first(keyword))}
    valid = {keyword: value for keyword, value in found.items() if is_valid(dictionary_VR(keyword), value)}
    images = [Instance(str(sop_class(h)), text(h, "SeriesInstanceUID"), text(h, "SOPInstanceUID")) for h in headers]
    named = [image for image in images if all(is_valid("UI", uid) for uid in vars(image).values())]
    institution = first("InstitutionName")
    return Identity(
        valid,
        [keyword for keyword in found if keyword not in valid],
        list({image.uid: image for image in named}.values()),
        len(images) - len(named),
        institution if legible(institution) else "",
        next((order for order in map(read_order, headers) if order != Order()), Order()),
    )
