"""The fit of masks to a CT. On the matching CT, their surface has cortex just inside and soft tissue just outside."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from ..core import Volume

DEPTHS_MM = np.arange(-4.5, 6.1, 1.5)  # along the normal, from inside to outside
SCAN_LINE_SPACING_MM = 4.0  # between the voxel lines that are searched for the surface
POINTS_PER_MASK, POINTS_PER_SCAN, MIN_POINT_COUNT = 96, 600, 40
PERTURBATION_MM, SEARCH_RADIUS_MM, SEARCH_STEP_MM = 2.0, 12.0, 3.0
# Minimum scores without and with a shift. A shift search and a small mask count both make chance matches likelier.
MANY_MASKS_COUNT, MIN_SCORES_MANY_MASKS, MIN_SCORES_FEW_MASKS = 3, (0.42, 0.58), (0.5, 0.7)
MIN_SCORE_GAIN, MIN_MASK_SCORE = 0.08, 0.2
MIN_OFFSET_MM = 2.5  # a smaller offset leaves the measured region clear of the cortex

_CUBE_OFFSETS = np.array(list(product((0, -1, 1), repeat=3)), float)  # the zero offset comes first
_DIRECTIONS = _CUBE_OFFSETS[1:] / np.linalg.norm(_CUBE_OFFSETS[1:], axis=1, keepdims=True)
_PERTURBATIONS_MM = PERTURBATION_MM * _CUBE_OFFSETS[np.abs(_CUBE_OFFSETS).sum(1) <= 1]


@dataclass(frozen=True, eq=False)
class MaskFit:
    """The fit of masks to a CT that covers at least some of them."""

    profiles_hu: np.ndarray  # (N, DEPTHS_MM), across the unshifted mask surfaces
    score: float  # from -1 to 1
    best_score: float  # after the best shift
    shift_ras: np.ndarray  # (3,): the best shift of the masks
    mask_scores: dict[int, float]  # by mask index, for masks with MIN_POINT_COUNT points inside the CT

    @property
    def misaligned_indices(self) -> list[int]:
        """The indices of the masks that do not follow the bone."""
        return [i for i, score in self.mask_scores.items() if score < MIN_MASK_SCORE]

    @property
    def _min_scores(self) -> tuple[float, float]:
        return MIN_SCORES_MANY_MASKS if len(self.mask_scores) >= MANY_MASKS_COUNT else MIN_SCORES_FEW_MASKS

    @property
    def is_offset(self) -> bool:
        """Whether the masks belong to this CT but are displaced by at least MIN_OFFSET_MM."""
        is_better = self.best_score >= self.score + MIN_SCORE_GAIN and not self.is_of_another_ct
        return is_better and bool(np.linalg.norm(self.shift_ras) >= MIN_OFFSET_MM)

    @property
    def is_of_another_ct(self) -> bool:
        """Whether the masks fail to follow the bone both without a shift and with the best shift."""
        return self.score < self._min_scores[0] and self.best_score < self._min_scores[1]


def measure_mask_fit(masks: Sequence[Volume], ct: Volume) -> MaskFit | None:
    """Measure how well `masks` fit `ct`. Return None if `ct` covers fewer than MIN_POINT_COUNT surface points."""
    normals = [_sample_normals_ras(mask, max(POINTS_PER_MASK, POINTS_PER_SCAN // len(masks))) for mask in masks]
    mask_indices = np.repeat(range(len(masks)), list(map(len, normals)))
    normals_ras = np.concatenate([np.empty((0, len(DEPTHS_MM), 3)), *normals])
    profiles_hu = ct.sample(normals_ras, np.nan)
    covered = np.isfinite(profiles_hu).all(1)
    if covered.sum() < MIN_POINT_COUNT:
        return None
    normals_ras, profiles_hu, mask_indices = normals_ras[covered], profiles_hu[covered], mask_indices[covered]
    mask_profiles_hu = [profiles_hu[mask_indices == i] for i in range(len(masks))]
    mask_scores = {i: float(_score_profiles(hu)) for i, hu in enumerate(mask_profiles_hu) if len(hu) >= MIN_POINT_COUNT}

    score = float(_score_profiles(profiles_hu))
    perturbed_scores = _score_shifts(normals_ras, ct, _PERTURBATIONS_MM, 300)
    if score >= MIN_SCORES_MANY_MASKS[1] and perturbed_scores.max() < perturbed_scores[0] + MIN_SCORE_GAIN / 2:
        return MaskFit(profiles_hu, score, score, np.zeros(3), mask_scores)
    shift_ras = _find_best_shift(normals_ras, ct)
    best_score = float(_score_profiles(ct.sample(normals_ras + shift_ras, np.nan)))
    return MaskFit(profiles_hu, score, best_score, shift_ras, mask_scores)


def _sample_normals_ras(mask: Volume, count: int) -> np.ndarray:
    """Return points (N, DEPTHS_MM, 3) along the normals at up to `count` random locations on the surface of `mask`."""
    strides, crossings = np.maximum(np.round(SCAN_LINE_SPACING_MM / mask.spacing_mm), 1).astype(int), []
    for axis, is_axis in enumerate(np.eye(3, dtype=bool)):
        steps = np.where(is_axis, 1, strides)
        edges = np.diff(mask.voxels[:: steps[0], :: steps[1], :: steps[2]], axis=axis, prepend=False, append=False)
        crossings.append(np.transpose(np.unravel_index(np.flatnonzero(edges), edges.shape)) * steps - is_axis / 2)
    points_ijk = np.concatenate(crossings)
    points_ras = mask.to_ras(points_ijk[np.random.default_rng(0).permutation(len(points_ijk))[:count]])
    radius_mm = max(3.0, 0.8 * mask.spacing_mm.max())
    outwards = -mask.sample(points_ras[:, None] + radius_mm * _DIRECTIONS, order=0) @ _DIRECTIONS
    lengths = np.linalg.norm(outwards, axis=1, keepdims=True)
    has_normal = lengths[:, 0] > 3  # a flat surface gives over 6; a thin process has no clear normal
    return points_ras[has_normal, None] + (outwards[has_normal] / lengths[has_normal])[:, None] * DEPTHS_MM[:, None]


def _score_profiles(profiles_hu: np.ndarray) -> np.ndarray:
    """Return the fraction (...) of `profiles_hu` (..., N, DEPTHS_MM) that fall outward, minus the fraction that rise.

    The drop is evaluated at the best common depth, so a uniformly dilated or eroded mask still fits.
    """
    inner_hu = (profiles_hu[..., :-3] + profiles_hu[..., 1:-2]) / 2
    return np.nan_to_num(np.sign(inner_hu - profiles_hu[..., 3:])).mean(-2).max(-1)


def _score_shifts(
    normals_ras: np.ndarray, ct: Volume, shifts_ras: np.ndarray, count: int, order: int = 1
) -> np.ndarray:
    """Return the score (N,) of each of `shifts_ras` (N, 3), using up to `count` of the normals."""
    subset_ras = normals_ras[:: math.ceil(len(normals_ras) / count)]
    return _score_profiles(ct.sample(subset_ras + shifts_ras[:, None, None], np.nan, order))


def _find_best_shift(normals_ras: np.ndarray, ct: Volume) -> np.ndarray:
    """Return the shift (3,) with the highest score, by a coarse-to-fine search."""
    shifts_ras = np.array(list(product(np.arange(-SEARCH_RADIUS_MM, SEARCH_RADIUS_MM + 1, SEARCH_STEP_MM), repeat=3)))
    shifts_ras = shifts_ras[np.linalg.norm(shifts_ras, axis=1) <= SEARCH_RADIUS_MM + SEARCH_STEP_MM / 2]
    shift_ras = shifts_ras[_score_shifts(normals_ras, ct, shifts_ras, 150, order=0).argmax()]
    for step_mm in (1.5, 1.0, 0.5):
        shifts_ras = shift_ras + step_mm * _CUBE_OFFSETS
        shift_ras = shifts_ras[_score_shifts(normals_ras, ct, shifts_ras, 600).argmax()]
    return shift_ras
