"""Build the `Scan` that the library would have read from the files behind the user's nodes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from vertebra_fracture import inputs
from vertebra_fracture.core import Exam, InputError, VertebraMask, Volume, import_on_use


@dataclass(frozen=True, eq=False)
class DicomOrigin:
    """The DICOM files that the input nodes were loaded from. Empty for other nodes."""

    series: Sequence[Path] = ()  # the CT's slices
    header: Path | None = None  # one file of the CT or of the segmentation, for use without `series`
    ct_to_world: np.ndarray = field(default_factory=lambda: np.eye(4))  # the CT's linear parent transform


def create_scan(
    masks: Sequence[VertebraMask], ct: Volume | None, origin: DicomOrigin, segmenter: str | None
) -> "inputs.Scan":
    """Combine the nodes' voxels with the exam, warnings and missing slices in their DICOM headers.

    Args:
        masks: The vertebrae, in world coordinates.
        ct: The CT, in world coordinates.
        origin: The DICOM files of the nodes.
        segmenter: The segmenter's name if `masks` were computed from `ct`, or else None.
    """
    metadata = _read_metadata(origin)
    if missing := metadata.missing:
        missing = replace(missing, ras_to_ijk=missing.ras_to_ijk @ np.linalg.inv(origin.ct_to_world))
    if ct is None or segmenter:
        return inputs.Scan(
            tuple(masks), ct, metadata.warnings, exam=metadata.exam, missing=missing, segmenter=segmenter
        )
    return inputs.Scan(tuple(masks)).with_ct(ct, replace(metadata, missing=missing))


def _read_metadata(origin: DicomOrigin) -> "inputs.ImageMetadata":
    if origin.series:
        with suppress(InputError):  # Slicer also loads series that the library rejects
            return replace(inputs.read_series_metadata(origin.series), files=(), series=())
    header = origin.header and import_on_use("pydicom").dcmread(origin.header, stop_before_pixels=True, force=True)
    return inputs.ImageMetadata(exam=inputs.parse_exam(header) if header else Exam())
