"""The metadata of an input image. These types do not need pydicom."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..core import Exam, Volume
from .files import File


@dataclass(frozen=True, repr=False)
class DicomIdentity:
    """The patient and scan of a DICOM file. Absent values are empty. It contains a name: compare it, never show it."""

    person: tuple[str, str, str]  # ID, name and birth date
    study: str  # StudyInstanceUID
    series: frozenset[str]  # the SeriesInstanceUID of a slice, or those that a mask references
    frames_of_reference: frozenset[str]

    def is_other_patient(self, other: "DicomIdentity") -> bool:
        """Return whether an ID, a name or a birth date that both identities have differs."""
        return any(
            first and second and first != second for first, second in zip(self.person, other.person, strict=True)
        )

    def is_other_scan(self, other: "DicomIdentity") -> bool:
        """Return whether the frames of reference differ and no series is shared, so coordinates are not comparable."""
        first, second = self.frames_of_reference, other.frames_of_reference
        return bool(first and second and not first & second and not self.series & other.series)


@dataclass(frozen=True)
class DicomItem:
    """A DICOM mask, or the CT of one study, found in a directory."""

    path: Path
    is_ct: bool
    identity: DicomIdentity
    exam: Exam


@dataclass(frozen=True, eq=False)
class MissingSlices:
    """The planes of a CT's regular grid that lie in a gap between its slices."""

    planes: np.ndarray  # (N,) indices along k
    ras_to_ijk: np.ndarray  # (4, 4)

    def intersects(self, points_ras: np.ndarray) -> bool:
        """Return whether a missing plane passes through the object that `points_ras` (..., 3) outline."""
        k = points_ras @ self.ras_to_ijk[2, :3] + self.ras_to_ijk[2, 3]
        return bool(((self.planes > k.min() - 0.5) & (self.planes < k.max() + 0.5)).any())

    def fill_with_nan(self, ct: Volume) -> Volume:
        """Return a float32 copy of `ct`, which may be on any grid, with NaN in the missing planes."""
        voxels, to_plane = ct.voxels.astype(np.float32), self.ras_to_ijk[2] @ ct.ijk_to_ras
        i, j = np.ogrid[: voxels.shape[0], : voxels.shape[1]]
        first_slice_planes = to_plane[0] * i + to_plane[1] * j + to_plane[3]
        for k in range(voxels.shape[2]):
            planes = np.rint(first_slice_planes + to_plane[2] * k).astype(int)
            voxels[:, :, k][np.isin(planes, self.planes)] = np.nan
        return Volume(voxels, ct.ijk_to_ras)


@dataclass(frozen=True, eq=False)
class ImageMetadata:
    """The source files of an image and, for DICOM only, the information in their headers."""

    files: tuple[Path, ...] = ()  # every file that was read
    identity: DicomIdentity | None = None
    exam: Exam = field(default_factory=Exam)
    series: tuple[File, ...] = ()  # the files of the CT series, in slice order
    missing: MissingSlices | None = None
    warnings: tuple[str, ...] = ()  # if `missing` is set, the last warning describes the gaps
    shape: tuple[int, ...] | None = None  # of a label map
