"""A draft as a FHIR R4 DiagnosticReport. It refers to its patient, order and study by their identifiers."""

import base64
import json
from html import escape
from typing import Any

from tksg.inputs.dicom_header import parse_date
from tksg.outputs.document import Document, derived_uuid

HL7 = "http://terminology.hl7.org/CodeSystem"
GENDERS = {"M": "male", "F": "female", "O": "other"}


def diagnostic_report(document: Document) -> bytes:
    record, identity, words = document.record, document.identity, document.words
    family, given, middle, prefix, suffix = identity.name
    assigner = {"display": identity["IssuerOfPatientID"] or identity.institution}
    patient = {"value": document.patient_id(), "assigner": assigner}
    accession = document.accession and {"type": _concept(f"{HL7}/v2-0203", "ACSN"), "value": document.accession}
    study = document.study_uid and {"system": "urn:dicom:uid", "value": f"urn:oid:{document.study_uid}"}
    own = derived_uuid(record.study, record.revision)
    sections = words.sections.items()
    markup = "".join(
        f"<h2>{heading}</h2>" + "".join(f"<p>{escape(line)}</p>" for line in lines) for heading, lines in sections
    )
    plain = "\n\n".join("\n".join([heading.upper(), *lines]) for heading, lines in sections)
    report = {
        "resourceType": "DiagnosticReport",
        "id": str(own),
        "text": {"status": "additional", "div": f'<div xmlns="http://www.w3.org/1999/xhtml">{markup}</div>'},
        "contained": [
            {
                "resourceType": "Patient",
                "id": "patient",
                "identifier": [patient],
                "name": [{"family": family, "given": [given, middle], "prefix": [prefix], "suffix": [suffix]}],
                "gender": GENDERS.get(identity["PatientSex"]),
                "birthDate": _day(identity["PatientBirthDate"]),
            }
        ],
        "identifier": [{"system": "urn:ietf:rfc:3986", "value": own.urn}],
        "basedOn": [accession and {"type": "ServiceRequest", "identifier": accession}],
        # R4 defines partial as "may be incomplete or unverified", and preliminary as "verified early results".
        "status": "partial" if record.status == "reported" else "cancelled",
        "category": [_concept(f"{HL7}/v2-0074", "RAD")],
        "code": _concept("http://loinc.org", "18748-4") | {"text": words.title},
        "subject": {"reference": "#patient", "identifier": patient},
        "effectiveDateTime": _day(identity["StudyDate"]),  # a time would need a zone, which the tags seldom give
        "issued": document.written.isoformat(timespec="seconds"),
        "imagingStudy": [{"type": "ImagingStudy", "identifier": study}] * bool(study),
        "conclusion": " ".join(filter(None, [words.notice, words.verdict, words.impression, *words.limits])),
        "presentedForm": [
            {
                "contentType": "text/plain; charset=utf-8",
                "title": words.title,
                "data": base64.b64encode(plain.encode()).decode(),
            }
        ],
    }
    return json.dumps(_pruned(report), ensure_ascii=False, indent=1).encode() + b"\n"


def _concept(system: str, code: str) -> dict[str, object]:
    return {"coding": [{"system": system, "code": code}]}


def _day(value: str) -> str:
    return str(parse_date(value) or "")


def _pruned(value: Any) -> Any:
    """FHIR allows no null, and no empty string, array or object."""
    if isinstance(value, dict):
        return {key: kept for key, member in value.items() if (kept := _pruned(member))}
    if isinstance(value, list):
        return list(filter(None, map(_pruned, value)))
    return value
