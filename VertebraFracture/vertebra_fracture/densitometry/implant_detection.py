"""Detection of metal and cement. Dense material in the spinal canal is ignored as myelographic contrast agent."""

from itertools import product

import numpy as np
from scipy.spatial import KDTree

from ..core import Finding, Frame, Volume
from .trabecular import CEMENT_HU, INTERIOR_SPACING_MM, BodyInterior

METAL_HU, MIN_METAL_MM3, MAX_METAL_DISTANCE_MM = 2500, 20, 4.0
MAX_BONE_HU = 2000  # at 120 kVp
SATURATION_RANGE_HU = (3060, 3095)  # 12 bits end at 3,071 or 3,095, depending on the intercept
MIN_CEMENT_MM3, CEMENT_MARGIN_MM = 300, 2.5
# The possible extent of the thecal sac, from the body's center. Screws, rods and cages all extend beyond it.
CANAL_HALF_WIDTH_MM, CANAL_POSTERIOR_RANGE_MM = 14, (8, 48)


def has_cement(interior: BodyInterior) -> bool:
    """Return whether the body contains cement, whether or not the mask has a hole there."""
    is_dense = interior.hu >= CEMENT_HU * interior.bone_hu_ratio
    dense_mm = interior.points_mm[is_dense & (interior.inset_mm >= CEMENT_MARGIN_MM)]
    return bool((~_is_in_canal(dense_mm)).sum() * INTERIOR_SPACING_MM**3 >= MIN_CEMENT_MM3)


def has_metal(finding: Finding, mask: Volume, ct: Volume, bone_hu_ratio: float) -> bool | None:
    """Return whether there is metal in or near `mask`, since segmenters often exclude screws.

    The threshold is scaled by `bone_hu_ratio`. If a 12-bit CT saturates below it, saturated voxels count as metal, or
    give None at an energy so low that bone saturates too.
    """
    bounds_ras = mask.bounds_ras + MAX_METAL_DISTANCE_MM * np.array([[-1], [1]])
    corners_ijk = ct.to_ijk(np.array(list(product(*bounds_ras.T))))
    first, last = np.floor([corners_ijk.min(0), corners_ijk.max(0) + 1]).astype(int).clip(0)
    patch = ct.crop(tuple(map(slice, first, last)))
    if _has_dense_voxels(finding, mask, patch, METAL_HU * bone_hu_ratio):
        return True
    low_hu, high_hu = SATURATION_RANGE_HU
    is_clipped = METAL_HU * bone_hu_ratio > low_hu and not (patch.voxels > high_hu).any()
    if is_clipped and _has_dense_voxels(finding, mask, patch, low_hu):
        return True if MAX_BONE_HU * bone_hu_ratio < low_hu else None
    return False


def _has_dense_voxels(finding: Finding, mask: Volume, ct: Volume, min_hu: float) -> bool:
    """Return whether MIN_METAL_MM3 of at least `min_hu` lie in or near `mask`, outside the canal."""
    metal = ct.voxels >= min_hu
    if np.count_nonzero(metal) * ct.voxel_mm3 < MIN_METAL_MM3:
        return False
    strides = np.maximum(np.round(INTERIOR_SPACING_MM / mask.spacing_mm), 1).astype(int)
    bone_ras = mask.to_ras(np.argwhere(mask.voxels[:: strides[0], :: strides[1], :: strides[2]]) * strides)
    if not len(bone_ras):
        return False
    frame = finding.body.frame if finding.body else _estimate_frame(np.array(finding.center_ras), bone_ras)
    metal_ras = Volume(metal, ct.ijk_to_ras).get_foreground_points_ras()
    metal_ras = metal_ras[~_is_in_canal(frame.to_local(metal_ras))]
    distances_mm, _ = KDTree(bone_ras).query(metal_ras, distance_upper_bound=MAX_METAL_DISTANCE_MM)
    return bool(np.isfinite(distances_mm).sum() * ct.voxel_mm3 >= MIN_METAL_MM3)


def _is_in_canal(points_mm: np.ndarray) -> np.ndarray:
    lateral_mm, posterior_mm = np.abs(points_mm[:, 0]), -points_mm[:, 1]
    min_mm, max_mm = CANAL_POSTERIOR_RANGE_MM
    return (lateral_mm < CANAL_HALF_WIDTH_MM) & (posterior_mm > min_mm) & (posterior_mm < max_mm)


def _estimate_frame(center_ras: np.ndarray, bone_ras: np.ndarray) -> Frame:
    """Estimate a frame from the center of mass, which the arch shifts posteriorly. Default to the patient's axes."""
    right_mm, front_mm, _ = center_ras - bone_ras.mean(0) + (0, 3, 0)
    sin, cos = np.sin(yaw := np.arctan2(right_mm, front_mm)), np.cos(yaw)
    return Frame(center_ras, np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]))
