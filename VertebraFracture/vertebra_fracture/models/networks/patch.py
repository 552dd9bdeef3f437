"""Conversion between points in the body frame and patches."""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor

from .grid import PatchGrid
from .transfer import get_constant, split_for_cache


def convert_mm_to_unit(points_mm: Tensor, grid: PatchGrid) -> Tensor:
    """Convert points (..., 3) from the body frame to the patch's unit coordinates."""
    return _apply_affine(points_mm, _get_affines(grid)[0])


def convert_unit_to_mm(points_unit: Tensor, grid: PatchGrid) -> Tensor:
    """Convert points (..., 3) from the patch's unit coordinates to the body frame."""
    return _apply_affine(points_unit, _get_affines(grid)[1])


def voxelize_surfaces(points_mm: Tensor, grid: PatchGrid) -> Tensor:
    """Convert points (B, N, 3) to patches (B, D, H, W) with 1 in each voxel that contains a point."""
    return _compute_occupancy(points_mm, grid).to(points_mm.dtype)


def compute_target_patches(points_mm: Tensor, grid: PatchGrid) -> Tensor:
    """Return a decoder's training target (B, D, H, W): tanh(3 x) of the 3x3x3 mean of the voxelized surfaces."""
    targets = points_mm.new_empty(len(points_mm), *grid.shape)
    for part_mm, part in zip(split_for_cache(points_mm), split_for_cache(targets), strict=True):
        part.copy_(_count_occupied_neighbors(part_mm, grid)).mul_(2 / 9).sigmoid_().mul_(2).sub_(1)  # faster than tanh
    return targets


def _count_occupied_neighbors(points_mm: Tensor, grid: PatchGrid) -> Tensor:
    counts = _compute_occupancy(points_mm, grid)
    for axis, size in enumerate(grid.shape, 1):
        previous = counts.clone()
        counts.narrow(axis, 1, size - 1).add_(previous.narrow(axis, 0, size - 1))
        counts.narrow(axis, 0, size - 1).add_(previous.narrow(axis, 1, size - 1))
    return counts


def _compute_occupancy(points_mm: Tensor, grid: PatchGrid) -> Tensor:
    """Return the voxelized surfaces (B, D, H, W) as uint8."""
    _, height, width = grid.shape
    voxels = _apply_affine(points_mm, _get_affines(grid)[2]).floor_().mT.contiguous()
    inside = torch.minimum(voxels, get_constant(grid.shape, voxels)[:, None] - 1 - voxels).amin(dim=1) >= 0
    index = ((voxels[:, 0] * height + voxels[:, 1]) * width + voxels[:, 2]).where(inside, 0).long()
    patches = points_mm.new_zeros(len(points_mm), math.prod(grid.shape), dtype=torch.uint8)
    return patches.scatter_reduce_(1, index, inside.to(torch.uint8), "amax").view(-1, *grid.shape)


@cache
def _get_affines(grid: PatchGrid) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the affines from millimeters to unit coordinates, back, and to voxels counted from the patch's corner."""
    from_corner = np.linalg.inv(grid.ijk_to_mm)
    from_corner[:3, 3] += 0.5
    return np.linalg.inv(grid.unit_to_mm), grid.unit_to_mm, from_corner


def _apply_affine(points: Tensor, affine: np.ndarray) -> Tensor:
    with torch.autocast(points.device.type, enabled=False):  # bfloat16 is too coarse for coordinates
        return points @ get_constant(affine[:3, :3].T, points) + get_constant(affine[:3, 3], points)
