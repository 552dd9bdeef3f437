"""Batches of vertebra windows in numpy, and simulated anatomical variation. W is WINDOW_SIZE."""

from dataclasses import dataclass, fields, replace

import numpy as np

from vertebra_fracture.core import SECTION_FRACTIONS, SITE_FRACTIONS
from vertebra_fracture.models import (
    CELL_X,
    CELL_Y,
    EMPTY_PILLAR,
    PILLAR_GRID_SIZE,
    WINDOW_SIZE,
    ColumnFeatures,
    VertebraWindows,
)

# Training stores finer and wider pillars than the network takes, so that their grid can be perturbed.
FINE_GRID_SIZE, FINE_GRID_EXTENT = 32, 4 / 3
_SUBCELL_X = CELL_X + np.array([[-1], [-1], [1], [1]], np.float32) / (2 * PILLAR_GRID_SIZE)
_SUBCELL_Y = CELL_Y + np.array([[-1], [1], [-1], [1]], np.float32) / (2 * PILLAR_GRID_SIZE)
_CONCAVITY_PROFILE = np.exp(-2 * (CELL_X**2 + CELL_Y**2))
_COSINE_BASIS = np.array(
    [np.cos(a * (CELL_X + 1)) * np.cos(b * (CELL_Y + 1)) for a in range(0, 7, 2) for b in range(0, 7, 2)]
)


def _compute_grid_weights() -> np.ndarray:
    """Return the bilinear weights (cells, grid points) from the pillars to the endplate grid."""
    curve = 1 - np.sqrt(1 - (2 * SECTION_FRACTIONS[:, None]) ** 2)  # off the midline, the walls curve inwards
    right, anterior = np.broadcast_arrays(
        2 * SECTION_FRACTIONS[:, None], 1 - curve - 2 * SITE_FRACTIONS * (1 - 0.7 * curve)
    )
    across, along = (
        (1 - np.abs(cells[:, None] - sites.ravel()) * PILLAR_GRID_SIZE / 2).clip(0)
        for cells, sites in ((CELL_X, right), (CELL_Y, anterior))
    )
    return (across * along / (across * along).sum(axis=0)).astype(np.float32)


_GRID_WEIGHTS = _compute_grid_weights()


@dataclass(frozen=True, eq=False)
class ColumnBatch:
    """The fields of ColumnFeatures as arrays. An empty cell holds NaN, so that no transformation fills it."""

    pillars: np.ndarray
    arch: np.ndarray
    size_mm: np.ndarray
    slice_mm: np.ndarray
    rank: np.ndarray
    present: np.ndarray
    # The clean mask's height grids (B, W, rows, columns). They give the targets and are not network inputs.
    heights_mm: np.ndarray
    expected_mm: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        """The heights (B, W, 1, cells) of the pillars."""
        return self.pillars[:, :, :1] + self.pillars[:, :, 1:]

    def get_network_inputs(self) -> list[np.ndarray]:
        """Return the arrays in the field order of ColumnFeatures."""
        arrays = vars(self) | {"pillars": np.fmax(self.pillars, np.float32(EMPTY_PILLAR))}
        return [arrays[field.name] for field in fields(ColumnFeatures)]

    def reduce_heights(self, fractions: np.ndarray) -> "ColumnBatch":
        """Return a copy with `fractions` (B, W, 2, cells) of each pillar removed from its top and its bottom."""
        losses = fractions.sum(axis=2).reshape(-1, PILLAR_GRID_SIZE**2) @ _GRID_WEIGHTS
        remaining = 1 - losses.reshape(self.heights_mm.shape)
        return replace(self, pillars=self.pillars - fractions * self.lengths, heights_mm=self.heights_mm * remaining)

    def scale_footprint(self, factors: np.ndarray) -> "ColumnBatch":
        """Return a copy with the footprints scaled by `factors` (B, W), and the same heights in millimeters."""
        pillars, arch = self.pillars / factors[..., None, None], self.arch / factors[..., None]
        return replace(self, pillars=pillars, arch=arch, size_mm=self.size_mm * factors)


class BatchRandomSampler:
    """Samples float32 values per window (B, 1) or per vertebra (B, W), with `extra_axes` trailing axes of length 1."""

    def __init__(self, rng: np.random.Generator, batch_size: int) -> None:
        self.rng, self.batch_size = rng, batch_size

    def sample_normal(self, window_std: float, vertebra_std: float = 0.0, extra_axes: int = 0) -> np.ndarray:
        """Return the sum of a term that a window shares and a term per vertebra, with these standard deviations."""
        variates = self.rng.standard_normal((self.batch_size, 1 + WINDOW_SIZE, *[1] * extra_axes), np.float32)
        return window_std * variates[:, :1] + vertebra_std * variates[:, 1:]

    def sample_uniform(self, low: float, high: float, per_vertebra: bool = False, extra_axes: int = 0) -> np.ndarray:
        """Return uniform values from `low` to `high`."""
        shape = (self.batch_size, WINDOW_SIZE if per_vertebra else 1, *[1] * extra_axes)
        return low + (high - low) * self.rng.random(shape, np.float32)

    def sample_bernoulli(
        self, probability: float | np.ndarray, per_vertebra: bool = False, extra_axes: int = 0
    ) -> np.ndarray:
        """Return booleans that are true with `probability`."""
        return self.sample_uniform(0, 1, per_vertebra, extra_axes) < probability

    def sample_smooth_noise(self, *shape: int) -> np.ndarray:
        """Return smooth noise (B, W, *shape, cells) with a standard deviation of about 1."""
        map_count = self.batch_size * WINDOW_SIZE * int(np.prod(shape))
        weights = self.rng.standard_normal((map_count, len(_COSINE_BASIS)), np.float32)
        return (weights @ _COSINE_BASIS / 2.5).reshape(self.batch_size, WINDOW_SIZE, *shape, -1)


class ColumnPool:
    """The real windows from which batches are sampled."""

    def __init__(self, windows: VertebraWindows) -> None:
        self._indices, self._present = windows.indices, windows.present
        self._arrays = windows.compute_features(FINE_GRID_SIZE, FINE_GRID_EXTENT)
        self._fine_pillars = self._arrays.pop("pillars")
        self._arrays["heights_mm"] = np.array([vertebra.body.heights_mm for vertebra in windows.vertebrae], np.float32)
        self._arrays["expected_mm"] = np.array([vertebra.expected_mm for vertebra in windows.vertebrae], np.float32)

    def sample_batch(self, sampler: BatchRandomSampler) -> ColumnBatch:
        """Return random windows, half of them mirrored, with small perturbations of the frame and the size."""
        selected = sampler.rng.integers(len(self._indices), size=sampler.batch_size)
        indices, mirrored = self._indices[selected], sampler.sample_bernoulli(0.5, extra_axes=2)
        width_scale, depth_scale = (np.exp(sampler.sample_normal(0.015, 0.025, 2)) for _ in range(2))
        angle, right, anterior = (sampler.sample_normal(0, std, 2) for std in (0.05, 0.03, 0.03))
        x, y = np.where(mirrored, -_SUBCELL_X, _SUBCELL_X), _SUBCELL_Y
        rows, columns = (
            ((coordinate / (2 * FINE_GRID_EXTENT) + 0.5) * FINE_GRID_SIZE).clip(0, FINE_GRID_SIZE - 1).astype(np.int32)
            for coordinate in (width_scale * x + angle * y + right, depth_scale * y - angle * x + anterior)
        )
        cells = (rows * FINE_GRID_SIZE + columns) + 2 * FINE_GRID_SIZE**2 * indices[..., None, None]
        extents = [self._fine_pillars.take(cells + end * FINE_GRID_SIZE**2).max(axis=2) for end in range(2)]
        pillars = np.stack(extents, axis=2)
        pillars[pillars == EMPTY_PILLAR] = np.nan
        arrays = {name: values[indices] for name, values in self._arrays.items()}
        arrays["heights_mm"] = np.where(mirrored, arrays["heights_mm"][:, :, ::-1], arrays["heights_mm"])
        batch = ColumnBatch(pillars=pillars, present=self._present[selected], **arrays)
        return batch.scale_footprint(np.sqrt(width_scale * depth_scale)[..., 0, 0])


def simulate_anatomical_variation(columns: ColumnBatch, sampler: BatchRandomSampler) -> ColumnBatch:
    """Return a copy with random size, aspect ratio and endplate shape. None of these changes is a collapse."""
    change = sampler.sample_normal(0, 0.012, 2) + sampler.sample_normal(0.02, 0.015, 2) * _CONCAVITY_PROFILE
    change += sampler.sample_normal(0.012, 0.01, 2) * CELL_Y
    columns = columns.reduce_heights(change / 2 + 0.009 * sampler.sample_smooth_noise(2))
    columns = columns.scale_footprint(np.exp(sampler.sample_normal(0.05, 0.015)))
    log_arch_scale = sampler.sample_normal(0.04, 0, 1) + 0.07 * sampler.rng.standard_normal(columns.arch.shape)
    arch = columns.arch * np.exp(log_arch_scale)
    scale = np.exp(sampler.sample_normal(0.1) - 0.03)
    sizes = {"size_mm": columns.size_mm * scale, "slice_mm": columns.slice_mm * np.exp(sampler.sample_normal(0.3))}
    return replace(columns, arch=arch.astype(np.float32), **sizes)
