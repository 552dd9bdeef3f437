"""Voxel grids positioned in RAS millimetres."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import ndimage


def transform_points(points: np.ndarray, matrix: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Apply `matrix` and `shift` to points (..., 3). The result is coordinate-major, which numpy processes faster."""
    points = np.asarray(points, float)
    transformed = matrix @ points.reshape(-1, 3).T
    transformed += shift[:, None]
    return transformed.T.reshape(points.shape)


def unravel_indices(flat: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return `np.unravel_index` as one array (ndim, N), in a third of its time."""
    indices = np.empty((len(shape), len(flat)), np.intp)
    for axis in range(len(shape) - 1, 0, -1):
        quotient = flat // shape[axis]
        np.subtract(flat, quotient * shape[axis], out=indices[axis])
        flat = quotient
    indices[0] = flat
    return indices


def find_bounding_box(voxels: np.ndarray) -> tuple[slice, ...]:
    """Return the box of the non-empty boolean `voxels` (I, J, K), several times faster than `ndimage.find_objects`."""
    plane = voxels.max(0)
    occupied_indices = map(np.flatnonzero, (voxels.max((1, 2)), plane.max(1), plane.max(0)))
    return tuple(slice(indices[0], indices[-1] + 1) for indices in occupied_indices)


@dataclass(frozen=True, eq=False)
class Volume:
    """A voxel array and its position in space."""

    voxels: np.ndarray  # (I, J, K)
    ijk_to_ras: np.ndarray  # (4, 4)

    @cached_property
    def ras_to_ijk(self) -> np.ndarray:
        """The inverse (4, 4) of `ijk_to_ras`."""
        return np.linalg.inv(self.ijk_to_ras)

    @cached_property
    def spacing_mm(self) -> np.ndarray:
        """The voxel size (3,) along each index axis."""
        return np.sqrt((self.ijk_to_ras[:3, :3] ** 2).sum(0))

    @cached_property
    def voxel_mm3(self) -> float:
        """The volume of one voxel."""
        return float(abs(np.linalg.det(self.ijk_to_ras[:3, :3])))

    @cached_property
    def bounds_ras(self) -> np.ndarray:
        """The minimum and maximum corner (2, 3) of the bounding box of the voxel centres."""
        edges_mm = self.ijk_to_ras[:3, :3] * np.subtract(self.voxels.shape, 1)
        return self.ijk_to_ras[:3, 3] + [np.minimum(edges_mm, 0).sum(1), np.maximum(edges_mm, 0).sum(1)]

    def to_ras(self, points_ijk: np.ndarray) -> np.ndarray:
        """Convert index coordinates (..., 3) to RAS."""
        return transform_points(points_ijk, self.ijk_to_ras[:3, :3], self.ijk_to_ras[:3, 3])

    def to_ijk(self, points_ras: np.ndarray) -> np.ndarray:
        """Convert RAS points (..., 3) to continuous index coordinates."""
        return transform_points(points_ras, self.ras_to_ijk[:3, :3], self.ras_to_ijk[:3, 3])

    def get_foreground_points_ras(self) -> np.ndarray:
        """Return the centres (N, 3) of the non-zero voxels."""
        return self.to_ras(unravel_indices(np.flatnonzero(self.voxels != 0), self.voxels.shape).T)

    def with_voxels_at(self, voxels: np.ndarray, first_ijk: np.ndarray) -> "Volume":
        """Return a volume of `voxels` on this grid, whose first voxel has the index `first_ijk`."""
        ijk_to_ras = self.ijk_to_ras.copy()
        ijk_to_ras[:3, 3] = ijk_to_ras[:3, 3] + ijk_to_ras[:3, :3] @ first_ijk
        return Volume(voxels, ijk_to_ras)

    def crop(self, box: tuple[slice, ...]) -> "Volume":
        """Return a view of the voxels in `box`, at their original position."""
        return self.with_voxels_at(self.voxels[box], np.array([side.start or 0 for side in box]))

    def reorient_to_ras(self) -> "Volume":
        """Permute and flip the axes to be closest to RAS, so that results do not depend on the file's axis order."""
        directions = self.ijk_to_ras[:3, :3] / self.spacing_mm
        order = np.abs(directions).argmax(axis=0).argsort(kind="stable")
        signs = np.where(directions[:, order].diagonal() < 0, -1, 1)
        voxels = self.voxels.transpose(order)[:: signs[0], :: signs[1], :: signs[2]]
        ijk_to_ras = self.ijk_to_ras[:, [*order, 3]] * [*signs, 1]
        return Volume(voxels, ijk_to_ras).with_voxels_at(voxels, (signs < 0) * (1 - np.array(voxels.shape)))

    def contains(self, points_ras: np.ndarray) -> np.ndarray:
        """Return whether each point (..., 3) lies in a non-zero voxel."""
        return self._sample_nearest(points_ras, False, bool)

    def sample(self, points_ras: np.ndarray, outside: float = 0.0, order: int = 1) -> np.ndarray:
        """Interpolate float32 values (...) at points (..., 3).

        Args:
            points_ras: The sample positions.
            outside: The value beyond the grid.
            order: The spline order; 0 is nearest neighbour.
        """
        if order == 0:
            return self._sample_nearest(points_ras, outside, np.float32)
        points_ijk = self.to_ijk(points_ras.reshape(-1, 3)).T
        is_near = ((points_ijk > -1) & (points_ijk < np.array(self.voxels.shape)[:, None])).all(0)
        near_ijk, values = points_ijk.compress(is_near, axis=1), np.full(is_near.shape, outside, np.float32)
        values[is_near] = ndimage.map_coordinates(self.voxels, near_ijk, np.float32, order, "grid-constant", outside)
        return values.reshape(points_ras.shape[:-1])

    def _sample_nearest(self, points_ras: np.ndarray, outside: float, dtype: type) -> np.ndarray:
        ijk = np.floor(self.to_ijk(points_ras.reshape(-1, 3)).T + 0.5)
        inside = ((ijk >= 0) & (ijk < np.array(self.voxels.shape)[:, None])).all(0)
        values: np.ndarray = np.full(len(inside), outside, dtype)
        values[inside] = self.voxels[tuple(ijk.compress(inside, axis=1).astype(np.intp))]
        return values.reshape(points_ras.shape[:-1])


@dataclass(frozen=True, eq=False)
class VertebraMask:
    """The voxels that carry one level's label, without distant specks."""

    level: str  # one of levels.LEVELS
    volume: Volume  # bool, cropped tightly, never empty
    level_confidence: float | None = None  # set if `level` was identified from the anatomy, and not given
    is_uncertain: bool = False  # its segmenter could not outline the body reliably, so it is not assessed
    is_locked: bool = False  # a reader has corrected it, so it is measured as it is and never repaired


@dataclass(frozen=True, eq=False)
class Segmentation:
    """A segmenter's output."""

    label_map: Volume  # on the CT's grid
    names: dict[int, str]  # by label value
    level_confidences: dict[str, float] = field(default_factory=dict)  # by level, if the segmenter estimates them
