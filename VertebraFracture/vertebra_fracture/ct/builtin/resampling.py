"""Resampling between grids whose axes are parallel, one axis at a time."""

import numpy as np
import torch
from torch import Tensor

from ...core import Volume


def create_subgrid(volume: Volume, start_ijk: np.ndarray, stop_ijk: np.ndarray, spacing_mm: float) -> Volume:
    """Return an empty isotropic grid along the axes of `volume`, which covers a box of its voxel centres."""
    steps = spacing_mm / volume.spacing_mm
    shape = np.ceil((stop_ijk - start_ijk) / steps - 1e-3).astype(int) + 1
    grid = volume.with_voxels_at(np.broadcast_to(False, tuple(shape)), start_ijk)
    return Volume(grid.voxels, grid.ijk_to_ras * [*steps, 1])


def resample_onto(source: Volume, grid: Volume, fill_value: float = 0.0, minimum: float = -np.inf) -> Tensor:
    """Return `source` as float32 on `grid`, averaged where `grid` is coarser and interpolated where it is finer.

    Args:
        source: The voxels to resample. Only those that `grid` covers are read.
        grid: Its axes must be parallel to those of `source`, and point the same way.
        fill_value: The value outside `source`.
        minimum: Lower values of `source` are raised to it before resampling.
    """
    grid_to_source = source.ras_to_ijk @ grid.ijk_to_ras
    box, matrices = [], []
    for axis, (source_size, grid_size) in enumerate(zip(source.voxels.shape, grid.voxels.shape, strict=True)):
        step = grid_to_source[axis, axis]
        centers, width = grid_to_source[axis, 3] + step * np.arange(grid_size), max(step, 1.0)
        start = int(np.clip(centers[0] - width, 0, source_size - 1))
        stop = int(np.clip(centers[-1] + width + 1, start + 1, source_size))
        edges = np.arange(start, stop + 1)[:, None] - 0.5
        overlaps = np.diff(((edges - centers) / width).clip(-0.5, 0.5), axis=0)
        box.append(slice(start, stop))
        matrices.append(torch.from_dlpack(overlaps.astype(np.float32)))

    voxels = source.voxels[tuple(box)]
    order = np.argsort(-np.abs(voxels.strides), kind="stable").tolist()  # the axes in memory order
    outer, middle, inner = (matrices[axis] for axis in order)
    voxels = voxels.transpose(order)
    planes = []
    for chunk in np.array_split(voxels, min(voxels.size // 2**22 + 1, len(voxels))):
        values = torch.from_dlpack(np.array(chunk, np.float32, order="C")).clamp_(min=minimum).sub_(fill_value)
        planes.append(middle.T @ (values @ inner))
    result = torch.tensordot(outer, torch.cat(planes), dims=([0], [0]))
    return result.add_(fill_value).permute(np.argsort(order).tolist())
