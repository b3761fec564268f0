"""What a PACS holds beside a study's films."""

from pydicom import Dataset, FileMetaDataset, uid

from films import dataset


def film(study, view=0, samples=None, **tags):
    identity = {"StudyInstanceUID": f"1.2.{study}", "SeriesInstanceUID": f"1.3.{study}", "PatientID": f"p{study}"}
    return dataset(samples, seed=10 * study + view, **identity | {"AccessionNumber": f"A{study}"} | tags)


def item(**attributes):
    made = Dataset()
    made.update(attributes)
    return made


def beside(image, sop_class, modality, number, **attributes):
    """An object with no pixels, in the image's study."""
    shared = {keyword: image.get(keyword) for keyword in ("StudyInstanceUID", "PatientID", "PatientName")}
    own = {
        "SOPInstanceUID": f"{image.SOPInstanceUID}.{number}",
        "SeriesInstanceUID": f"{image.SeriesInstanceUID}.{number}",
    }
    made = item(SOPClassUID=sop_class, Modality=modality, **shared | own | attributes)
    made.file_meta = FileMetaDataset()
    made.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return made


def key_object_note(image, title="113000"):
    """Of interest, unless the title says that the image is rejected."""
    reference = item(ReferencedSOPClassUID=image.SOPClassUID, ReferencedSOPInstanceUID=image.SOPInstanceUID)
    return beside(
        image,
        uid.KeyObjectSelectionDocumentStorage,
        "KO",
        title,
        ConceptNameCodeSequence=[item(CodeValue=title, CodingSchemeDesignator="DCM", CodeMeaning="Note")],
        ContentSequence=[item(RelationshipType="CONTAINS", ValueType="IMAGE", ReferencedSOPSequence=[reference])],
    )


def other_objects(image):
    """A presentation state, a key-object note, an SR and a picture of a dose report."""
    shared = {keyword: image.get(keyword) for keyword in ("StudyInstanceUID", "PatientID")}
    own = {"SOPInstanceUID": f"{image.SOPInstanceUID}.3", "SeriesInstanceUID": f"{image.SeriesInstanceUID}.3"}
    return [
        beside(image, uid.GrayscaleSoftcopyPresentationStateStorage, "PR", 1),
        key_object_note(image),
        beside(image, uid.BasicTextSRStorage, "DOC", 2),
        dataset(SOPClassUID=uid.SecondaryCaptureImageStorage, SeriesDescription="Dose Report", **shared | own),
    ]
