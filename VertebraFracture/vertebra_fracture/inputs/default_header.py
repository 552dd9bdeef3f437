"""Masks that a script saved with the identity as their affine, so that the voxel size and the orientation are lost."""

from collections.abc import Sequence

import numpy as np

from .. import anatomy
from ..core import SACRAL, InputError, VertebraMask

PROPORTION_RANGE = (0.92, 1.45)  # of `measure_proportion`, in spines whose header is right
MIN_UPRIGHT_COSINE = 0.6  # between the column and the superior axis
DEFAULT_HEADER_WARNING = (
    "the mask has the default header (1 mm voxels at the origin): check that this is its voxel size"
)
CT_HEADER_WARNING = "the mask has the default header (1 mm voxels at the origin), so the CT's geometry was used for it"


def is_default_affine(ijk_to_ras: np.ndarray) -> bool:
    """Return whether `ijk_to_ras` is the identity in RAS, as nibabel writes it, or in LPS, as ITK does."""
    return any(np.array_equal(ijk_to_ras, np.diag([sign, sign, 1, 1])) for sign in (1, -1))


def check_proportions(masks: Sequence[VertebraMask]) -> None:
    """Raise InputError unless `masks`, which have the default affine, lie and are proportioned like a spine."""
    clouds = [anatomy.sample_cloud(mask.volume) for mask in masks if mask.level not in SACRAL]
    if len(clouds) < 2:
        return
    column = anatomy.build_column([clouds[index] for index in anatomy.sort_along_column(clouds)])
    is_upright = np.median(column.axes_ras[:, 2, 2]) > MIN_UPRIGHT_COSINE and np.median(column.axes_ras[:, 1, 1]) > 0
    if not (is_upright and PROPORTION_RANGE[0] < measure_proportion(column) < PROPORTION_RANGE[1]):
        raise InputError(
            "the mask has the default header (1 mm voxels at the origin), and its proportions or orientation are not "
            "a spine's, so its voxel size was probably lost. Save it with its CT's affine, or give the CT with --ct"
        )


def measure_proportion(column: anatomy.Column) -> float:
    """Return the median distance between the bodies, relative to their size in the axial plane."""
    sizes_mm = column.measure_body_sizes_mm()
    return float(np.median(2 * column.distances_mm / (sizes_mm[:-1] + sizes_mm[1:])))
