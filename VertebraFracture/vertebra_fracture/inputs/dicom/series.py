"""Group DICOM files into CT series by their headers. A file contains one slice, or many as frames."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydicom import Dataset

from ...core import InputError
from ..files import File
from ..image import LPS_TO_RAS
from ..metadata import DicomIdentity
from .headers import count_frames, get_frame_attribute, read_dataset, wrap_dicom_errors
from .identity import parse_identity
from .stack import SLICE_POSITION_TOLERANCE_MM, SliceStack, compute_heights_mm, stack_slices

_SLICE_KEYWORDS = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "FrameType", "AcquisitionNumber")


@dataclass(frozen=True, eq=False)
class DicomSlice:
    """One plane of a CT."""

    file: File
    header: Dataset  # the file's dataset, without pixel data
    frame: int
    position_lps: np.ndarray  # (3,)
    orientation: np.ndarray  # (6,) direction cosines
    pixel_mm: np.ndarray  # (2,) column spacing, then row spacing
    acquisition: str  # a sortable key
    number: int  # InstanceNumber, or the frame index

    @property
    def ijk_to_ras(self) -> np.ndarray:
        """The affine (4, 4) of this plane alone, with a step of 1 mm along its normal."""
        i_axis, j_axis = self.orientation.reshape(2, 3)
        axes = [i_axis * self.pixel_mm[0], j_axis * self.pixel_mm[1], np.cross(i_axis, j_axis), self.position_lps]
        return LPS_TO_RAS @ np.vstack([np.column_stack(axes), [0, 0, 0, 1]])


@dataclass(frozen=True, eq=False)
class DicomSeries:
    """Parallel slices of equal size at distinct positions, sorted along their normal."""

    slices: tuple[DicomSlice, ...]
    identity: DicomIdentity
    duplicate_count: int = 0  # slices that were dropped because others cover their position

    @property
    def header(self) -> Dataset:
        return self.slices[0].header

    @property
    def files(self) -> tuple[File, ...]:
        return tuple({id(ct_slice.file): ct_slice.file for ct_slice in self.slices}.values())

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.header.Columns, self.header.Rows, len(self.stack.plane_ranks)

    @cached_property
    def stack(self) -> SliceStack:
        positions_lps = np.array([ct_slice.position_lps for ct_slice in self.slices])
        return stack_slices(positions_lps, self.slices[0].orientation, self.slices[0].pixel_mm)


def find_ct_series(files: Iterable[File]) -> list[DicomSeries]:
    """Return the CT series in `files`, ignoring localizers, single images in another plane and damaged headers.

    Raises:
        InputError: There is no series of at least two slices.
    """
    groups_by_series: dict[tuple, list[list[DicomSlice]]] = {}
    modalities, last_error = set[str](), ""
    for file in files:
        try:
            with wrap_dicom_errors():
                header = read_dataset(file, pixels=False)
                modalities.add(header.get("Modality") or "of no stated modality")
                for ct_slice in _iter_slices(file, header):
                    groups = groups_by_series.setdefault(
                        (header.get("SeriesInstanceUID"), header.Rows, header.Columns), []
                    )
                    if group := next((group for group in groups if _are_parallel(ct_slice, group[0])), None):
                        group.append(ct_slice)
                    else:
                        groups.append([ct_slice])
        except InputError as error:
            last_error = f"; {error}"
    with wrap_dicom_errors():
        candidates = [_select_volume(group) for groups in groups_by_series.values() for group in groups]
    if volumes := [series for series in candidates if len(series.slices) > 1]:
        return volumes
    if modalities and "CT" not in modalities:
        raise InputError(f"the DICOM is {' and '.join(sorted(modalities))}, not CT")
    raise InputError(f"no DICOM series found, only single pictures or localizers{last_error}")


def _iter_slices(file: File, header: Dataset) -> Iterator[DicomSlice]:
    """Yield the frames of a CT file that have a position and are not localizers."""
    frame_count = count_frames(header) if header.get("Modality") == "CT" else 0
    for frame in range(frame_count):
        position, orientation, spacing, frame_type, acquisition = (
            get_frame_attribute(header, keyword, frame) for keyword in _SLICE_KEYWORDS
        )
        if position and orientation and spacing and "LOCALIZER" not in (frame_type or header.get("ImageType") or ""):
            number = frame
            with suppress(TypeError, ValueError):
                number = frame if frame_count > 1 else int(header.get("InstanceNumber"))
            yield DicomSlice(
                file,
                header,
                frame,
                np.array(position, float).reshape(3),
                np.array(orientation, float).reshape(6),
                np.array(spacing, float).reshape(2)[::-1],
                f"{acquisition or 0:>12} {header.get('SOPInstanceUID') if frame_count > 1 else ''}",
                number,
            )


def _are_parallel(first: DicomSlice, second: DicomSlice) -> bool:
    """Return whether two slices have the same orientation and pixel spacing."""
    return max(abs(first.orientation - second.orientation).max(), abs(first.pixel_mm - second.pixel_mm).max()) < 1e-3


def _select_volume(slices: list[DicomSlice]) -> DicomSeries:
    """Keep one slice per position: that of the largest acquisition, and within it the lowest instance number."""
    tolerance_mm = SLICE_POSITION_TOLERANCE_MM
    heights_mm = compute_heights_mm(np.array([ct_slice.position_lps for ct_slice in slices]), slices[0].orientation)
    acquisitions = np.array([ct_slice.acquisition for ct_slice in slices])
    is_selected, is_covered = np.zeros((2, len(slices)), bool)
    for acquisition, _ in Counter(sorted(acquisitions)).most_common():
        if (is_new := (acquisitions == acquisition) & ~is_covered).any():
            is_selected |= is_new
            lowest_mm, highest_mm = heights_mm[is_new].min() - tolerance_mm, heights_mm[is_new].max() + tolerance_mm
            is_covered |= (heights_mm > lowest_mm) & (heights_mm < highest_mm)
    order = np.flatnonzero(is_selected)[np.argsort(heights_mm[is_selected], kind="stable")]
    clusters = np.split(order, np.flatnonzero(np.diff(heights_mm[order]) > tolerance_mm) + 1)
    selected = tuple(slices[min(cluster, key=lambda index: slices[index].number)] for cluster in clusters)
    # Copies of one file are not counted as duplicates.
    instances = {(item.header.get("SOPInstanceUID") or id(item), item.frame, *item.position_lps) for item in slices}
    return DicomSeries(selected, parse_identity(selected[0].header), len(instances) - len(selected))
