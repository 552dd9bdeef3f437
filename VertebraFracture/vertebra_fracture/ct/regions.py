"""Preprocessing of a CT for the segmenters, shared by training and inference."""

import numpy as np
from nibabel.orientations import apply_orientation, axcodes2ornt, inv_ornt_aff, io_orientation, ornt_transform

from ..core import InputError, Volume

Box = tuple[slice, ...]

_AIR_THRESHOLD_HU = -500


def to_hounsfield_units(ct: Volume) -> Volume:
    """Return `ct` as int16 or float32, with NaN replaced by air. Raises InputError if it contains no air."""
    if not np.nanmin(ct.voxels) < _AIR_THRESHOLD_HU:
        raise InputError(f"this image has no value below {_AIR_THRESHOLD_HU}, so it is not a CT in Hounsfield units")
    if ct.voxels.dtype == np.int16:
        return ct
    return Volume(np.nan_to_num(ct.voxels.astype(np.float32), False, -1000), ct.ijk_to_ras)


def align_to_ras_axes(volume: Volume) -> Volume:
    """Return the same voxels on the nearest axis-aligned grid. Segmenters ignore tilt, and ITK rejects shear."""
    axes, signs = io_orientation(volume.ijk_to_ras).astype(int).T
    ijk_to_ras = np.diag([0.0, 0.0, 0.0, 1.0])
    ijk_to_ras[axes, np.arange(3)] = signs * volume.spacing_mm
    return Volume(volume.voxels, ijk_to_ras)


def reorient_volume(volume: Volume, like: Volume | None = None) -> Volume:
    """Return a view of `volume` with the axis order and directions of `like`, by default RAS."""
    target = axcodes2ornt("RAS") if like is None else io_orientation(like.ijk_to_ras)
    transform = ornt_transform(io_orientation(volume.ijk_to_ras), target)
    ijk_to_ras = volume.ijk_to_ras @ inv_ornt_aff(transform, volume.voxels.shape)
    return Volume(apply_orientation(volume.voxels, transform), ijk_to_ras)


def downsample_volume(volume: Volume, spacing_mm: float) -> Volume:
    """Return the float32 means of voxel blocks at most `spacing_mm` wide, which is far faster than a spline."""
    factors = np.clip((spacing_mm + 1e-3) // volume.spacing_mm, 1, volume.voxels.shape).astype(int)
    voxels = volume.voxels
    for axis in np.argsort(np.abs(voxels.strides))[::-1]:  # largest stride first, for contiguous reads
        planes, step = np.moveaxis(voxels, axis, 0), factors[axis]
        total = planes[: len(planes) // step * step : step].astype(np.float32)
        for first in range(1, step):
            total += planes[first::step][: len(total)]
        voxels = np.moveaxis(total / np.float32(step), 0, axis)
    return Volume(voxels, volume.with_voxels_at(voxels, (factors - 1) / 2).ijk_to_ras @ np.diag([*factors, 1]))


def compute_bounding_box(mask: Volume, margin_mm: float | np.ndarray, grid: Volume | None = None) -> Box | None:
    """Return the box of `grid` that contains `mask` and a margin, or None if `mask` is empty.

    `grid` defaults to `mask`, and must have the same axis order and directions.
    """
    grid = grid or mask
    occupied_indices = [np.flatnonzero(mask.voxels.any(axis=other_axes)) for other_axes in ((1, 2), (0, 2), (0, 1))]
    if not len(occupied_indices[0]):
        return None
    first, last = (
        grid.to_ijk(mask.to_ras(np.array([[indices[0] - 0.5, indices[-1] + 0.5] for indices in occupied_indices]).T))
        + 0.5
    )
    margin = margin_mm / grid.spacing_mm
    edges = np.clip(np.rint([first - margin, last + margin]), 0, grid.voxels.shape).astype(int)
    return tuple(map(slice, *edges.tolist()))
