"""Limits on the input. Grids are validated from the header, before any voxel is read."""

import math
from collections.abc import Sequence

import numpy as np

from ..core import InputError

MAX_VOXELS = 5_000_000_000  # a whole body at 0.5 mm is about 1024 x 1024 x 4000
MAX_SIDE = 16_384
MAX_FRAMES = 100_000  # in one DICOM file; a SEG has a frame per segment and slice
MAX_HEADER_BYTES = 16 << 20  # of NIfTI, NRRD and MetaImage
MAX_DIRECTORY_DEPTH = 64
MAX_LABELS = 1_000
MAX_LABEL_NUMBER = 2**31 - 1
SPACING_RANGE_MM = (0.02, 25.0)


def check_size(shape: Sequence[int], layers: int = 1) -> None:
    """Raise InputError unless `shape` is 3D, not empty, and within the limits for `layers` layers."""
    size = " x ".join(map(str, shape))
    if len(shape) != 3:
        raise InputError(f"the image is {size}; one 3D volume is needed")
    if min(shape) < 1:
        raise InputError(f"the image has no voxels ({size})")
    if math.prod(map(int, shape)) * layers > MAX_VOXELS or max(shape) > MAX_SIDE:
        raise InputError(
            f"the image has {size} voxels{f' in {layers} layers' if layers > 1 else ''}; "
            f"the limit is {MAX_VOXELS:,} in total and {MAX_SIDE:,} along a side"
        )


def check_label_count(label_count: int) -> None:
    if label_count > MAX_LABELS:
        raise InputError(f"the segmentation has {label_count:,} segments; the limit is {MAX_LABELS:,}")


def check_directory_depth(depth: int) -> None:
    if depth > MAX_DIRECTORY_DEPTH:
        raise InputError(f"the directories are nested deeper than the limit of {MAX_DIRECTORY_DEPTH} levels")


def check_numeric(dtype: np.dtype) -> None:
    if dtype.kind not in "buif" or dtype.itemsize > 8:
        raise InputError(f"the voxels are of type {dtype}; one real number per voxel is needed")


def check_affine(ijk_to_ras: np.ndarray) -> None:
    """Raise InputError if `ijk_to_ras` (4, 4) is degenerate or its spacing is outside SPACING_RANGE_MM."""
    axes = ijk_to_ras[:3, :3]
    spacing_mm = np.linalg.norm(axes, axis=0)
    if not np.isfinite(ijk_to_ras).all() or abs(np.linalg.det(axes)) <= 0.1 * spacing_mm.prod():
        raise InputError("the header's voxel axes are missing or do not span three dimensions")
    min_mm, max_mm = SPACING_RANGE_MM
    if spacing_mm.min() < min_mm or spacing_mm.max() > max_mm:
        size = " x ".join(f"{side_mm:.3g}" for side_mm in spacing_mm)
        raise InputError(f"the header gives voxels of {size} mm, outside {min_mm:g} to {max_mm:g} mm; check its unit")
