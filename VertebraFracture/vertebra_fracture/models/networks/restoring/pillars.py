"""Pillars: the highest and the lowest surface point over each cell of a grid on the body's footprint."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ....morphometry import NEIGHBORS_PER_SIDE, Sample, get_level_rank

PILLAR_GRID_SIZE = 12  # cells across the body's width, and along its depth
WINDOW_SIZE = 2 * NEIGHBORS_PER_SIDE + 1  # a vertebra and its neighbors on both sides
EMPTY_PILLAR = -9.0  # both values of an empty cell
ARCH_BANDS = (0.1, 0.45, 0.8, 1.3)  # behind the posterior wall, in body sizes: pedicles, facet joints, laminae
ARCH_FEATURE_COUNT = 2 * (len(ARCH_BANDS) - 1)
MIN_BAND_POINT_COUNT = 20

_CENTERS = (np.arange(PILLAR_GRID_SIZE, dtype=np.float32) + 0.5) * 2 / PILLAR_GRID_SIZE - 1
# The cell centers (cells,), in half widths to the right and in half depths anteriorly.
CELL_X, CELL_Y = (axis.ravel() for axis in np.meshgrid(_CENTERS, _CENTERS, indexing="ij"))
BODY_CELL_MASK = CELL_X**2 + CELL_Y**2 < 1


@dataclass(frozen=True, eq=False)
class ColumnFeatures:
    """Windows of W = WINDOW_SIZE vertebrae in craniocaudal order. Lengths are in units of each body's `size_mm`."""

    pillars: Tensor  # (B, W, 2, cells): the superior and the inferior extent of each pillar
    arch: Tensor  # (B, W, ARCH_FEATURE_COUNT): height and width in each band; 0 without an arch
    size_mm: Tensor  # (B, W): sqrt(width * depth)
    slice_mm: Tensor  # (B, W)
    rank: Tensor  # (B, W): the labeled level, from 0 for T1 to 16 for L5
    present: Tensor  # (B, W): 1, or 0 for padding


@dataclass(frozen=True, eq=False)
class VertebraWindows:
    """Windows of samples and their neighbors, with each vertebra stored once."""

    vertebrae: list[Sample]
    indices: np.ndarray  # (B, W), into `vertebrae`; padding repeats the center index, so features stay finite
    present: np.ndarray  # (B, W)

    @classmethod
    def from_samples(cls, samples: Iterable[Sample]) -> "VertebraWindows":
        """Return one window for each sample."""
        unique: dict[tuple, tuple[int, Sample]] = {}
        rows = []
        for sample in samples:
            window = (*sample.above, sample, *sample.below)
            row = [unique.setdefault(_get_sample_key(vertebra), (len(unique), vertebra))[0] for vertebra in window]
            above, below = ([-1] * (NEIGHBORS_PER_SIDE - len(side)) for side in (sample.above, sample.below))
            rows.append(above + row + below)
        indices = np.array(rows)
        padded_indices = np.where(indices < 0, indices[:, NEIGHBORS_PER_SIDE, None], indices)
        return cls([vertebra for _, vertebra in unique.values()], padded_indices, (indices >= 0).astype(np.float32))

    def compute_features(self, grid_size: int = PILLAR_GRID_SIZE, extent: float = 1.0) -> dict[str, np.ndarray]:
        """Return each vertebra's ColumnFeatures fields, with `grid_size` cells over `extent` times the footprint."""
        features = [_compute_vertebra_features(vertebra, grid_size, extent) for vertebra in self.vertebrae]
        return {name: np.array([row[name] for row in features], np.float32) for name in features[0]}


def _get_sample_key(sample: Sample) -> tuple:
    """Return a key by value, since a data set returns a new object on each read."""
    points_mm = sample.points_mm
    probe = points_mm[:: len(points_mm) // 8 + 1].tobytes()
    return sample.level, sample.has_arch, sample.slice_mm, len(points_mm), probe


def _compute_vertebra_features(sample: Sample, grid_size: int, extent: float) -> dict[str, np.ndarray | float]:
    body = sample.body
    size_mm = float(np.sqrt(body.width_mm * body.depth_mm))
    right_mm, anterior_mm, superior_mm = np.ascontiguousarray(sample.points_mm.T)
    rows = np.floor((right_mm / (extent * body.width_mm) + 0.5) * grid_size)
    columns = np.floor((anterior_mm / (extent * body.depth_mm) + 0.5) * grid_size)
    inside = np.flatnonzero((np.minimum(rows, columns) >= 0) & (np.maximum(rows, columns) < grid_size))
    cells = (rows * grid_size + columns).take(inside).astype(np.intp)
    heights = superior_mm.take(inside) / np.float32(size_mm)
    pillars = np.full((2, grid_size * grid_size), EMPTY_PILLAR, np.float32)
    np.maximum.at(pillars[0], cells, heights)
    np.maximum.at(pillars[1], cells, -heights)

    arch_mm = np.zeros((len(ARCH_BANDS) - 1, 2))
    if sample.has_arch:
        is_posterior = anterior_mm < (-body.depth_mm / 2 - size_mm * np.array(ARCH_BANDS)[:, None]).astype(np.float32)
        powers = np.stack([np.ones_like(superior_mm), superior_mm, superior_mm**2, np.abs(right_mm)])
        sums = -np.diff(powers @ is_posterior.T.astype(np.float32))
        _, mean_mm, square_mm2, lateral_mm = sums / sums[0].clip(1) * (sums[0] > MIN_BAND_POINT_COUNT)
        arch_mm = np.stack([np.sqrt((square_mm2 - mean_mm**2).clip(0)), lateral_mm / 2], axis=1)
    scalars = {"size_mm": size_mm, "slice_mm": sample.slice_mm, "rank": get_level_rank(sample.level)}
    return {"pillars": pillars, "arch": arch_mm.ravel() / size_mm, **scalars}
