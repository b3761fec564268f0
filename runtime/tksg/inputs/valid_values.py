"""Which values of a DICOM attribute may be copied into a document."""

import re

from tksg.inputs.dicom_header import parse_date

NAME = r"(?=[^=]{0,64}(?:=|$))[^=^]*(?:\^[^=^]*){0,4}"  # a component group
PATTERNS = {  # PS3.5 6.2 and 9.1
    "CS": r"[MFO]",  # the patient's sex
    "DA": r"[12][0-9]{7}",
    "LO": r".{1,64}",
    "PN": rf"{NAME}(?:={NAME}){{0,2}}",
    "SH": r".{1,16}",
    "TM": r"([01][0-9]|2[0-3])([0-5][0-9]([0-5][0-9](\.[0-9]{1,6})?)?)?",
    "UI": r"(?=.{1,64}$)[0-9][0-9.]*",  # wider than 9.1: archives do file studies under a UID with a leading zero
}


def legible(value: str) -> bool:
    """Free of control characters and of the mark that a wrong character set leaves."""
    return not re.search("[\0-\x1f\x7f-\x9f\ud800-\udfff\ufffd-\uffff]", value)


def is_valid(representation: str, value: str) -> bool:
    if "\\" in value or not legible(value) or not re.fullmatch(PATTERNS[representation], value):
        return False
    return representation != "DA" or parse_date(value) is not None
