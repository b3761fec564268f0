"""A draft as an HL7 v2.5.1 ORU^R01 message."""

import re
import textwrap
from collections.abc import Mapping, Sequence

from tksg.findings import TABLE
from tksg.inputs.order import Code, Issuer
from tksg.outputs.codes import FINDING, HEADINGS, REPORT, coded_findings
from tksg.outputs.document import Document
from tksg.records import Record

Field = str | Sequence[str | Sequence[str]]  # a text, or components, each a text or subcomponents

STUDY = Code("113014", "DCM", "DICOM Study")
STAT = 0.9  # the urgency from which a finding asks for priority S
ESCAPES = str.maketrans({"|": "\\F\\", "^": "\\S\\", "&": "\\T\\", "~": "\\R\\", "\\": "\\E\\"})
MAX_NAMESPACE = 20  # HD-1
MAX_LINE = 199  # the length of an ST, to which strict receivers hold any OBX-5


def message(document: Document) -> bytes:
    record, identity, order, routing = document.record, document.identity, document.identity.order, document.routing
    # Tables 0123 and 0085. R is "not yet verified"; P would mean "verified". An order's X would cancel the order.
    status, result = ("R", "R") if record.status == "reported" else ("I", "X")
    written, priority = f"{document.written:%Y%m%d%H%M%S%z}", _priority(record)
    family, given, middle, prefix, suffix = identity.name
    clock = identity["StudyTime"][:6] if identity["StudyDate"] else ""
    issuer = _designator(order.patient_issuer._replace(name=identity["IssuerOfPatientID"]))
    header: dict[int, Field] = {3: routing.sending_application, 4: routing.sending_facility}
    header |= {5: routing.receiving_application, 6: routing.receiving_facility}
    header |= {7: written, 9: ("ORU", "R01", "ORU_R01"), 10: record.revision, 11: "P", 12: "2.5.1", 18: "UNICODE UTF-8"}
    patient: dict[int, Field] = {
        1: "1",
        3: (document.patient_id(), "", "", issuer, "", _designator(Issuer(identity.institution))),
        5: (family, given, middle, suffix, prefix, "", "" if any(identity.name) else "U"),  # U: unspecified
        7: identity["PatientBirthDate"],
        8: identity["PatientSex"],
    }
    numbers: dict[int, Field] = {
        2: _entity(order.placer, order.placer_issuer),
        3: _entity(order.filler, order.filler_issuer) or _entity(document.accession, order.accession_issuer),
    }
    request: dict[int, Field] = {1: "1", 4: _code(order.procedure or REPORT), 7: identity["StudyDate"] + clock}
    request |= {18: document.accession, 19: order.procedure_id, 22: written, 24: "RAD", 25: status}
    request[27] = (*[""] * 5, priority)  # where receivers of versions before 2.5 look for it

    observations: list[dict[int, Field]] = [
        {2: "TX", 3: _code(HEADINGS[section]), 4: str(number), 5: line, 11: result}
        for section, paragraphs in document.words.sections.items()
        for number, line in enumerate((line for paragraph in paragraphs for line in _lines(paragraph)), 1)
    ]
    if record.triage == "abnormal":  # no draft is ever flagged N, normal
        observations[-1][8] = "A"
    observations += [  # a finding and its modifiers share a sub-id
        {2: "CWE", 3: _code(name), 4: str(number), 5: _code(value), 11: result}
        for number, finding in enumerate(coded_findings(record), 1)
        for name, value in ({FINDING: finding.code} | finding.modifiers).items()
    ]
    if document.study_uid:
        observations.append({2: "ST", 3: _code(STUDY), 5: document.study_uid, 11: "O"})
    segments = [
        f"MSH|^~\\&|{_fields(header, 3)}",
        f"PID|{_fields(patient)}",
        f"OBR|{_fields(request | numbers)}",
        f"TQ1|{_fields({1: '1', 9: priority})}",
        *(f"OBX|{_fields({1: str(number)} | fields)}" for number, fields in enumerate(observations, 1)),
    ]
    return "".join(f"{segment}\r" for segment in segments).encode()


def _priority(record: Record) -> str:
    """Table 0485: stat, as soon as possible, or routine."""
    if record.triage != "abnormal":
        return "R"
    return "S" if any(name in TABLE and TABLE[name].urgency >= STAT for name in record.present) else "A"


def _code(code: Code) -> Field:
    return code.value, code.meaning, code.scheme


def _entity(number: str, issuer: Issuer) -> Field:
    return (number, *_designator(issuer)) if number else ""


def _lines(paragraph: str) -> list[str]:
    """A long one breaks between sentences, so that no line loses its "no"."""
    lines = []
    for part in [paragraph] if len(paragraph.translate(ESCAPES)) <= MAX_LINE else re.split(r"(?<=\.) ", paragraph):
        room = max(MAX_LINE + len(part) - len(part.translate(ESCAPES)), MAX_LINE // 3)  # an escape takes three
        lines += textwrap.wrap(part, room, break_on_hyphens=False)
    return lines


def _designator(issuer: Issuer) -> Sequence[str]:
    """A name that is too long for a namespace is a local universal id, unless there is a better one."""
    if len(issuer.name.translate(ESCAPES)) <= MAX_NAMESPACE:
        return issuer
    return issuer._replace(name="") if issuer.universal_id else ("", issuer.name[:64], "L")


def _fields(fields: Mapping[int, Field], first: int = 1) -> str:
    return _joined([fields.get(number, "") for number in range(first, max(fields) + 1)], "|^&")


def _joined(value: Field | Sequence[Field], separators: str) -> str:
    if isinstance(value, str):
        return "\\X2222\\" if value == '""' else value.translate(ESCAPES)  # two quotes alone delete a stored value
    return separators[0].join(_joined(part, separators[1:]) for part in value).rstrip(separators[0])
