"""Read a DICOM SEG: binary, label map, or fractional with only empty and full voxels."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pydicom

from ...core import InputError
from ..image import Image
from ..limits import check_label_count, check_size
from .frames import decode_frame
from .headers import count_frames, get_frame_attribute, wrap_dicom_errors
from .stack import build_mask_layer, stack_slices


def read_seg_layers(seg: pydicom.Dataset) -> list[Image]:
    """Return one layer per segment, because segments may overlap. A label map SEG has a single layer.

    The grid comes from the frame positions: writers omit empty frames and often misstate the slice spacing.
    """
    if not hasattr(pydicom, "pixels"):
        raise InputError("reading DICOM SEG needs pydicom 3, which Slicer has from 5.12 on")
    frames = range(count_frames(seg))
    check_size((seg.Columns, seg.Rows, 1), layers=len(frames))
    check_label_count(len(seg.SegmentSequence))
    stack = stack_slices(
        np.array([get_frame_attribute(seg, "ImagePositionPatient", frame) for frame in frames], float),
        np.array(get_frame_attribute(seg, "ImageOrientationPatient"), float),
        np.array(get_frame_attribute(seg, "PixelSpacing"), float)[::-1],
        float(get_frame_attribute(seg, "SliceThickness") or 1),
    )
    if stack.shifts.any():
        raise InputError("the frames of this SEG are shifted against each other within their planes")
    layers: dict[int | None, dict[int, Callable[[], np.ndarray]]] = {}  # plane loaders, by segment number and rank
    is_label_map = seg.SegmentationType == "LABELMAP"
    for frame, rank in zip(frames, stack.ranks.tolist(), strict=True):
        number = None if is_label_map else int(get_frame_attribute(seg, "ReferencedSegmentNumber", frame))
        layers.setdefault(number, {})[rank] = partial(_decode_labels, seg, frame, number)
    names = {int(segment.SegmentNumber): _get_segment_names(segment) for segment in seg.SegmentSequence}
    return [build_mask_layer(stack, (seg.Columns, seg.Rows), loaders, names) for loaders in layers.values()]


def _get_segment_names(segment: pydicom.Dataset) -> tuple[str, ...]:
    """Return the segment's label, SNOMED CT code and code meaning."""
    code = segment.SegmentedPropertyTypeCodeSequence[0]
    meaning = str(code.CodeMeaning)
    snomed_code = code.get("CodeValue", "") if code.CodingSchemeDesignator == "SCT" else ""
    return str(segment.get("SegmentLabel") or meaning), snomed_code, meaning


def _decode_labels(seg: pydicom.Dataset, frame: int, number: int | None) -> np.ndarray:
    """Decode a frame (rows, columns) whose foreground is `number`, or which keeps its values if `number` is None."""
    with wrap_dicom_errors():
        plane = decode_frame(seg, frame)
        if seg.SegmentationType == "FRACTIONAL" and not np.isin(plane, (0, seg.MaximumFractionalValue)).all():
            raise InputError("this fractional SEG is a probability map, not a label map")
    return plane if number is None else (plane != 0) * np.uint16(number)
