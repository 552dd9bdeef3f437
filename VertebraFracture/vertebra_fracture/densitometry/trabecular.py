"""The trabecular region of a body in which density is measured, excluding sclerotic bone islands."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median

import numpy as np
from scipy import ndimage

from ..core import Body, Volume

INTERIOR_SPACING_MM = 1.5
CORTEX_MARGIN_MM, FOREIGN_MARGIN_MM, MIN_REGION_MM3 = 4.0, 6.0, 300
VEIN_DEPTH_FRACTION = 0.25  # the posterior part that holds the basivertebral vein
GAS_HU, CEMENT_HU = -400, 1000
ISLAND_EXCESS_HU, ISLAND_EXCESS_FRACTION = 160, 0.7  # an island exceeds the baseline by both
MAX_ISLAND_FRACTION = 0.25  # of the region; with more, the body is sclerotic
BASELINE_NEIGHBOR_COUNT = 2  # on each side


@dataclass(frozen=True, eq=False)
class BodyInterior:
    """The CT resampled on a grid (X, Y, Z) in a body's frame.

    Its extent comes from the body's geometry rather than the mask, which may exclude cement.
    """

    points_mm: np.ndarray  # (X, Y, Z, 3)
    inset_mm: np.ndarray  # the distance to the nearest wall or endplate, positive inside
    hu: np.ndarray  # 0 outside the body, NaN where the CT has no voxel
    region: np.ndarray  # bool: trabecular bone, including bone islands
    bone_hu_ratio: float = 1.0  # against 120 kVp; it scales the thresholds for cement and bone islands

    @property
    def is_covered(self) -> bool:
        """Whether the CT covers the whole body."""
        return bool(np.isfinite(self.hu).all())

    @property
    def is_measurable(self) -> bool:
        """Whether the body is covered and the region holds at least MIN_REGION_MM3."""
        return self.is_covered and self.region.sum() * INTERIOR_SPACING_MM**3 >= MIN_REGION_MM3

    @cached_property
    def smoothed_hu(self) -> np.ndarray:
        """The region's values (N,) after a 3 x 3 x 3 mean filter."""
        weights = self.region.astype(np.float32)
        sums, counts = (ndimage.uniform_filter(values, 3)[self.region] for values in (self.hu * weights, weights))
        return sums / counts

    @cached_property
    def baseline_hu(self) -> float:
        """The lower quartile of `smoothed_hu`, which is robust to bone islands."""
        return float(np.partition(self.smoothed_hu, quartile_index := len(self.smoothed_hu) // 4)[quartile_index])


def sample_interior(body: Body, mask: Volume, ct: Volume, bone_hu_ratio: float = 1.0) -> BodyInterior:
    """Resample `ct` inside `body`, and select the trabecular region within `mask`."""
    half_mm = np.array([body.width_mm, body.depth_mm, body.heights_mm.max()]) / 2
    axes = (np.arange(-half, half, INTERIOR_SPACING_MM) for half in half_mm)
    points_mm = np.stack(np.meshgrid(*axes, indexing="ij", copy=False), axis=-1)
    columns_mm, z_mm = points_mm[:, :, :1, :2], points_mm[..., 2]
    lower_mm, upper_mm = _sample_endplates_mm(body, columns_mm)
    to_wall_mm = (1 - np.linalg.norm(columns_mm / half_mm[:2], axis=-1)) * half_mm[:2].min()
    inset_mm = np.minimum(to_wall_mm, np.minimum(upper_mm - z_mm, z_mm - lower_mm))

    inside, hu = inset_mm >= INTERIOR_SPACING_MM, np.zeros(inset_mm.shape, np.float32)
    points_ras = body.frame.to_ras(points_mm.reshape(-1, 3).compress(inside.ravel(), axis=0))
    hu[inside] = ct.sample(points_ras, np.nan, order=0)
    region = (inset_mm >= CORTEX_MARGIN_MM) & (points_mm[..., 1] > _get_posterior_limit_mm(body))
    region[inside] &= mask.contains(points_ras)
    is_foreign, cement_hu = hu < GAS_HU, CEMENT_HU * bone_hu_ratio
    if (dense := hu >= cement_hu)[region].any():  # isolated dense voxels are noise or cortex
        is_foreign |= dense & (ndimage.uniform_filter(np.nan_to_num(hu), 3) >= cement_hu)
    if is_foreign.any():
        region &= ndimage.distance_transform_edt(~is_foreign, INTERIOR_SPACING_MM) >= FOREIGN_MARGIN_MM
    return BodyInterior(points_mm, inset_mm, hu, region, bone_hu_ratio)


def exclude_bone_islands(interiors: Sequence[BodyInterior]) -> list[np.ndarray | None]:
    """Return each region (X, Y, Z) without its bone islands, or None for a sclerotic body.

    `interiors` must be measurable and in cranial-to-caudal order.
    """
    regions: list[np.ndarray | None] = []
    for i, interior in enumerate(interiors):
        neighbors = interiors[max(i - BASELINE_NEIGHBOR_COUNT, 0) : i + BASELINE_NEIGHBOR_COUNT + 1]
        baseline_hu = min(interior.baseline_hu, median(neighbor.baseline_hu for neighbor in neighbors))
        excess_hu = max(ISLAND_EXCESS_HU * interior.bone_hu_ratio, ISLAND_EXCESS_FRACTION * baseline_hu)
        islands = interior.smoothed_hu > baseline_hu + excess_hu
        region = interior.region.copy()
        region[interior.region] = ~islands
        regions.append(region if islands.mean() <= MAX_ISLAND_FRACTION else None)
    return regions


def compute_region_outlines_ras(body: Body) -> tuple[np.ndarray, np.ndarray]:
    """Return the region's closed outlines (N, 3) in the mid-sagittal plane and in the axial plane at half height."""
    half_mm = np.array([body.width_mm, body.depth_mm]) / 2
    half_mm *= max(1 - CORTEX_MARGIN_MM / half_mm.min(), 0)
    angles = np.linspace(0, 2 * np.pi, 49)
    ring_mm = np.c_[half_mm[0] * np.sin(angles), np.maximum(half_mm[1] * np.cos(angles), _get_posterior_limit_mm(body))]
    line_mm = np.linspace((0, ring_mm[:, 1].min()), (0, half_mm[1]), 9)
    lower_mm, upper_mm = _sample_endplates_mm(body, line_mm)
    margin_mm = np.minimum(CORTEX_MARGIN_MM, (upper_mm - lower_mm) / 2)
    top_mm, bottom_mm = np.c_[line_mm, upper_mm - margin_mm], np.c_[line_mm, lower_mm + margin_mm]
    axial_mm = np.c_[ring_mm, np.full(len(angles), np.mean([lower_mm, upper_mm]))]
    return body.frame.to_ras(np.concatenate([top_mm, bottom_mm[::-1], top_mm[:1]])), body.frame.to_ras(axial_mm)


def _get_posterior_limit_mm(body: Body) -> float:
    return (VEIN_DEPTH_FRACTION - 0.5) * body.depth_mm


def _sample_endplates_mm(body: Body, columns_mm: np.ndarray) -> list[np.ndarray]:
    """Return the z (...) of the lower and upper endplates at `columns_mm` (..., 2), by nearest-neighbor lookup."""
    z_mm = []
    for plate_mm in (body.lower_mm.reshape(-1, 3), body.upper_mm.reshape(-1, 3)):
        similarity = columns_mm.reshape(-1, 2) @ plate_mm[:, :2].T - (plate_mm[:, :2] ** 2).sum(1) / 2
        z_mm.append(plate_mm[similarity.argmax(1), 2].reshape(columns_mm.shape[:-1]))
    return z_mm
