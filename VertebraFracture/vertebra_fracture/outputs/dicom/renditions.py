"""What a viewer without SR support can show: key images as secondary captures, and the report as a PDF."""

import numpy as np
from highdicom import SOPClass
from pydicom import Dataset
from pydicom.uid import EncapsulatedPDFStorage, ExplicitVRLittleEndian, SecondaryCaptureImageStorage

from ...core import VERSION, Study, Volume
from ..figures.key_images import render_key_images
from ..pdf import render_pdf
from .identity import SOFTWARE, derive_uid
from .segmentation import UTF_8

_KEY_IMAGES = (SecondaryCaptureImageStorage, "OT", 9003, "Vertebral fracture key images (research only)")
_DOCUMENT = (EncapsulatedPDFStorage, "DOC", 9004, "Vertebral fracture report (research only)")


def create_renditions(study: Study, ct: Volume | None, report: Dataset) -> tuple[list[Dataset], Dataset]:
    """Return the secondary captures and the encapsulated PDF that go with the structured `report`."""
    images = render_key_images(study, ct)
    captures = []
    for number, image in enumerate(images, 1):
        capture = _create_instance(report, number, *_KEY_IMAGES)
        capture.set_pixel_data(np.asarray(image), "RGB", 8, generate_instance_uid=False)
        capture.ImageType, capture.ConversionType = ["DERIVED", "SECONDARY"], "WSD"
        capture.BodyPartExamined, capture.PatientOrientation = "SPINE", None
        captures.append(capture)

    document, pdf = _create_instance(report, 1, *_DOCUMENT), render_pdf(study, images)
    document.EncapsulatedDocument, document.EncapsulatedDocumentLength = pdf + b"\0" * (len(pdf) % 2), len(pdf)
    document.MIMETypeOfEncapsulatedDocument, document.DocumentTitle = "application/pdf", document.SeriesDescription
    document.ConversionType, document.BurnedInAnnotation = "WSD", "YES"
    document.VerificationFlag = report.VerificationFlag
    document.AcquisitionDateTime, document.ConceptNameCodeSequence = None, []
    return captures, document


def _create_instance(
    report: Dataset, instance_number: int, sop_class_uid: str, modality: str, series_number: int, description: str
) -> Dataset:
    """Return an instance without content, in the patient and study of `report`."""
    series_uid = derive_uid(str(report.SOPInstanceUID), series_number)
    instance = SOPClass(
        report.StudyInstanceUID,
        series_uid,
        series_number,
        derive_uid(series_uid, instance_number),
        sop_class_uid,
        instance_number,
        modality,
        manufacturer=SOFTWARE,
        transfer_syntax_uid=ExplicitVRLittleEndian,
        series_description=description,
        software_versions=VERSION,
    )
    instance.copy_patient_and_study_information(report)
    instance.ContentDate, instance.ContentTime = report.ContentDate, report.ContentTime
    instance.SpecificCharacterSet = UTF_8
    return instance
