"""Fit a regular grid to parallel slices by their positions, preserving any gantry tilt.

A slice's height is its position along the slice normal, and its rank is the index of that height in sorted order.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ...core import InputError
from ..image import LPS_TO_RAS, Image, LabelNames
from ..limits import MAX_SIDE

SLICE_POSITION_TOLERANCE_MM = 0.05
GRID_TOLERANCE = 0.2  # as a fraction of the step; positions are stored with few decimals
GAP_STEP_RATIO = 1.75  # a step this many times longer than the surrounding steps is a gap
MAX_COARSE_STEP_MM = 6.0  # among finer slices, longer steps are gaps even if many are consecutive
MAX_BRIDGED_GAP_MM = 6.0  # a mask is continued across a gap up to this length


@dataclass(frozen=True, eq=False)
class SliceStack:
    """A regular grid of K planes for N slices. Slices at the same height share a rank."""

    ijk_to_ras: np.ndarray  # (4, 4)
    ranks: np.ndarray  # (N,)
    shifts: np.ndarray  # (N, 2) each slice's offset from the grid, in rows and columns
    heights_mm: np.ndarray  # indexed by rank
    plane_ranks: np.ndarray  # (K,) fractional for a plane between two slices
    missing: np.ndarray  # (K,) whether each plane lies in a gap


def compute_heights_mm(positions_lps: np.ndarray, orientation: np.ndarray) -> np.ndarray:
    """Project positions (N, 3) onto the normal of slices with the direction cosines `orientation` (6,)."""
    return positions_lps @ np.cross(orientation[:3], orientation[3:])


def stack_slices(
    positions_lps: np.ndarray,
    orientation: np.ndarray,
    pixel_mm: np.ndarray,
    single_slice_mm: float = 1,
    tolerance_mm: float = SLICE_POSITION_TOLERANCE_MM,
) -> SliceStack:
    """Fit a grid whose step is the finest step of any run of slices.

    Args:
        positions_lps: (N, 3) position of each slice's first pixel.
        orientation: (6,) direction cosines.
        pixel_mm: (2,) column spacing, then row spacing.
        single_slice_mm: The step to use if all slices are at one height.
        tolerance_mm: The largest difference between heights that count as equal.
    """
    heights_mm = compute_heights_mm(positions_lps, orientation)
    order = np.argsort(heights_mm, kind="stable")
    is_new_height = np.diff(heights_mm[order], prepend=-np.inf) > tolerance_mm
    ranks = (np.cumsum(is_new_height) - 1)[np.argsort(order)]
    unique_indices = order[is_new_height]
    corners_lps, unique_mm = positions_lps[unique_indices], heights_mm[unique_indices]
    pixel_axes_lps = np.array([orientation[:3] * pixel_mm[0], orientation[3:] * pixel_mm[1]])
    lps_to_pixels = np.linalg.pinv(pixel_axes_lps)
    if len(unique_mm) == 1:
        step_lps, anchor, is_gap = np.cross(orientation[:3], orientation[3:]) * single_slice_mm, 0, np.zeros(0, bool)
    else:
        step_lps, anchor, is_gap = _estimate_step(np.diff(corners_lps, axis=0), np.diff(unique_mm), lps_to_pixels)

    exact_k = (heights_mm - unique_mm[anchor]) / compute_heights_mm(step_lps, orientation)
    shifts = np.rint((positions_lps - corners_lps[anchor] - np.outer(exact_k, step_lps)) @ lps_to_pixels).astype(int)
    slices_k = exact_k[unique_indices]
    slices_k = np.where(abs(slices_k - np.rint(slices_k)) <= GRID_TOLERANCE, np.rint(slices_k), slices_k)
    if (plane_count := slices_k[-1] - slices_k[0] + 1) > MAX_SIDE:
        raise InputError(f"the slice positions span {plane_count:,.0f} planes; the limit is {MAX_SIDE:,}")
    planes_k = np.arange(np.ceil(slices_k[0]), np.floor(slices_k[-1]) + 1)
    plane_ranks = np.interp(planes_k, slices_k, np.arange(len(slices_k)))
    missing = (plane_ranks % 1 > 0) & np.append(is_gap, False)[plane_ranks.astype(int)]
    ijk_to_lps = np.eye(4)
    ijk_to_lps[:3] = np.column_stack([*pixel_axes_lps, step_lps, corners_lps[anchor] + planes_k[0] * step_lps])
    return SliceStack(LPS_TO_RAS @ ijk_to_lps, ranks, shifts[:, ::-1], unique_mm, plane_ranks, missing)


def _estimate_step(
    steps_lps: np.ndarray, steps_mm: np.ndarray, lps_to_pixels: np.ndarray
) -> tuple[np.ndarray, int, np.ndarray]:
    """Return the grid step (3,), the rank of the first slice with that step, and which of the steps are gaps."""
    local_mm = ndimage.median_filter(steps_mm, 7, mode="mirror") if len(steps_mm) > 3 else steps_mm.min(keepdims=True)
    finest_mm = local_mm.min()
    is_regular = abs(steps_mm / finest_mm - 1) <= GRID_TOLERANCE
    drifts = steps_lps @ lps_to_pixels
    median_drift = np.quantile(drifts[is_regular], 0.5, axis=0, method="lower")
    deviations = np.where(is_regular, abs(drifts - median_drift).max(axis=1), np.inf)
    is_regular = deviations <= deviations.min() + 0.5  # excludes the in-plane jump to a second acquisition
    max_steps_mm = np.minimum(GAP_STEP_RATIO * local_mm, max(MAX_COARSE_STEP_MM, GAP_STEP_RATIO * finest_mm))
    return steps_lps[is_regular].mean(axis=0), int(is_regular.argmax()), steps_mm > max_steps_mm


def build_mask_layer(
    stack: SliceStack, size: tuple[int, ...], loaders: Mapping[int, Callable[[], np.ndarray]], names: LabelNames
) -> Image:
    """Build a label image whose planes are decoded on demand.

    Args:
        stack: The grid.
        size: The number of columns and rows.
        loaders: For the rank of each non-empty slice, a function that returns its labels (rows, columns).
        names: The names of the labels.
    """
    indices = np.flatnonzero((stack.plane_ranks >= min(loaders) - 0.5) & (stack.plane_ranks <= max(loaders) + 0.5))

    def iter_planes() -> Iterator[np.ndarray]:
        empty_plane = np.zeros((1, *size[::-1]), np.uint8)
        for rank, is_missing in zip(stack.plane_ranks[indices], stack.missing[indices], strict=True):
            lower, upper, nearest = int(rank), int(rank) + 1, int(rank + 0.5)
            if not is_missing:
                yield loaders[nearest]()[None] if nearest in loaders else empty_plane
            elif {lower, upper} <= loaders.keys() and np.ptp(stack.heights_mm[[lower, upper]]) <= MAX_BRIDGED_GAP_MM:
                labels = loaders[lower]()
                yield (labels * (labels == loaders[upper]()))[None]
            else:
                yield empty_plane

    first_plane = int(indices[0]) if len(indices) else 0
    return Image(
        (*size, len(stack.plane_ranks)), stack.ijk_to_ras, (2, 1, 0), iter_planes, names, first_plane=first_plane
    )
