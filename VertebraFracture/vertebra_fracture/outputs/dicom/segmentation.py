"""The masks as a binary DICOM SEG on the CT's slices."""

import itertools
from collections.abc import Sequence

import highdicom
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.valuerep import DA, TM
from scipy import ndimage

from ...core import SNOMED_CT, VERSION, Finding, InputError, Study, Volume
from ...inputs import DicomSeries, File, find_ct_series
from ..colors import Rgb, get_finding_color, to_hex
from .identity import SOFTWARE, derive_uid

UTF_8 = "ISO_IR 192"
_REQUIRED_KEYWORDS = (
    "PatientID", "PatientName", "PatientBirthDate", "PatientSex", "StudyID", "StudyDate", "StudyTime",
    "AccessionNumber", "ReferringPhysicianName", "SliceThickness",
)  # fmt: skip
_VALUE_PARSERS = {"PatientBirthDate": DA, "StudyDate": DA, "StudyTime": TM, "PatientSex": highdicom.PatientSexValues}


def read_source_series(files: Sequence[File]) -> DicomSeries:
    """Read the headers of the largest CT series in `files`."""
    return max(find_ct_series(files), key=lambda candidate: len(candidate.slices))


def prepare_headers(series: DicomSeries, span: slice = slice(None)) -> list[Dataset]:
    """Return one header per file of the slices in `span`, as the source images of a highdicom object.

    highdicom copies the patient and the study from the first header, so its required attributes are filled in.
    """
    first, *others = {id(ct_slice.header): ct_slice.header for ct_slice in series.slices[span]}.values()
    for keyword in _REQUIRED_KEYWORDS:
        if keyword not in first:
            setattr(first, keyword, None)
    for keyword, parse in _VALUE_PARSERS.items():
        try:
            parse(first.get(keyword))
        except ValueError:  # such as 00000000
            setattr(first, keyword, None)
    first.SliceThickness = first.SliceThickness or round(float(np.median(np.diff(series.stack.heights_mm))), 4)
    if first.get("SpecificCharacterSet") != UTF_8:  # a second call would decode a name's original bytes as UTF-8
        first.decode()  # nested text too
        first.SpecificCharacterSet = UTF_8
    return [first, *others]


def sort_segments(study: Study) -> list[Finding]:
    """Return the assessed levels first, since viewers pair the n-th segment with the report's n-th group."""
    return sorted(
        (finding for finding in study.vertebrae if not finding.is_added), key=lambda finding: finding.reason is not None
    )


def create_segmentation(study: Study, series: DicomSeries) -> highdicom.seg.Segmentation:
    """Return a SEG with one segment per vertebra, in the order of `sort_segments`."""
    first, *_ = headers = prepare_headers(series)
    frames = int(first.get("NumberOfFrames") or 1)
    planes = np.zeros((frames if frames > 1 else len(series.slices), first.Rows, first.Columns), np.uint8)
    slice_volumes = [  # each by its own position, since they may be unevenly spaced
        Volume(planes[ct_slice.frame if frames > 1 else index].T[:, :, None], ct_slice.ijk_to_ras)
        for index, ct_slice in enumerate(series.slices)
    ]
    for number, finding in enumerate(sort_segments(study), 1):
        if finding.measured_mask:
            _rasterize_mask(slice_volumes, finding.measured_mask.volume, number)
    filled = np.flatnonzero(planes.any(axis=(1, 2)))
    if not len(filled):
        raise InputError("the vertebrae lie outside it")
    span = slice(None) if frames > 1 else slice(filled[0], filled[-1] + 1)
    segments = [(finding, get_finding_color(finding, study)) for finding in sort_segments(study)]
    uid = derive_uid(
        VERSION,
        [str(first.get(keyword)) for keyword in _REQUIRED_KEYWORDS],
        [str(header.SOPInstanceUID) for header in headers],
        [(finding.name, to_hex(color)) for finding, color in segments],
        planes[span].tobytes(),
    )
    return highdicom.seg.Segmentation(
        prepare_headers(series, span),
        planes[span],
        highdicom.seg.SegmentationTypeValues.BINARY,
        [_describe_segment(finding, number, color, uid) for number, (finding, color) in enumerate(segments, 1)],
        series_instance_uid=derive_uid(uid, "series"),
        series_number=9001,
        sop_instance_uid=uid,
        instance_number=1,
        manufacturer=SOFTWARE,
        manufacturer_model_name=SOFTWARE,
        software_versions=VERSION,
        device_serial_number="none",
        series_description="Vertebrae (research only)",
    )


def get_level_code(finding: Finding) -> Code:
    """Return the level's SNOMED CT code, or the generic "vertebra" for T13 and L6."""
    level = finding.name
    return Code(SNOMED_CT[level], "SCT", _format_label(level)) if level in SNOMED_CT else codes.SCT.Vertebra


def _format_label(level: str) -> str:
    return "Sacrum" if level == "sacrum" else f"{level} vertebra"


def _rasterize_mask(planes: Sequence[Volume], mask: Volume, number: int) -> None:
    corners_ras = mask.to_ras(np.array(list(itertools.product(*((-1, side) for side in mask.voxels.shape)))))
    to_ijk = np.array([plane.ras_to_ijk[:3] for plane in planes])
    corners_ijk = to_ijk[..., :3] @ corners_ras.T + to_ijk[..., 3:]  # (planes, 3, corners)
    bounds = np.clip([np.floor(corners_ijk.min(2)), corners_ijk.max(2) + 1], 0, planes[0].voxels.shape).astype(int)
    starts, stops = bounds
    for index in np.flatnonzero((stops > starts).all(1)).tolist():
        box = planes[index].crop(tuple(map(slice, starts[index], stops[index])))
        to_mask = mask.ras_to_ijk @ box.ijk_to_ras
        inside = ndimage.affine_transform(mask.voxels, to_mask, 0, box.voxels.shape, order=0, mode="grid-constant")
        box.voxels[inside] = number


def _describe_segment(finding: Finding, number: int, color: Rgb, seg_uid: str) -> highdicom.seg.SegmentDescription:
    label = _format_label(finding.name)
    return highdicom.seg.SegmentDescription(
        number,
        label,
        codes.SCT.AnatomicalStructure,
        get_level_code(finding),
        # Who drew the masks is unknown, and this is the one value that claims neither a person nor a program alone.
        highdicom.seg.SegmentAlgorithmTypeValues.SEMIAUTOMATIC,
        highdicom.AlgorithmIdentificationSequence(
            f"Masks as analysed by {SOFTWARE}", codes.DCM.ArtificialIntelligence, VERSION
        ),
        tracking_uid=derive_uid(seg_uid, number),
        tracking_id=label,
        display_color=highdicom.color.CIELabColor.from_rgb(*(round(255 * c) for c in color)),
    )
