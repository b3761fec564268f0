"""The codes that the SR, the HL7 message and the FHIR resource share."""

from dataclasses import dataclass

from tksg.findings import NO_FINDING, TABLE
from tksg.inputs.order import Code
from tksg.records import Record, Side

LOCAL = "99TKSG"  # the scheme of what has no standard code
REPORT = Code("18748-4", "LN", "Diagnostic Imaging Report")  # CID 7000
HEADINGS = {  # CID 7001, by the draft's section
    "Summary": Code("55112-7", "LN", "Summary"),
    "Technique": Code("55111-9", "LN", "Current Procedure Descriptions"),
    "Indication": Code("18785-6", "LN", "Indications for Procedure"),
    "Comparison": Code("55114-3", "LN", "Prior Procedure Descriptions"),
    "Findings": Code("59776-5", "LN", "Findings"),
    "Impression": Code("19005-8", "LN", "Impressions"),
}
FINDING = Code("121071", "DCM", "Finding")
STATE = Code("STATE", LOCAL, "State of finding")
LATERALITY = Code("272741003", "SCT", "Laterality")
SIDES: dict[Side, Code] = {  # CID 244
    "left": Code("7771000", "SCT", "Left"),
    "right": Code("24028007", "SCT", "Right"),
    "bilateral": Code("51440002", "SCT", "Bilateral"),
}


@dataclass(frozen=True)
class CodedFinding:
    code: Code
    modifiers: dict[Code, Code]  # its state, and its side where it has one


def coded_findings(record: Record) -> list[CodedFinding]:
    """Those that are present or possible. What is ruled out stays text, lest a code be read as its opposite."""
    coded = []
    for name in record.present:
        if name != NO_FINDING:
            finding, snomed = record.findings[name], TABLE[name].snomed if name in TABLE else None
            modifiers = {STATE: _local(finding.state)} | ({LATERALITY: SIDES[finding.side]} if finding.side else {})
            coded.append(CodedFinding(Code(snomed, "SCT", name) if snomed else _local(name), modifiers))
    return coded


def _local(name: str) -> Code:
    return Code(name.upper().replace(" ", "_")[:16], LOCAL, name[:64])
