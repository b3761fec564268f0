"""A draft as a FHIR R4 DiagnosticReport. It refers to its patient, order and study by their identifiers."""

import base64
import json
from html import escape
from typing import Any

from tksg.inputs.dicom_header import parse_date
from tksg.inputs.order import Code, Issuer
from tksg.outputs.codes import FINDING, LOCAL, REPORT, coded_findings
from tksg.outputs.document import Document, derived_uuid

HL7 = "http://terminology.hl7.org/CodeSystem"
SYSTEMS = {
    "LN": "http://loinc.org",
    "SCT": "http://snomed.info/sct",
    "DCM": "http://dicom.nema.org/resources/ontology/DCM",
    LOCAL: derived_uuid(LOCAL).urn,
}
PREFIXES = {"ISO": "urn:oid:", "UUID": "urn:uuid:", "URI": ""}  # that make a universal id a URI
GENDERS = {"M": "male", "F": "female", "O": "other"}


def diagnostic_report(document: Document) -> bytes:
    record, identity, words = document.record, document.identity, document.words
    family, given, middle, prefix, suffix = identity.name
    order, issuer = identity.order, identity["IssuerOfPatientID"] or identity.institution
    patient = _identifier(document.patient_id(), order.patient_issuer._replace(name=issuer))
    numbers = [
        _identifier(number, own) | {"type": _concept(f"{HL7}/v2-0203", kind)}
        for kind, number, own in [
            ("ACSN", document.accession, order.accession_issuer),
            ("PLAC", order.placer, order.placer_issuer),
            ("FILL", order.filler, order.filler_issuer),
        ]
        if number
    ]
    observations = [
        {
            "resourceType": "Observation",
            "id": f"finding-{number}",
            "status": "preliminary",
            "code": _coded(FINDING),
            "subject": {"reference": "#patient"},
            "valueCodeableConcept": _coded(finding.code),
            "component": [
                {"code": _coded(name), "valueCodeableConcept": _coded(value)}
                for name, value in finding.modifiers.items()
            ],
        }
        for number, finding in enumerate(coded_findings(record), 1)
    ]
    study = document.study_uid and {"system": "urn:dicom:uid", "value": f"urn:oid:{document.study_uid}"}
    own = derived_uuid(record.study, record.revision)
    sections = [(words.heading(section), lines) for section, lines in words.sections.items()]
    markup = "".join(
        f"<h2>{escape(heading)}</h2>" + "".join(f"<p>{escape(line)}</p>" for line in lines)
        for heading, lines in sections
    )
    plain = "\n\n".join("\n".join([heading, *lines]) for heading, lines in sections)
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
            },
            *observations,
        ],
        "identifier": [{"system": "urn:ietf:rfc:3986", "value": own.urn}],
        "basedOn": [{"type": "ServiceRequest", "identifier": number} for number in numbers],
        # R4 defines partial as "may be incomplete or unverified", and preliminary as "verified early results".
        "status": "partial" if record.status == "reported" else "cancelled",
        "category": [_concept(f"{HL7}/v2-0074", "RAD")],
        "code": {"coding": [_coding(REPORT), order.procedure and _coding(order.procedure)], "text": words.title},
        "subject": {"reference": "#patient", "identifier": patient},
        "effectiveDateTime": _day(identity["StudyDate"]),  # a time would need a zone, which the tags seldom give
        "issued": document.written.isoformat(timespec="seconds"),
        "result": [{"reference": f"#{observation['id']}"} for observation in observations],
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


def _coding(code: Code) -> dict[str, object]:
    return {"system": SYSTEMS.get(code.scheme), "code": " ".join(code.value.split()), "display": code.meaning}


def _coded(code: Code) -> dict[str, object]:
    return {"coding": [_coding(code)]}


def _identifier(value: str, issuer: Issuer) -> dict[str, object]:
    prefix = None if " " in issuer.universal_id else PREFIXES.get(issuer.universal_type)
    system = None if prefix is None else prefix + issuer.universal_id
    return {"system": system, "value": value, "assigner": {"display": issuer.name}}


def _day(value: str) -> str:
    return str(parse_date(value) or "")


def _pruned(value: Any) -> Any:
    """FHIR allows no null, and no empty string, array or object."""
    if isinstance(value, dict):
        return {key: kept for key, member in value.items() if (kept := _pruned(member))}
    if isinstance(value, list):
        return list(filter(None, map(_pruned, value)))
    return value
