"""The order behind a study, as its images give it, so that a result can be matched to it."""

from dataclasses import dataclass
from typing import NamedTuple

from pydicom import Dataset

from tksg.inputs.dicom_header import items, text
from tksg.inputs.valid_values import is_valid


class Code(NamedTuple):
    value: str
    scheme: str
    meaning: str


class Issuer(NamedTuple):
    """Who gave out an identifier: HL7's hierarchic designator (PS3.3 10.14)."""

    name: str = ""
    universal_id: str = ""
    universal_type: str = ""  # such as ISO, for an OID


@dataclass(frozen=True)
class Order:
    """What is absent, or not valid DICOM, is empty."""

    placer: str = ""
    filler: str = ""
    procedure_id: str = ""
    description: str = ""
    procedure: Code | None = None
    placer_issuer: Issuer = Issuer()  # noqa: RUF009 (a named tuple cannot change)
    filler_issuer: Issuer = Issuer()  # noqa: RUF009
    accession_issuer: Issuer = Issuer()  # noqa: RUF009
    patient_issuer: Issuer = Issuer()  # noqa: RUF009


def read_order(dataset: Dataset) -> Order:
    """From the top level, or else from the request that has the study's accession number."""
    accession = text(dataset, "AccessionNumber")
    requests = [r for r in items(dataset, "RequestAttributesSequence") if text(r, "AccessionNumber") in ("", accession)]
    places = [dataset, *requests[:1]]

    def value(keyword: str, representation: str = "LO") -> str:
        return next(filter(None, (_value(place, keyword, representation) for place in places)), "")

    def found(keyword: str) -> list[Dataset]:
        return [item for place in places for item in items(place, keyword)]

    def issuer(keyword: str) -> Issuer:
        return next(map(_issuer, found(keyword)), Issuer())

    codes = map(_code, [*found("RequestedProcedureCodeSequence"), *found("ProcedureCodeSequence")])
    return Order(
        placer=value("PlacerOrderNumberImagingServiceRequest"),
        filler=value("FillerOrderNumberImagingServiceRequest"),
        procedure_id=value("RequestedProcedureID", "SH"),
        description=value("RequestedProcedureDescription"),
        procedure=next(filter(all, codes), None),
        placer_issuer=issuer("OrderPlacerIdentifierSequence"),
        filler_issuer=issuer("OrderFillerIdentifierSequence"),
        accession_issuer=issuer("IssuerOfAccessionNumberSequence"),
        patient_issuer=issuer("IssuerOfPatientIDQualifiersSequence"),
    )


def _value(dataset: Dataset, keyword: str, representation: str) -> str:
    return value if is_valid(representation, value := text(dataset, keyword)) else ""


def _code(item: Dataset) -> Code:
    value, scheme = (_value(item, keyword, "SH") for keyword in ("CodeValue", "CodingSchemeDesignator"))
    return Code(value, scheme, _value(item, "CodeMeaning", "LO"))


def _issuer(item: Dataset) -> Issuer:
    name, universal = (_value(item, keyword, "LO") for keyword in ("LocalNamespaceEntityID", "UniversalEntityID"))
    kind = text(item, "UniversalEntityIDType")
    known = universal and kind in ("DNS", "EUI64", "ISO", "URI", "UUID", "X400", "X500")
    return Issuer(name, universal, kind) if known else Issuer(name)
