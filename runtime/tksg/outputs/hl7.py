"""A draft as an HL7 v2.5.1 ORU^R01 message."""

import re
import textwrap
from collections.abc import Mapping, Sequence

from tksg.outputs.document import Document
from tksg.outputs.wording import Section

Field = str | Sequence[str | Sequence[str]]  # a text, or components, each a text or subcomponents

REPORT = ("18748-4", "Diagnostic Imaging Report", "LN")
STUDY = ("113014", "DICOM Study", "DCM")
SECTIONS: dict[Section, Field] = {
    "Summary": ("55112-7", "Summary", "LN"),
    "Findings": ("59776-5", "Findings", "LN"),
    "Impression": ("19005-8", "Impressions", "LN"),
}
ESCAPES = str.maketrans({"|": "\\F\\", "^": "\\S\\", "&": "\\T\\", "~": "\\R\\", "\\": "\\E\\"})
MAX_NAMESPACE = 20  # HD-1
MAX_LINE = 199  # the length of an ST, to which strict receivers hold any OBX-5


def message(document: Document) -> bytes:
    record, identity = document.record, document.identity
    # Tables 0123 and 0085. R is "not yet verified"; P would mean "verified". An order's X would cancel the order.
    order, result = ("R", "R") if record.status == "reported" else ("I", "X")
    written = f"{document.written:%Y%m%d%H%M%S%z}"
    family, given, middle, prefix, suffix = identity.name
    clock = identity["StudyTime"][:6] if identity["StudyDate"] else ""
    issuer, institution = _designator(identity["IssuerOfPatientID"]), _designator(identity.institution)
    header: dict[int, Field] = {3: "TKSG", 7: written, 9: ("ORU", "R01", "ORU_R01"), 10: record.revision}
    header |= {11: "P", 12: "2.5.1", 18: "UNICODE UTF-8"}
    patient: dict[int, Field] = {
        1: "1",
        3: (document.patient_id(), "", "", issuer, "", institution),
        5: (family, given, middle, suffix, prefix, "", "" if any(identity.name) else "U"),  # U: unspecified
        7: identity["PatientBirthDate"],
        8: identity["PatientSex"],
    }
    request: dict[int, Field] = {1: "1", 3: document.accession, 4: REPORT, 7: identity["StudyDate"] + clock}
    request |= {18: document.accession, 22: written, 24: "RAD", 25: order}

    observations: list[dict[int, Field]] = [
        {2: "TX", 3: SECTIONS[section], 4: str(number), 5: line, 11: result}
        for section, paragraphs in document.words.sections.items()
        for number, line in enumerate((line for paragraph in paragraphs for line in _lines(paragraph)), 1)
    ]
    if record.triage == "abnormal":  # no draft is ever flagged N, normal
        observations[-1][8] = "A"
    if document.study_uid:
        observations.append({2: "ST", 3: STUDY, 5: document.study_uid, 11: "O"})
    segments = [
        f"MSH|^~\\&|{_fields(header, 3)}",
        f"PID|{_fields(patient)}",
        f"OBR|{_fields(request)}",
        *(f"OBX|{_fields({1: str(number)} | fields)}" for number, fields in enumerate(observations, 1)),
    ]
    return "".join(f"{segment}\r" for segment in segments).encode()


def _lines(paragraph: str) -> list[str]:
    """A long one breaks between sentences, so that no line loses its "no"."""
    lines = []
    for part in [paragraph] if len(paragraph.translate(ESCAPES)) <= MAX_LINE else re.split(r"(?<=\.) ", paragraph):
        room = max(MAX_LINE + len(part) - len(part.translate(ESCAPES)), MAX_LINE // 3)  # an escape takes three
        lines += textwrap.wrap(part, room, break_on_hyphens=False)
    return lines


def _designator(name: str) -> Sequence[str]:
    """A name that is too long for a namespace is a local universal id."""
    return (name,) if len(name.translate(ESCAPES)) <= MAX_NAMESPACE else ("", name[:64], "L")


def _fields(fields: Mapping[int, Field], first: int = 1) -> str:
    return _joined([fields.get(number, "") for number in range(first, max(fields) + 1)], "|^&")


def _joined(value: Field | Sequence[Field], separators: str) -> str:
    if isinstance(value, str):
        return "\\X2222\\" if value == '""' else value.translate(ESCAPES)  # two quotes alone delete a stored value
    return separators[0].join(_joined(part, separators[1:]) for part in value).rstrip(separators[0])
