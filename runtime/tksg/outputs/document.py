"""What each kind of document is made from."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property
from importlib.metadata import version

from tksg.errors import TksgError
from tksg.inputs.identity import Identity, Instance
from tksg.inputs.valid_values import legible
from tksg.outputs.wording import Narrative, narrative
from tksg.records import Record

NAMESPACE = uuid.UUID("0b0f6c0e-5d0b-4f4e-9a57-3c1d6a7e42b9")  # of every UID and id that tksg makes
MAX_ID = 64  # characters, as for a DICOM patient id
REPLACES = "This draft replaces every earlier draft of the study."
UNCITED = "This draft also rests on films whose files are gone, so it cannot refer to them."


class NoIdentityError(TksgError):
    """The document could be filed under the wrong patient or study, so there is none."""


@cache
def software_version() -> str:
    return version("tksg")


def derived_uuid(*parts: object) -> uuid.UUID:
    """The same draft gets the same ids, so a receiver that is sent it twice holds it once."""
    return uuid.uuid5(NAMESPACE, ascii(parts))


@dataclass(frozen=True)
class Routing:
    """An HL7 message's sender and receiver: MSH-3 to MSH-6."""

    sending_application: str = "TKSG"
    sending_facility: str = ""
    receiving_application: str = ""
    receiving_facility: str = ""


@dataclass(frozen=True)
class Document:
    record: Record
    identity: Identity
    written: datetime  # with the site's offset from UTC
    replaces: Sequence[str] = ()  # the revisions of the study's earlier drafts
    evidence: Sequence[Instance] | None = None  # the images that the draft rests on, if not just the identity's
    routing: Routing = Routing()

    @cached_property
    def words(self) -> Narrative:
        uncited = {image.uid for image in self.record.images if image.used and image.uid} - {i.uid for i in self.images}
        notes = {REPLACES: self.replaces, UNCITED: uncited and not self.identity.unnamed}
        return narrative(self.record, [*(note for note, applies in notes.items() if applies), *self.identity.notes])

    @property
    def images(self) -> Sequence[Instance]:
        return self.identity.images if self.evidence is None else self.evidence

    @property
    def accession(self) -> str:
        """For the formats that can hold a longer one than DICOM, or one from a manifest."""
        accession = self.record.accession or ""
        return accession if _fits(accession) else ""

    @property
    def study_uid(self) -> str:
        """Empty where a manifest joins several DICOM studies."""
        return self.identity["StudyInstanceUID"] if self.record.study_uid else ""

    def patient_id(self) -> str:
        """From the tags or a manifest, for the formats that are filed by it alone."""
        if not self.record.patient_id:
            raise NoIdentityError("The images have no patient id. A manifest's patient column can give one.")
        if not _fits(self.record.patient_id) or "IssuerOfPatientID" in self.identity.invalid:
            raise NoIdentityError("The patient id or its issuer is too long or garbled. Correct it at the source.")
        return self.record.patient_id


def _fits(identifier: str) -> bool:
    return legible(identifier) and len(identifier) <= MAX_ID
