"""Locate each label's body on the repair grid, also where a label covers several bodies."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ..models.repair_network import VOXEL_MM
from .repair_grid import GridBlock, apply_separable

BLUR_RATIO, MAX_BLUR_MM = 0.26, 10.0  # the kernel's sigma, relative to the cube root of the label's volume
BLUR_ANISOTROPY = (1.0, 1.0, 0.65)  # so that two bodies under one label remain two peaks
MIN_PEAK_RATIO = 0.3  # of the label's highest peak
FIRST_STEP_MM, STEP_GROWTH_MM = 18.0, 1.0  # between the centers of T1 and T2, and the increase with each level
DENSITY_WEIGHT = 2.0
LEVEL_STEP_SPREAD_MM = np.array([14.0, 18.0, 11.0])
MAX_STEP_COST = 2.5  # so that a stray label cannot pull its neighbor out of a body

BODY_DENSITY = 0.55  # no arch or fragment has a higher peak
WHOLE_BODY_DENSITY = 0.62
MIN_ARCH_OFFSET_MM = 3.0  # of a label's centroid from its body's center
MIN_AGREEMENT = 0.8  # the length of the mean of the labels' unit directions


@dataclass(frozen=True, eq=False)
class Peaks:
    """The local maxima of a blurred label, highest first. Positions are grid coordinates."""

    positions: np.ndarray  # (N, 3)
    densities: np.ndarray  # (N,) from 0 to 1
    centroid: np.ndarray  # (3,) of the whole label


def find_peaks(block: GridBlock) -> Peaks:
    """Return the candidates for the center of a label's body."""
    total = float(block.values.sum())
    sigma = max(min(BLUR_RATIO * np.cbrt(total), MAX_BLUR_MM / VOXEL_MM), 1.0)
    kernels, centroid = [], []
    for axis, (size, anisotropy) in enumerate(zip(block.values.shape, BLUR_ANISOTROPY, strict=True)):
        distances = (np.arange(-1, size + 1)[:, None] - np.arange(size)) / (sigma * anisotropy)
        kernels.append(
            np.exp(-(distances**2) / 2) * (np.abs(distances) < 4) / (np.sqrt(2 * np.pi) * sigma * anisotropy)
        )
        centroid.append(block.values.sum(tuple({0, 1, 2} - {axis})) @ np.arange(size) / total)
    density = np.ascontiguousarray(apply_separable(block.values, kernels))
    # A label with a whole body is never centered on its arch, wherever its neighbors' fragments lie.
    min_density = BODY_DENSITY if density.max() > WHOLE_BODY_DENSITY else MIN_PEAK_RATIO * density.max()
    values, indices = density.ravel(), np.flatnonzero(density >= min_density)
    for stride in (1, density.shape[2], density[0].size):
        neighbors = np.maximum(values.take(indices - stride, mode="clip"), values.take(indices + stride, mode="clip"))
        indices = indices[values[indices] >= neighbors]
    indices = indices[np.argsort(-values[indices], kind="stable")]
    positions = np.stack(np.unravel_index(indices, density.shape), axis=1) - 1
    return Peaks(block.start + positions, values[indices], block.start + centroid)


def select_centers(peaks: Sequence[Peaks], ranks: Sequence[float]) -> np.ndarray:
    """Choose one peak (N, 3) of each label so that together they form a column, by the Viterbi algorithm.

    Args:
        peaks: Of each label, from head to foot.
        ranks: Each label's level number, which is 0 at T1.
    """
    costs, predecessors = -DENSITY_WEIGHT * np.log(peaks[0].densities), []
    for (upper, lower), (rank, lower_rank) in zip(pairwise(peaks), pairwise(ranks), strict=True):
        steps_mm = (upper.positions[:, None] - lower.positions) * VOXEL_MM / max(lower_rank - rank, 1)
        steps_mm[..., 2] -= FIRST_STEP_MM + STEP_GROWTH_MM * rank
        step_costs = ((steps_mm / LEVEL_STEP_SPREAD_MM) ** 2).sum(-1) / 2
        totals = costs[:, None] + np.minimum(step_costs, MAX_STEP_COST)
        predecessors.append(totals.argmin(0))
        costs = totals.min(0) - DENSITY_WEIGHT * np.log(lower.densities)
    path = [int(costs.argmin())]
    for best in reversed(predecessors):
        path.append(int(best[path[-1]]))
    return np.array([label.positions[index] for label, index in zip(peaks, reversed(path), strict=True)])


def estimate_axes(peaks: Sequence[Peaks]) -> np.ndarray:
    """Return the patient's right, anterior and superior directions (3, 3) in grid coordinates.

    They are the grid's own axes unless the arches or the order of the labels clearly indicate others.
    """
    bodies = [label for label in peaks if label.densities[0] > BODY_DENSITY]
    centers = np.reshape([label.positions[0] for label in bodies], (-1, 3))
    offsets = centers - np.reshape([label.centroid for label in bodies], (-1, 3))
    has_arch = np.linalg.norm(offsets, axis=1) * VOXEL_MM > MIN_ARCH_OFFSET_MM
    anterior = _find_common_direction(offsets[has_arch]) if 2 * has_arch.sum() > len(bodies) else None
    superior = _find_common_direction(-np.diff(centers, axis=0))
    if superior is None:
        if anterior is None:
            return np.eye(3)
        superior = _choose_perpendicular_axis(anterior, (2, 1))
    if anterior is None:
        anterior = _choose_perpendicular_axis(superior, (1, 2))
    return np.array([np.cross(anterior, superior), anterior, superior])


def _find_common_direction(vectors: np.ndarray) -> np.ndarray | None:
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-6)
    mean = units.sum(0) / max(len(units), 1)
    return mean if np.linalg.norm(mean) > MIN_AGREEMENT else None


def _choose_perpendicular_axis(direction: np.ndarray, preferred_axes: tuple[int, int]) -> np.ndarray:
    first, second = preferred_axes
    return np.eye(3)[second if np.abs(direction).argmax() == first else first]
