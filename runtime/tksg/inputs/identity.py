"""Whose study it is, read from its files for a document. A value is copied as it stands, or not at all."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pydicom
from pydicom.datadict import dictionary_description, dictionary_VR

from tksg.inputs.dicom_header import parse_date, sop_class, text
from tksg.inputs.files import explained, stamp_of
from tksg.inputs.sources import Source, UnreadableError

COPIED = (
    *("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("StudyInstanceUID", "AccessionNumber", "StudyID", "StudyDate", "StudyTime", "StudyDescription"),
    "ReferringPhysicianName",
)
NAME = r"(?=[^=]{0,64}(?:=|$))[^=^]*(?:\^[^=^]*){0,4}"  # a component group
PATTERNS = {  # PS3.5 6.2 and 9.1
    "CS": r"[MFO]",  # the patient's sex
    "DA": r"[12][0-9]{7}",
    "LO": r".{1,64}",
    "PN": rf"{NAME}(?:={NAME}){{0,2}}",
    "SH": r".{1,16}",
    "TM": r"([01][0-9]|2[0-3])([0-5][0-9]([0-5][0-9](\.[0-9]{1,6})?)?)?",
    "UI": r"(?=.{1,64}$)[012](\.(0|[1-9][0-9]*))+",
}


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
    """Each attribute comes from the first file that has it, as in the study's record."""
    found: dict[str, str] = {}
    images = []
    for source in sources:
        if source.dicom and source.tags != Source("").tags:  # else not even its header could be read
            with explained():
                dataset = pydicom.dcmread(source.path, stop_before_pixels=True, force=True)
                if stamp_of(Path(source.path).stat()) != source.stamp:
                    raise UnreadableError("A file has changed since it was read. Run the command again.")
                values = {keyword: text(dataset, keyword) for keyword in COPIED}
                if not text(dataset, "SpecificCharacterSet"):
                    with suppress(UnicodeError):  # undeclared UTF-8, which no name in Latin-1 passes for
                        values["PatientName"] = values["PatientName"].encode("latin-1").decode()
                found = {keyword: value for keyword, value in values.items() if value} | found
                uids = str(sop_class(dataset)), text(dataset, "SeriesInstanceUID"), source.tags.instance_uid
            images.append(Instance(*uids))
    named = [image for image in images if all(_valid("UI", uid) for uid in vars(image).values())]
    valid = {keyword: value for keyword, value in found.items() if _valid(dictionary_VR(keyword), value)}
    institution = next(filter(None, (source.tags.institution for source in sources)), "")
    return Identity(
        valid,
        [keyword for keyword in COPIED if keyword in found and keyword not in valid],
        list({image.uid: image for image in named}.values()),
        len(images) - len(named),
        institution if legible(institution) else "",
    )


def legible(value: str) -> bool:
    """Free of control characters and of the mark that a wrong character set leaves."""
    return not re.search("[\0-\x1f\x7f-\x9f\ud800-\udfff\ufffd-\uffff]", value)


def _valid(representation: str, value: str) -> bool:
    if "\\" in value or not legible(value) or not re.fullmatch(PATTERNS[representation], value):
        return False
    return representation != "DA" or parse_date(value) is not None
