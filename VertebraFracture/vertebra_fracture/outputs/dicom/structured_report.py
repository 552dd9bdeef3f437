"""The findings as a TID 1500 measurement report.

Viewers take a table's columns from the first group and fill them by position, and cannot read a number that is
empty. So only assessed levels get a group, each with the same items in the same order. The rest follows them.
"""

import datetime
import re
from collections.abc import Sequence
from typing import cast

from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from ...core import (
    MEASUREMENTS,
    READER_MEASUREMENTS,
    STUDY_MEASUREMENTS,
    VERSION,
    Finding,
    Measurement,
    Review,
    Signature,
    Study,
)
from .. import wording
from ..results import study_to_json
from .identity import SOFTWARE, derive_uid
from .segmentation import get_level_code, sort_segments

_PRIVATE_SCHEME = "99VERTFX"
_PERSON_NAME_DELIMITERS, _MAX_PERSON_NAME_LENGTH = re.compile(r"[\\=\x00-\x1f]"), 64
_CONTAINS = sr.RelationshipTypeValues.CONTAINS


def create_structured_report(study: Study, seg: Dataset, slices: Sequence[Dataset]) -> Dataset:
    """Return an SR that refers to the segments of `seg`. It is verified and final if `study` is signed."""
    uid = derive_uid(str(seg.SOPInstanceUID), study_to_json(study))
    device_uid = derive_uid(SOFTWARE, VERSION, study.model.sha256)
    device = sr.DeviceObserverIdentifyingAttributes(device_uid, name=SOFTWARE, model_name=study.model.name)
    algorithm = sr.AlgorithmIdentification(SOFTWARE, VERSION, [f"model SHA-256 {study.model.sha256}"])
    grouped = study.assessed or sort_segments(study)
    shared = [
        measurement
        for measurement in MEASUREMENTS
        if all(measurement.get_value(finding) is not None for finding in grouped)
    ]
    report = sr.MeasurementReport(
        sr.ObservationContext(observer_device_context=sr.ObserverContext(codes.DCM.Device, device)),
        codes.LN.CTUnspecifiedBodyRegion,
        [
            _create_group(finding, shared, seg, segment, slices[0], algorithm)
            for finding, segment in zip(grouped, seg.SegmentSequence, strict=False)
        ],
    )
    ungrouped = [
        _create_measurement(measurement, finding, [sr.FindingSite(get_level_code(finding))])
        for finding in study.assessed
        for measurement in MEASUREMENTS
        if measurement not in shared and measurement.get_value(finding) is not None
    ]
    ungrouped += [
        _create_study_measurement(measurement, study)
        for measurement in STUDY_MEASUREMENTS
        if measurement.get_value(study) is not None
    ]
    if ungrouped:
        numbers = [item for measurement in ungrouped for item in measurement]
        report[0].ContentSequence.append(
            _create_container(_create_private_code("FURTHER", "Further measurements"), numbers)
        )
    report[0].ContentSequence.extend(
        _create_reader_container(finding)
        for finding in study.vertebrae
        if finding.is_annotated or (finding.reason and finding.is_decided)
    )
    texts = {
        codes.DCM.Summary: wording.format_findings(study),
        codes.DCM.Recommendation: wording.get_recommendation(study),
    }
    items = [sr.TextContentItem(name, text, _CONTAINS) for name, text in texts.items() if text]
    report[0].ContentSequence.append(_create_container(Code("C0034375", "UMLS", "Qualitative Evaluations"), items))
    document = sr.ComprehensiveSR(
        [*slices, seg],
        report[0],
        series_instance_uid=derive_uid(uid, "series"),
        series_number=9002,
        sop_instance_uid=uid,
        instance_number=1,
        manufacturer=SOFTWARE,
        is_complete=True,
        series_description="Vertebral fracture findings (research only)",
    )
    if study.signature:
        _add_verification(document, study.signature, slices[0].get("InstitutionName") or "Not stated")
    return document


def _add_verification(document: Dataset, signature: Signature, organization: str) -> None:
    observer = Dataset()
    observer.VerifyingObserverName = _PERSON_NAME_DELIMITERS.sub(" ", signature.reader)[:_MAX_PERSON_NAME_LENGTH]
    observer.VerifyingOrganization = organization
    observer.VerificationDateTime = datetime.datetime.fromisoformat(signature.time).strftime("%Y%m%d%H%M%S%z")
    observer.VerifyingObserverIdentificationCodeSequence = []
    document.VerifyingObserverSequence = [observer]
    document.VerificationFlag, document.PreliminaryFlag = "VERIFIED", "FINAL"


def _create_reader_container(finding: Finding) -> sr.ContainerContentItem:
    """Return the reader's grade, acuity, measurements and note. They fit no group, as few levels have them."""
    review = finding.review or Review()
    values = [(codes.SCT.FindingSite, get_level_code(finding)), _get_reader_grade(finding)]
    if review.acuity:
        acuity = _create_private_code(review.acuity.split()[-1].upper(), review.acuity)
        values.append((_create_private_code("ACUITY", "Acuity, reader"), acuity))
    items: list[sr.ContentItem] = [sr.CodeContentItem(name, value, _CONTAINS) for name, value in values]
    for measurement in READER_MEASUREMENTS:
        if measurement.get_value(finding) is not None:
            items += cast(Sequence[sr.ContentItem], _create_measurement(measurement, finding))
    if review.note:
        items.append(sr.TextContentItem(codes.DCM.Comment, review.note, _CONTAINS))
    return _create_container(_create_private_code("READER", "Reader's findings"), items)


def _get_reader_grade(finding: Finding) -> tuple[Code, Code]:
    """Return the concept name and the value of the reader's grade."""
    if finding.is_deformity:
        value = _create_private_code("DEFORMITY", wording.DEFORMITY)
    elif finding.review and finding.review.ungradable:
        value = _create_private_code("UNGRADABLE", "cannot be graded")
    else:
        value = _get_grade_code(finding.reader_grade) or _create_private_code("NONE", "none")
    return _create_private_code("READERGRADE", "Genant grade, reader"), value


def _create_group(
    finding: Finding,
    measurements: Sequence[Measurement],
    seg: Dataset,
    segment: Dataset,
    source: Dataset,
    algorithm: sr.AlgorithmIdentification,
) -> sr.VolumetricROIMeasurementsAndQualitativeEvaluations:
    group = sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(segment.TrackingUID, segment.TrackingID),
        referenced_segment=sr.ReferencedSegment(
            seg.SOPClassUID,
            seg.SOPInstanceUID,
            segment.SegmentNumber,
            source_series=sr.SourceSeriesForSegmentation(source.SeriesInstanceUID),
        ),
        algorithm_id=algorithm,
        finding_sites=[sr.FindingSite(get_level_code(finding))],
        measurements=[_create_measurement(measurement, finding) for measurement in measurements],
        qualitative_evaluations=[sr.QualitativeEvaluation(name, value) for name, value in _list_evaluations(finding)],
    )
    group[0].ContentSequence.append(sr.TextContentItem(codes.DCM.Comment, wording.describe_finding(finding), _CONTAINS))
    return group


def _create_measurement(
    measurement: Measurement, owner: object, sites: Sequence[sr.FindingSite] | None = None
) -> sr.Measurement:
    unit = measurement.unit
    value = round((measurement.get_value(owner) or 0.0) * unit.factor, 2)
    name = _create_private_code(measurement.dicom_code, measurement.meaning)
    return sr.Measurement(name, float(value), Code(unit.ucum, "UCUM", unit.ucum), finding_sites=sites)


def _create_study_measurement(measurement: Measurement, study: Study) -> sr.Measurement:
    number = _create_measurement(measurement, study)
    extent = sr.TextContentItem(
        codes.DCM.Comment, measurement.get_extent(study), sr.RelationshipTypeValues.HAS_CONCEPT_MOD
    )
    number[0].ContentSequence = sr.ContentSequence([extent])
    return number


def _list_evaluations(finding: Finding) -> list[tuple[Code, Code]]:
    none, unknown = _create_private_code("NONE", "none"), _create_private_code("NOTASSESSED", "not assessed")
    answers = {True: codes.SCT.Yes, False: codes.SCT.No, None: unknown}
    shape, change = finding.effective_shape, finding.change and finding.change.status
    return [
        (_create_private_code("MODELGRADE", "Genant grade, model"), _get_grade_code(finding.grade) or unknown),
        _get_reader_grade(finding),
        (_create_private_code("SHAPE", "Shape"), _create_private_code(shape.upper(), shape) if shape else none),
        (_create_private_code("BORDERLINE", "Borderline"), answers[finding.borderline]),
        (_create_private_code("FOREIGN", "Metal or cement"), answers[finding.foreign_material]),
        *(
            [(_create_private_code("SINCEPRIOR", "Since the prior scan"), _create_private_code(change.upper(), change))]
            if change
            else []
        ),
    ]


def _create_container(name: Code, items: Sequence[sr.ContentItem]) -> sr.ContainerContentItem:
    container = sr.ContainerContentItem(name, relationship_type=_CONTAINS)
    container.ContentSequence = sr.ContentSequence(items)
    return container


def _get_grade_code(grade: int | None) -> Code | None:
    return None if grade is None else _create_private_code(f"G{grade}", wording.format_grade(grade))


def _create_private_code(value: str, meaning: str) -> Code:
    return Code(value, _PRIVATE_SCHEME, meaning)
