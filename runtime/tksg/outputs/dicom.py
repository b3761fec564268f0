"""A draft as a DICOM object in its images' study: a Basic Text SR (PS3.3 A.35.1) or an encapsulated PDF (A.45.1)."""

from collections import defaultdict
from collections.abc import Iterable
from io import BytesIO

from pydicom import Dataset, FileMetaDataset
from pydicom.uid import UID, BasicTextSRStorage, EncapsulatedPDFStorage, ExplicitVRLittleEndian

from tksg.inputs.identity import COPIED, Instance
from tksg.outputs.document import Document, NoIdentityError, derived_uuid, software_version
from tksg.outputs.wording import Section

Code = tuple[str, str, str]  # value, scheme, meaning

TITLE = ("18748-4", "LN", "Diagnostic Imaging Report")  # CID 7000
SECTIONS: dict[Section, tuple[Code, Code]] = {  # the heading (CID 7001), and each paragraph (CID 7002)
    "Summary": (("55112-7", "LN", "Summary"), ("55112-7", "LN", "Summary")),
    "Findings": (("59776-5", "LN", "Findings"), ("121071", "DCM", "Finding")),
    "Impression": (("19005-8", "LN", "Impressions"), ("121073", "DCM", "Impression")),
}
OPTIONAL = ("IssuerOfPatientID", "StudyDescription")  # the other copied attributes are type 1 or 2
SERIES_NUMBERS = {BasicTextSRStorage: 9901, EncapsulatedPDFStorage: 9902}


def uid_of(*parts: object) -> UID:
    return UID(f"2.25.{derived_uuid(*parts).int}")  # PS3.5 B.2


IMPLEMENTATION = uid_of("implementation")


def instance_of(study_uid: str, revision: str, sop_class: str) -> Instance:
    return Instance(sop_class, *(uid_of(study_uid, revision, str(sop_class), level) for level in ("series", "object")))


def structured_report(document: Document) -> bytes:
    """TID 2000, which is not extensible, so the notice and the limits are paragraphs of its summary."""
    report, model = _composite(document, BasicTextSRStorage, "SR"), document.record.model
    modifier, context = "HAS CONCEPT MOD", "HAS OBS CONTEXT"
    language = ("121049", "DCM", "Language of Content Item and Descendants")
    content = [
        _item(modifier, "CODE", language, ConceptCodeSequence=_code(("en", "RFC5646", "English"))),
        _text(modifier, ("121050", "DCM", "Equivalent Meaning of Concept Name"), document.words.title),
        _item(
            context, "CODE", ("121005", "DCM", "Observer Type"), ConceptCodeSequence=_code(("121007", "DCM", "Device"))
        ),
        _item(context, "UIDREF", ("121012", "DCM", "Device Observer UID"), UID=uid_of("model", model.hash)),
        _text(context, ("121013", "DCM", "Device Observer Name"), "tksg"),
        _text(context, ("121015", "DCM", "Device Observer Model Name"), f"{model.name} {model.hash}"),
    ]
    for section, lines in document.words.sections.items():
        heading, element = SECTIONS[section]
        texts = [_text("CONTAINS", element, line) for line in lines]
        content.append(_item("CONTAINS", "CONTAINER", heading, ContinuityOfContent="SEPARATE", ContentSequence=texts))
    report.update(
        _dataset(
            CompletionFlag="PARTIAL",
            PreliminaryFlag="PRELIMINARY",
            ReferencedPerformedProcedureStepSequence=[],
            PerformedProcedureCodeSequence=[],
            ValueType="CONTAINER",
            ContinuityOfContent="SEPARATE",
            ContentTemplateSequence=[_dataset(MappingResource="DCMR", TemplateIdentifier="2000")],
            ContentSequence=content,
        )
    )
    study = document.study_uid
    if document.identity.images:
        report.CurrentRequestedProcedureEvidenceSequence = _hierarchy(study, document.identity.images)
    if document.replaces:
        earlier = (instance_of(study, revision, BasicTextSRStorage) for revision in document.replaces)
        report.PredecessorDocumentsSequence = _hierarchy(study, earlier)
    return _encoded(report)


def encapsulated_pdf(document: Document, pdf: bytes) -> bytes:
    report = _composite(document, EncapsulatedPDFStorage, "DOC")
    report.update(
        _dataset(
            ConversionType="WSD",
            AcquisitionDateTime="",
            BurnedInAnnotation="YES",
            DocumentTitle=document.words.title,
            MIMETypeOfEncapsulatedDocument="application/pdf",
            EncapsulatedDocument=pdf,
            EncapsulatedDocumentLength=len(pdf),
        )
    )
    if document.identity.images:
        report.SourceInstanceSequence = list(map(_reference, document.identity.images))
    return _encoded(report)


def _composite(document: Document, sop_class: UID, modality: str) -> Dataset:
    """The images' patient and study, and a series of its own."""
    identity = document.identity
    if identity.obstacle:
        raise NoIdentityError(f"{identity.obstacle} A DICOM object could not be filed with them.")
    if not document.study_uid:
        raise NoIdentityError("The manifest joins images from different DICOM studies.")
    own = instance_of(document.study_uid, document.record.revision, sop_class)
    day, time = f"{document.written:%Y%m%d}", f"{document.written:%H%M%S}"
    return _dataset(
        **{keyword: identity[keyword] for keyword in COPIED if identity[keyword] or keyword not in OPTIONAL},
        SOPClassUID=sop_class,
        SOPInstanceUID=own.uid,
        SeriesInstanceUID=own.series,
        Modality=modality,
        SeriesNumber=SERIES_NUMBERS[sop_class],
        InstanceNumber=1,
        SeriesDescription=document.words.title,
        SeriesDate=day,
        SeriesTime=time,
        ContentDate=day,
        ContentTime=time,
        Manufacturer="",
        ManufacturerModelName="tksg",
        SoftwareVersions=software_version(),
        ConceptNameCodeSequence=_code(TITLE),
        VerificationFlag="UNVERIFIED",
    )


def _encoded(report: Dataset) -> bytes:
    """In Latin-1 where that will do, since older archives know no UTF-8."""
    texts = (str(element.value) for element in report.iterall() if element.VR not in ("SQ", "OB"))
    report.SpecificCharacterSet = "ISO_IR 100" if max("".join(texts)) <= "\xff" else "ISO_IR 192"
    report.file_meta = FileMetaDataset()
    report.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    report.file_meta.ImplementationClassUID = IMPLEMENTATION
    report.file_meta.ImplementationVersionName = implementation_name()
    report.save_as(file := BytesIO(), enforce_file_format=True)
    return file.getvalue()


def implementation_name() -> str:
    return f"TKSG_{software_version()}"[:16]


def _dataset(**attributes: object) -> Dataset:
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def _code(code: Code) -> list[Dataset]:
    return [_dataset(CodeValue=code[0], CodingSchemeDesignator=code[1], CodeMeaning=code[2])]


def _item(relationship: str, kind: str, name: Code, **value: object) -> Dataset:
    return _dataset(RelationshipType=relationship, ValueType=kind, ConceptNameCodeSequence=_code(name), **value)


def _text(relationship: str, name: Code, text: str) -> Dataset:
    return _item(relationship, "TEXT", name, TextValue=text)


def _reference(instance: Instance) -> Dataset:
    return _dataset(ReferencedSOPClassUID=instance.sop_class, ReferencedSOPInstanceUID=instance.uid)


def _hierarchy(study: str, instances: Iterable[Instance]) -> list[Dataset]:
    """PS3.3 Table C.17-3."""
    members = defaultdict(list)
    for instance in instances:
        members[instance.series].append(_reference(instance))
    series = [_dataset(SeriesInstanceUID=uid, ReferencedSOPSequence=found) for uid, found in members.items()]
    return [_dataset(StudyInstanceUID=study, ReferencedSeriesSequence=series)]
