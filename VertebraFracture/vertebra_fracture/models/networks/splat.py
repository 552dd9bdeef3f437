"""Differentiable splatting of values at continuous positions into a volume."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from .transfer import get_constant, split_for_cache

SMOOTHING_PASS_COUNT = 3  # of a three-voxel box filter, which together form a B-spline
BLOCK_SIZE = 16


def splat_values(points_voxel: Tensor, values: Tensor, shape: Sequence[int]) -> Tensor:
    """Spread values (C, K) from points (B, K, 3) over volumes (C, B, *shape) with trilinear weights.

    This is the adjoint of `grid_sample`, for coordinates in voxels and in the order of the axes.
    """
    batch_size, size = len(points_voxel), math.prod(shape)
    columns = points_voxel.permute(2, 0, 1).contiguous()
    below = columns.detach().floor()
    corners = torch.stack([below, below + 1], dim=2)  # (3, B, 2, K)
    fraction = columns - below
    inside = (corners >= 0) & (corners < get_constant(shape, corners)[:, None, None, None])
    i_weights, j_weights, k_weights = torch.stack([1 - fraction, fraction], dim=2) * inside
    weights = (i_weights[:, :, None, None] * j_weights[:, None, :, None] * k_weights[:, None, None]).flatten(1, 3)
    i, j, k = corners.where(inside, 0).long()
    index = ((i[:, :, None, None] * shape[1] + j[:, None, :, None]) * shape[2] + k[:, None, None]).flatten(1)
    volumes = values.new_zeros(len(values), batch_size, size)
    volumes.scatter_add_(2, index.expand(len(values), -1, -1), (values[:, None, None] * weights).flatten(2))
    return volumes.view(len(values), batch_size, *shape)


def render_patches(points_unit: Tensor, values: Tensor, shape: Sequence[int], floor: float) -> Tensor:
    """Render values (K,) at points (B, K, 3) as patches (B, *shape).

    A patch is the smoothed splat of the values, divided by `floor` plus the smoothed splat of ones.
    """
    parts = split_for_cache(_convert_unit_to_voxels(points_unit, shape))
    return torch.cat([_render_voxel_points(part, values, shape, floor) for part in parts])


def render_cropped_patch(
    points_unit: Tensor, values: Tensor, shape: Sequence[int], floor: float
) -> tuple[Tensor, list[int]]:
    """Render one cloud (K, 3) like `render_patches`, and return only the nonzero crop and its first voxel's index."""
    points_voxel, limit = _convert_unit_to_voxels(points_unit, shape), get_constant(shape, points_unit)
    start = (points_voxel.amin(dim=0).floor() - SMOOTHING_PASS_COUNT - 1).clamp(min=0).minimum(limit - 1)
    stop = (points_voxel.amax(dim=0).ceil() + SMOOTHING_PASS_COUNT + 1).minimum(limit - 1).maximum(start)
    patches = _render_voxel_points((points_voxel - start)[None], values, (stop - start + 1).long().tolist(), floor)
    return patches[0], start.long().tolist()


def _convert_unit_to_voxels(points_unit: Tensor, shape: Sequence[int]) -> Tensor:
    return ((points_unit + 1) * get_constant(shape, points_unit) - 1) / 2


def _render_voxel_points(points_voxel: Tensor, values: Tensor, shape: Sequence[int], floor: float) -> Tensor:
    volumes = splat_values(points_voxel, torch.stack([values, torch.ones_like(values)]), shape)
    return _SmoothedRatio.apply(volumes, floor)


class _SmoothedRatio(torch.autograd.Function):
    """Computes smooth(first) / (smooth(second) + floor) of volumes (2, ...), which it overwrites.

    On the CPU, allocating a volume costs as much as smoothing it, so both passes work in place.
    """

    @staticmethod
    def forward(context: Any, volumes: Tensor, floor: float) -> Tensor:
        numerator, weight = _smooth_volumes(volumes)
        context.save_for_backward(numerator.div_(weight.add_(floor)), weight)
        return numerator

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        ratio, weight = context.saved_tensors
        gradients = gradient.new_empty(2, *gradient.shape)
        torch.mul(torch.div(gradient, weight, out=gradients[0]), ratio, out=gradients[1]).neg_()
        return _smooth_volumes(gradients), None  # the smoothing is its own adjoint


def _smooth_volumes(volumes: Tensor) -> Tensor:
    """Apply SMOOTHING_PASS_COUNT zero-padded 3x3x3 means to (..., D, H, W), overwriting `volumes`.

    Each iteration smooths the last axis and moves it first. The filter matrix is banded, so it is applied in blocks.
    """
    count, source, target = math.prod(volumes.shape[:-3]), volumes, torch.empty_like(volumes)
    for size in reversed(volumes.shape[-3:]):
        matrix = _get_box_filter_matrix(size, volumes.device, volumes.dtype).expand(count, -1, -1)
        source_rows, target_rows = source.view(count, -1, size).mT, target.view(count, size, -1)
        for start in range(0, size, BLOCK_SIZE):
            block = slice(start, start + BLOCK_SIZE)
            support = slice(max(start - SMOOTHING_PASS_COUNT, 0), start + BLOCK_SIZE + SMOOTHING_PASS_COUNT)
            torch.bmm(matrix[:, block, support], source_rows[:, support], out=target_rows[:, block])
        source, target = target, source
    return source


@cache
def _get_box_filter_matrix(size: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    one_pass = torch.ones(size, size, dtype=torch.float64).triu(-1).tril(1) / 3
    return one_pass.matrix_power(SMOOTHING_PASS_COUNT).to(device, dtype)
