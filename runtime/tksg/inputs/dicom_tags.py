"""What a DICOM header says about a film's patient, its study and how it was taken."""

import hashlib
import re
from datetime import date

from pydicom import Dataset

from tksg.inputs import projections
from tksg.inputs.conventions import UNDECLARED_CHARSET
from tksg.inputs.dicom_header import REASONS, assume_charset, items, parse_date, sop_class, text
from tksg.inputs.sources import Kind, Tags, folded

DAYS = {"D": 1, "W": 7, "M": 30.44, "Y": 365.25, "": 365.25}
DATES = ("StudyDate", "AcquisitionDate", "SeriesDate", "ContentDate")
FIRST_BIRTH, FIRST_STUDY = date(1901, 1, 2), date(1970, 1, 2)  # anonymisers write the days before, and earlier ones
CODED_REASONS = (
    *("ReasonForRequestedProcedureCodeSequence", "ReasonForPerformedProcedureCodeSequence"),
    *("ReasonForVisitCodeSequence", "AdmittingDiagnosesCodeSequence"),
)
DESCRIPTIONS = (
    *("ViewPosition", "SeriesDescription", "BodyPartExamined", "ProtocolName", "StudyDescription"),
    *("AcquisitionDeviceProcessingDescription", "PerformedProcedureStepDescription", "RequestedProcedureDescription"),
)
# PS3.16 CID 4010, 19 and 20, in SNOMED CT and in the SNOMED RT of older devices
CODES = {
    **dict.fromkeys(("399348003", "R-10206"), "AP"),
    **dict.fromkeys(("272479007", "R-10214", "R-40888"), "PA"),
    **dict.fromkeys(("40199007", "F-10340", "102538003", "F-10450"), "supine"),
    **dict.fromkeys(("102535000", "F-10317", "102536004", "F-10319", "32185000", "F-10318"), "decubitus"),
}
SUBTRACTED = re.compile(
    r"(?<![A-Z])(BONES?|SOFT.?TISSUE|(LOW|HIGH).?(ENERGY|KVP?)|SUBTRACT[A-Z]*|KNOCHEN[A-Z]*|WEICHTEIL[A-Z]*)(?![A-Z])"
    r"|CLEARREAD|(BONE|RIB).?SUPP"
)
ANNOTATED = re.compile(r"(?<![A-Z])(AI|CAD|RESULTS?|HEAT.?MAP|OVERLAY|ANNOTAT[A-Z]*|SCREEN.?(SAVE|SHOT))(?![A-Z])")


def read_tags(dataset: Dataset, charset: str = "") -> Tags:
    guessed = assume_charset(dataset, charset)
    storage = sop_class(dataset).name
    name = folded(text(dataset, "PatientName").split("=")[0])
    birth, accession = text(dataset, "PatientBirthDate"), text(dataset, "AccessionNumber")
    day = parse_date(text(dataset, "StudyDate"))
    clock = re.match(r"([01]\d|2[0-3]):?([0-5]\d)?:?([0-5]\d)?", text(dataset, "StudyTime"))
    moment = f"{day}T{':'.join(clock.groups('00'))}" if day and clock else str(day or "")
    flags = {  # PS3.5 6.2: SH and DA
        "The accession number in the tags is not valid DICOM.": (
            len(accession) > 16 or "\\" in accession or not accession.isprintable()
        ),
        "The birth date in the tags is not valid DICOM.": birth and not (birth.isdecimal() and parse_date(birth)),
        f"{UNDECLARED_CHARSET}, so names may be misspelt.": guessed,
    }
    descriptions = _descriptions(dataset)
    return Tags(
        study_uid=text(dataset, "StudyInstanceUID"),
        instance_uid=text(dataset, "SOPInstanceUID"),
        patient_id=text(dataset, "PatientID"),
        issuer=text(dataset, "IssuerOfPatientID"),
        institution=text(dataset, "InstitutionName"),
        name_digest=name and hashlib.sha256(name.encode()).hexdigest()[:16],
        birth_date=str(parse_date(birth) or ""),
        sex=_code(dataset, "PatientSex"),
        accession=accession,
        study_datetime=moment,
        reasons=_reasons(dataset),
        projection=projections.projection(descriptions),
        lateral=_lateral(dataset),
        special_view=projections.special_view(descriptions),
        acquired=text(dataset, "AcquisitionDateTime")
        or text(dataset, "AcquisitionDate") + text(dataset, "AcquisitionTime")
        or text(dataset, "ContentDate") + text(dataset, "ContentTime"),
        modality=storage[:2] if re.match("(CT|MR) Image", storage) else _code(dataset, "Modality"),
        body_part=_code(dataset, "BodyPartExamined"),
        age=_age(dataset, parse_date(birth)),
        kind=_kind(dataset, storage),
        derivation=2 if "Secondary Capture" in storage else int(text(dataset, "ImageType").startswith("DERIVED")),
        flags=tuple(flag for flag, raised in flags.items() if raised),
    )


def _code(dataset: Dataset, keyword: str) -> str:
    """Messages quote these. With a damaged length, one runs on into the next attributes, so it ends at their tag."""
    return text(dataset, keyword).partition("\0")[0].upper()


def _descriptions(dataset: Dataset) -> list[str]:
    """All that may say how the film was taken."""
    codes = items(dataset, "ViewCodeSequence") + items(dataset, "PatientOrientationCodeSequence")
    modifiers = ("ViewModifierCodeSequence", "PatientOrientationModifierCodeSequence")
    codes += [modifier for code in codes for keyword in modifiers for modifier in items(code, keyword)]
    codes += items(dataset, "ProcedureCodeSequence")
    meanings = [CODES.get(text(code, "CodeValue")) or text(code, "CodeMeaning") for code in codes]
    return list(filter(None, [text(dataset, keyword) for keyword in DESCRIPTIONS] + meanings))


def _reasons(dataset: Dataset) -> tuple[str, ...]:
    """Why the study was asked for, as given."""
    found = []
    for part in (dataset, *items(dataset, "RequestAttributesSequence")):
        found += [text(part, keyword).replace("\\", "; ") for keyword in REASONS]
        found += [text(code, "CodeMeaning") for keyword in CODED_REASONS for code in items(part, keyword)]
    return tuple(filter(None, found))


def _kind(dataset: Dataset, storage: str) -> Kind:
    if "For Processing" in storage or text(dataset, "PresentationIntentType") == "FOR PROCESSING":
        return "raw"
    keywords = ("ImageType", "SeriesDescription", "DerivationDescription", "AcquisitionDeviceProcessingDescription")
    description = "|".join(text(dataset, keyword) for keyword in keywords).upper()
    if SUBTRACTED.search(description) and "STANDARD" not in text(dataset, "SeriesDescription").upper():
        return "subtracted"
    if "Secondary Capture" not in storage:
        return "film"
    if ANNOTATED.search(description):
        return "annotated"
    if text(dataset, "PhotometricInterpretation").startswith("MONOCHROME"):
        return "film" if _lateral(dataset) else "capture"
    return "capture" if _lateral(dataset) else "colour capture"


def _lateral(dataset: Dataset) -> bool:
    return projections.lateral(text(dataset, "ViewPosition") or text(dataset, "SeriesDescription"))


def _age(dataset: Dataset, birth: date | None) -> int | None:
    """The stated age, else the one that the dates give. Anonymisers shift dates, and write an age of 0."""
    stated = None
    if parts := re.fullmatch(r"(\d{1,3}) ?([DWMY]?)", text(dataset, "PatientAge").upper()):
        stated = int(int(parts[1]) * DAYS[parts[2]] / DAYS["Y"])
        if int(parts[1]):
            return stated
    if not birth or birth < FIRST_BIRTH:
        return stated
    days = filter(None, (parse_date(text(dataset, keyword)) for keyword in DATES))
    day = next((day for day in days if day >= max(birth, FIRST_STUDY)), date.today())  # no film is from the future
    return max(day.year - birth.year - ((day.month, day.day) < (birth.month, birth.day)), 0)
