"""Merge vertebra masks into one label map."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy import ndimage

from vertebra_fracture.core import VertebraMask, Volume

_MARGIN_VOXELS = 2
_EDIT_MARGIN_MM = 60.0  # editable region around a mask that has no CT


def merge_masks(masks: Sequence[VertebraMask]) -> Volume:
    """Return a uint8 label map on the first mask's grid, cropped to the masks, with labels from 1 in their order."""
    grid = masks[0].volume
    crops = [_resample_to_grid(mask.volume, grid) for mask in masks]
    min_ijk = np.min([start_ijk for start_ijk, _ in crops], axis=0) - _MARGIN_VOXELS
    max_ijk = np.max([start_ijk + voxels.shape for start_ijk, voxels in crops], axis=0) + _MARGIN_VOXELS
    labels = np.zeros(max_ijk - min_ijk, np.uint8, order="F")
    for label, (start_ijk, voxels) in enumerate(crops, 1):
        np.copyto(
            labels[tuple(map(slice, start_ijk - min_ijk, start_ijk - min_ijk + voxels.shape))], label, where=voxels
        )
    return grid.with_voxels_at(labels, min_ijk)


def get_corners_ijk(shape: Sequence[int]) -> np.ndarray:
    """Return the (8, 3) indices of the corner voxels of an array of `shape`."""
    return np.array(list(product(*((0, size - 1) for size in shape))), float)


def compute_edit_grid(labels: Volume, ct: Volume | None) -> Volume:
    """Return the reference geometry for editing, as a volume whose voxels take no memory.

    It extends the mask's grid, because on any other grid Segment Editor would resample every vertebra.
    """
    mask_ijk, margin_voxels = get_corners_ijk(labels.voxels.shape), _EDIT_MARGIN_MM / labels.spacing_mm
    outer_ijk = (
        labels.to_ijk(ct.to_ras(get_corners_ijk(ct.voxels.shape)))
        if ct
        else [-margin_voxels, mask_ijk[-1] + margin_voxels]
    )
    points_ijk = np.rint(np.concatenate([mask_ijk, outer_ijk])).astype(int)
    return labels.with_voxels_at(np.broadcast_to(False, np.ptp(points_ijk, axis=0) + 1), points_ijk.min(axis=0))


def _resample_to_grid(mask: Volume, grid: Volume) -> tuple[np.ndarray, np.ndarray]:
    """Return the index in `grid` of the mask's first voxel, and its voxels on that grid."""
    mask_ijk = get_corners_ijk(mask.voxels.shape)
    grid_ijk = grid.to_ijk(mask.to_ras(mask_ijk))
    start_ijk = np.rint(grid_ijk.min(axis=0)).astype(int)
    if np.allclose(grid_ijk - start_ijk, mask_ijk, atol=0.01):
        return start_ijk, mask.voxels
    shape = np.rint(grid_ijk.max(axis=0)).astype(int) - start_ijk + 1
    grid_to_mask = np.linalg.inv(mask.ijk_to_ras) @ grid.with_voxels_at(mask.voxels, start_ijk).ijk_to_ras
    return start_ijk, ndimage.affine_transform(
        mask.voxels, grid_to_mask, output_shape=shape, order=0, mode="grid-constant"
    )
