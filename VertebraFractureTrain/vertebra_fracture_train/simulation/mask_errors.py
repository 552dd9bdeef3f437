"""Simulated segmentation errors in pillars. None of them counts as lost height."""

from dataclasses import replace

import numpy as np

from vertebra_fracture.models import CELL_X, CELL_Y
from vertebra_fracture.morphometry import NEIGHBORS_PER_SIDE

from .columns import BatchRandomSampler, ColumnBatch

_RIM_WEIGHTS = np.clip((np.hypot(CELL_X, CELL_Y) - 0.6) / 0.4, 0, 1) ** 2
_OUTWARD_SIGNS = np.array([[1], [-1]], np.float32)


def simulate_mask_errors(columns: ColumnBatch, sampler: BatchRandomSampler) -> ColumnBatch:
    """Return a copy with each kind of error applied to a random subset of the windows."""
    for add_error in (
        _add_boundary_noise,
        _add_endplate_defects,
        _mislabel_fragments,
        _simulate_thick_slices,
        _drop_arches,
        _drop_neighbors,
        _shift_levels,
    ):
        columns = add_error(columns, sampler)
    return columns


def _simulate_thick_slices(columns: ColumnBatch, sampler: BatchRandomSampler) -> ColumnBatch:
    """Quantize the endplates, as axial slices of 2 to 5.2 mm do for a tilted body."""
    slice_mm = sampler.sample_uniform(2, 6.5).clip(max=5.2)
    is_thick = sampler.sample_bernoulli(0.35) & (slice_mm > columns.slice_mm)
    step = (slice_mm / columns.size_mm)[..., None, None]
    tilt = sampler.sample_normal(0.05, 0.03, 2) * CELL_X + sampler.sample_normal(0.2, 0.14, 2) * CELL_Y
    offsets = _OUTWARD_SIGNS * (tilt / 2 + step * sampler.sample_uniform(0, 1, per_vertebra=True, extra_axes=2))
    slices = (columns.pillars + offsets) / step
    below = np.floor(slices)  # a cell at a step's edge gets a partial value
    edge_width = sampler.sample_uniform(0.03, 0.25, extra_axes=2)
    stepped = (below + ((slices - below - 0.45) / edge_width + 0.5).clip(0, 1)) * step - offsets
    pillars = np.where(is_thick[..., None, None], stepped, columns.pillars)
    columns = replace(columns, pillars=pillars, slice_mm=np.where(is_thick, slice_mm, columns.slice_mm))
    return columns.scale_footprint(np.exp(is_thick * step[..., 0, 0] * sampler.sample_normal(0.05, 0.12)))


def _add_boundary_noise(columns: ColumnBatch, sampler: BatchRandomSampler) -> ColumnBatch:
    """Simulate undersegmentation, oversegmentation and uneven boundaries."""
    std_mm = sampler.sample_uniform(0, 0.8, extra_axes=2) * sampler.sample_bernoulli(0.35, extra_axes=2)
    white_noise = sampler.rng.standard_normal(columns.pillars.shape, np.float32)
    noise_mm = std_mm * (0.8 * sampler.sample_smooth_noise(2) + 0.5 * white_noise) + sampler.sample_normal(0.2, 0, 2)
    noise_mm += _RIM_WEIGHTS * (sampler.sample_normal(0.3, 0.1, 2) - 0.15)  # rounded or sharp rims
    return replace(columns, pillars=columns.pillars + noise_mm / columns.size_mm[..., None, None])


def _add_endplate_defects(columns: ColumnBatch, sampler: BatchRandomSampler) -> ColumnBatch:
    """Simulate Schmorl's nodes, and holes that reach an endplate or pass through the body."""
    right, anterior = (sampler.sample_normal(0, 0.35, 2) for _ in range(2))
    squares = ((CELL_X - right) ** 2 + (CELL_Y - anterior) ** 2) / sampler.sample_uniform(0.12, 0.33, True, 2) ** 2
    upper = sampler.sample_bernoulli(0.5, True, 2)
    depths = sampler.sample_bernoulli(0.1, True, 2) * sampler.sample_uniform(0.05, 0.35, True, 2)
    depths = depths * np.concatenate([upper, ~upper], axis=2)
    pillars = columns.pillars - depths * (1 - squares).clip(0) ** 0.5 * columns.lengths
    is_hole = sampler.sample_bernoulli(0.03, True, 2) & (squares < 1)
    return replace(columns, pillars=np.where(is_hole, np.float32("nan"), pillars))


def _mislabel_fragments(columns: ColumnBatch, sampler: BatchRandomSampler) -> ColumnBatch:
    """Assign a corner or a cap to the adjacent vertebra, whose pillars then extend across the disc."""
    angle, pillars = sampler.sample_uniform(0, 2 * np.pi, extra_axes=1), columns.pillars.copy()
    side = CELL_Y * np.cos(angle) + CELL_X * np.sin(angle)
    slope, offset = sampler.sample_uniform(0.1, 1, extra_axes=1), sampler.sample_uniform(-0.6, 0.6, extra_axes=1)
    fragment = (slope * (side - offset)).clip(0, sampler.sample_uniform(0.1, 0.3, extra_axes=1))
    selected, downwards = sampler.sample_bernoulli(0.06)[:, 0], sampler.sample_bernoulli(0.5)[:, 0]
    for end, neighbor_index in enumerate((NEIGHBORS_PER_SIDE - 1, NEIGHBORS_PER_SIDE + 1)):
        is_mislabeled = selected & (downwards == end) & (columns.present[:, neighbor_index] > 0)
        transferred = fragment[:, 0] * is_mislabeled[:, None]
        pillars[:, NEIGHBORS_PER_SIDE, end] -= transferred
        pillars[:, neighbor_index, 1 - end] += transferred + 0.2 * (transferred > 0.02)
    return replace(columns, pillars=pillars)


def _drop_arches(columns: ColumnBatch, sampler: BatchRandomSampler) -> ColumnBatch:
    dropped = sampler.sample_bernoulli(0.2, extra_axes=1) | sampler.sample_bernoulli(0.05, True, 1)
    return replace(columns, arch=columns.arch * ~dropped)


def _drop_neighbors(columns: ColumnBatch, sampler: BatchRandomSampler) -> ColumnBatch:
    dropped = sampler.sample_bernoulli(0.15) | sampler.sample_bernoulli(0.08, per_vertebra=True)
    dropped[:, NEIGHBORS_PER_SIDE] = False
    return replace(columns, present=columns.present * ~dropped)


def _shift_levels(columns: ColumnBatch, sampler: BatchRandomSampler) -> ColumnBatch:
    offsets = np.round(sampler.sample_normal(1.3)) * sampler.sample_bernoulli(0.4)
    offsets += np.round(sampler.sample_normal(4)) * sampler.sample_bernoulli(0.03)
    return replace(columns, rank=(columns.rank + offsets).clip(0, 16))
