"""The DICOM objects that the service takes and gives. These run in a reader process, which may crash on a file."""

import hashlib
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import cv2
import pydicom
from pydicom import Dataset, uid

from tksg.errors import TksgError
from tksg.inputs.conventions import Conventions, Polarity
from tksg.inputs.dicom_header import read_header, text
from tksg.inputs.files import explained, read_source
from tksg.inputs.identity import Identity, identity_of, read_identity
from tksg.inputs.pictures import whole_picture
from tksg.outputs import dicom, hl7, previews
from tksg.outputs.document import Document
from tksg.outputs.overlay import SIDE, overlay
from tksg.records import Record
from tksg.service.layout import digest
from tksg.service.ledger import FileName, frontal_film
from tksg.service.outbox import Kind

IMAGES = (
    uid.ComputedRadiographyImageStorage,
    uid.DigitalXRayImageStorageForPresentation,
    uid.DigitalXRayImageStorageForProcessing,
    uid.SecondaryCaptureImageStorage,
)
# CID 7010: rejected for quality, patient safety or a wrong worklist entry. An expiry (113039) corrects nothing.
REJECTIONS = ("113001", "113037", "113038")
NOTE = "note"  # in place of the instance, in a rejection note's file name


class UnfileableError(TksgError):
    """No report could be filed with the image."""

    def __init__(self, reason: str, study: str) -> None:
        super().__init__(reason, study)  # so that it survives pickling
        self.reason, self.study = reason, study


@dataclass(frozen=True)
class Filing:
    key: str
    name: str
    study: str  # its UID


def filing(path: Path, kind: str, content: str, conventions: Conventions) -> Filing | None:
    """Where a received object goes. None if it is neither a film nor a rejection note."""
    if kind == uid.KeyObjectSelectionDocumentStorage:
        with explained():
            note = pydicom.dcmread(path, stop_before_pixels=True, force=True)
            titles = [text(title, "CodeValue") for title in note.get("ConceptNameCodeSequence", ())]
            return _filing(note, FileName(NOTE, "", content)) if set(titles) & set(REJECTIONS) else None
    source = read_source(str(path), conventions)
    if source.problem and source.problem.status == "skipped":
        return None
    study = source.tags.study_uid
    if obstacle := read_identity([source]).obstacle:
        raise UnfileableError(source.problem.reason if source.problem and not study else obstacle, study)
    with explained():
        try:
            film = pydicom.dcmread(path, stop_before_pixels=bool(source.problem), force=True)
        except (EOFError, OSError, ValueError):  # its pixels are damaged, as its study's record will say
            film = pydicom.dcmread(path, stop_before_pixels=True, force=True)
        pixels = digest(film.PixelData) if "PixelData" in film else content
        return _filing(film, FileName(digest(source.tags.instance_uid), pixels, content))


def _filing(header: Dataset, name: FileName) -> Filing:
    """The key names a file of the ledger, so the way in which it is made must never change."""
    words = " ".join(re.findall(r"\w+", text(header, "PatientName").split("=")[0].casefold()))
    patient = text(header, "PatientID"), words and hashlib.sha256(words.encode()).hexdigest()[:16]
    study = text(header, "StudyInstanceUID")
    return Filing(digest((study, *patient)), str(name), study)


def read_note(path: Path, charset: str) -> tuple[set[str], Identity]:
    """The instances that a rejection note withdraws, and whose they are."""
    with explained():
        note = read_header(path, charset)
        instances = {digest(str(e.value)) for e in note.iterall() if e.keyword == "ReferencedSOPInstanceUID"}
        return instances, identity_of([note])


def small_picture(film: Path, polarity: Polarity) -> bytes:
    return cv2.imencode(".jpg", cv2.convertScaleAbs(whole_picture(film, previews.SIDE, polarity), alpha=255))[
        1
    ].tobytes()


def write_results(
    document: Document, kinds: Collection[Kind], own: Record | None, polarity: Polarity
) -> dict[Kind, bytes | str]:
    """Each kind's content, or why it has none. `own` is the record of the films at hand, which an overlay needs."""
    results: dict[Kind, bytes | str] = {}
    for kind in kinds:
        try:
            if kind == "sr":
                results[kind] = dicom.structured_report(document)
            elif kind == "hl7":
                results[kind] = hl7.message(document)
            elif kind == "pdf":
                from tksg.outputs.pdf import pages

                results[kind] = dicom.encapsulated_pdf(document, pages(document))
            elif own and (film := frontal_film(own)):
                picture = overlay(document, whole_picture(film, SIDE, polarity), own)
                results[kind] = dicom.secondary_capture(document, picture)
        except TksgError as error:
            results[kind] = str(error)
    return results
