"""A draft as a DICOM object in its images' study.

A Basic Text SR (PS3.3 A.35.1), an encapsulated PDF (A.45.1) or a secondary capture (A.8.1).
"""

from collections import defaultdict
from collections.abc import Iterable
from io import BytesIO

from PIL.Image import Image
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import (
    UID,
    BasicTextSRStorage,
    EncapsulatedPDFStorage,
    ExplicitVRLittleEndian,
    SecondaryCaptureImageStorage,
)

from tksg.inputs.identity import COPIED, Instance
from tksg.inputs.order import Code, Issuer
from tksg.outputs.codes import FINDING, HEADINGS, REPORT, coded_findings
from tksg.outputs.document import Document, NoIdentityError, derived_uuid, software_version

PARAGRAPHS = {  # CID 7002, by the draft's section
    "Summary": HEADINGS["Summary"],
    "Technique": Code("121065", "DCM", "Procedure Description"),
    "Indication": Code("11329-0", "LN", "History"),
    "Comparison": Code("121065", "DCM", "Procedure Description"),
    "Findings": FINDING,
    "Impression": Code("121073", "DCM", "Impression"),
}
MODIFIER, CONTEXT = "HAS CONCEPT MOD", "HAS OBS CONTEXT"
OPTIONAL = ("IssuerOfPatientID", "StudyDescription")  # the other copied attributes are type 1 or 2
SERIES_NUMBERS = {BasicTextSRStorage: 9901, EncapsulatedPDFStorage: 9902, SecondaryCaptureImageStorage: 9903}


def uid_of(*parts: object) -> UID:
    return UID(f"2.25.{derived_uuid(*parts).int}")  # PS3.5 B.2


IMPLEMENTATION = uid_of("implementation")


def instance_of(study_uid: str, revision: str, sop_class: str) -> Instance:
    return Instance(sop_class, *(uid_of(study_uid, revision, str(sop_class), level) for level in ("series", "object")))


def structured_report(document: Document) -> bytes:
    """TID 2000, which is not extensible, so the notice and the limits are paragraphs of its summary."""
    report, model = _composite(document, BasicTextSRStorage, "SR"), document.record.model
    language = Code("121049", "DCM", "Language of Content Item and Descendants")
    content = [
        _coded(MODIFIER, language, Code("en", "RFC5646", "English")),
        _text(MODIFIER, Code("121050", "DCM", "Equivalent Meaning of Concept Name"), document.words.title),
        _coded(CONTEXT, Code("121005", "DCM", "Observer Type"), Code("121007", "DCM", "Device")),
        _item(CONTEXT, "UIDREF", Code("121012", "DCM", "Device Observer UID"), UID=uid_of("model", model.hash)),
        _text(CONTEXT, Code("121013", "DCM", "Device Observer Name"), "tksg"),
        _text(CONTEXT, Code("121015", "DCM", "Device Observer Model Name"), f"{model.name} {model.hash}"),
    ]
    for section, lines in document.words.sections.items():
        items = [_text("CONTAINS", PARAGRAPHS[section], line) for line in lines]
        for finding in coded_findings(document.record) if section == "Findings" else ():
            items.append(_coded("CONTAINS", FINDING, finding.code))
            items[-1].ContentSequence = [_coded(MODIFIER, *modifier) for modifier in finding.modifiers.items()]
        content.append(
            _item("CONTAINS", "CONTAINER", HEADINGS[section], ContinuityOfContent="SEPARATE", ContentSequence=items)
        )
    report.update(
        _dataset(
            ConceptNameCodeSequence=_code(REPORT),
            VerificationFlag="UNVERIFIED",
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
    if requests := _requests(document):
        report.ReferencedRequestSequence = requests
    if document.images:
        report.CurrentRequestedProcedureEvidenceSequence = _hierarchy(study, document.images)
    if document.replaces:
        earlier = (instance_of(study, revision, BasicTextSRStorage) for revision in document.replaces)
        report.PredecessorDocumentsSequence = _hierarchy(study, earlier)
    return _encoded(report)


def encapsulated_pdf(document: Document, pdf: bytes) -> bytes:
    report = _composite(document, EncapsulatedPDFStorage, "DOC")
    report.update(
        _dataset(
            ConceptNameCodeSequence=_code(REPORT),
            VerificationFlag="UNVERIFIED",
            ConversionType="WSD",
            AcquisitionDateTime="",
            BurnedInAnnotation="YES",
            DocumentTitle=document.words.title,
            MIMETypeOfEncapsulatedDocument="application/pdf",
            EncapsulatedDocument=pdf,
            EncapsulatedDocumentLength=len(pdf),
        )
    )
    if document.images:
        report.SourceInstanceSequence = list(map(_reference, document.images))
    return _encoded(report)


def secondary_capture(document: Document, picture: Image) -> bytes:
    """The readers know it by its Manufacturer's Model Name, and never take it for a film."""
    capture = _composite(document, SecondaryCaptureImageStorage, "OT")
    capture.update(
        _dataset(
            ConversionType="WSD",
            ImageType=["DERIVED", "SECONDARY"],
            BodyPartExamined="CHEST",
            PatientOrientation="",
            BurnedInAnnotation="YES",  # the film's own may name the patient
            DerivationDescription=document.words.notice,
            Rows=picture.height,
            Columns=picture.width,
            SamplesPerPixel=3,
            PhotometricInterpretation="RGB",
            PlanarConfiguration=0,
            BitsAllocated=8,
            BitsStored=8,
            HighBit=7,
            PixelRepresentation=0,
        )
    )
    capture.add_new("PixelData", "OB", picture.tobytes())
    if document.images:
        capture.SourceImageSequence = list(map(_reference, document.images))
    return _encoded(capture)


def _requests(document: Document) -> list[Dataset]:
    """PS3.3 Table C.17-2. Empty where the images tell of no order."""
    order, accession = document.identity.order, document.identity["AccessionNumber"]
    if not (accession or order.placer or order.filler or order.procedure_id):
        return []
    request = _dataset(
        StudyInstanceUID=document.study_uid,
        ReferencedStudySequence=[],
        AccessionNumber=accession,
        PlacerOrderNumberImagingServiceRequest=order.placer,
        FillerOrderNumberImagingServiceRequest=order.filler,
        RequestedProcedureID=order.procedure_id,
        RequestedProcedureDescription=order.description,
        RequestedProcedureCodeSequence=_code(order.procedure) if order.procedure else [],
        **_issuers(
            IssuerOfAccessionNumberSequence=order.accession_issuer,
            OrderPlacerIdentifierSequence=order.placer_issuer,
            OrderFillerIdentifierSequence=order.filler_issuer,
        ),
    )
    return [request]


def _issuers(**issuers: Issuer) -> dict[str, list[Dataset]]:
    """The sequences of those that are known."""
    keywords = "LocalNamespaceEntityID", "UniversalEntityID", "UniversalEntityIDType"
    return {
        sequence: [_dataset(**{keyword: part for keyword, part in zip(keywords, issuer, strict=True) if part})]
        for sequence, issuer in issuers.items()
        if any(issuer)
    }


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
        **_issuers(
            IssuerOfAccessionNumberSequence=identity.order.accession_issuer,
            IssuerOfPatientIDQualifiersSequence=identity.order.patient_issuer._replace(name=""),
        ),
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
    return [_dataset(CodeValue=code.value, CodingSchemeDesignator=code.scheme, CodeMeaning=code.meaning)]


def _item(relationship: str, kind: str, name: Code, **value: object) -> Dataset:
    return _dataset(RelationshipType=relationship, ValueType=kind, ConceptNameCodeSequence=_code(name), **value)


def _text(relationship: str, name: Code, text: str) -> Dataset:
    return _item(relationship, "TEXT", name, TextValue=text)


def _coded(relationship: str, name: Code, value: Code) -> Dataset:
    return _item(relationship, "CODE", name, ConceptCodeSequence=_code(value))


def _reference(instance: Instance) -> Dataset:
    return _dataset(ReferencedSOPClassUID=instance.sop_class, ReferencedSOPInstanceUID=instance.uid)


def _hierarchy(study: str, instances: Iterable[Instance]) -> list[Dataset]:
    """PS3.3 Table C.17-3."""
    members = defaultdict(list)
    for instance in instances:
        members[instance.series].append(_reference(instance))
    series = [_dataset(SeriesInstanceUID=uid, ReferencedSOPSequence=found) for uid, found in members.items()]
    return [_dataset(StudyInstanceUID=study, ReferencedSeriesSequence=series)]
