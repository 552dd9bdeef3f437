"""Shape descriptors of the vertebrae in a column. They do not depend on the level names or on the voxel grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from weakref import WeakKeyDictionary

import numpy as np

from ..core import Volume, unravel_indices

POINT_COUNT = 1024
SAMPLING_SPACING_MM = 1.0  # finer masks are subsampled
BODY_SIGMA, ARCH_RADIUS = 0.27, 0.8  # as fractions of the cube root of the vertebra's volume
MAX_NEIGHBOR_DISTANCE_MM = 75.0  # more distant bodies do not contribute to the local column direction

# The centers of the occupancy bins, in mean radii: lateral (both sides together), anterior and superior.
_BIN_CENTERS = (np.linspace(0, 2.2, 6), np.linspace(-3.0, 1.2, 10), np.linspace(-1.5, 0.9, 5))
_DIRECTIONS = np.array([step for step in product((0, 1), (-1, 0, 1), (-1, 0, 1)) if any(step)], np.float32)
_ANTERIOR, _SUPERIOR = np.eye(3)[1:]
_EXTENT_OUTLIER_COUNT = 4  # the outermost points in each direction are ignored


@dataclass(frozen=True, eq=False)
class PointCloud:
    """An even sample of one vertebra's voxels."""

    points_ras: np.ndarray  # (P, 3) float32
    volume_mm3: float

    @cached_property
    def center_ras(self) -> np.ndarray:
        """The density peak (3,), which lies in the body. It is found by mean shift."""
        sigma_mm, origin_ras = BODY_SIGMA * float(np.cbrt(self.volume_mm3)), self.points_ras.mean(0)
        points = (self.points_ras - origin_ras) / sigma_mm
        half_squares = np.einsum("pi,pi->p", points, points) / 2
        log_kernel = points[::17] @ points[::3].T - half_squares[::3] - half_squares[::17, None]
        peak = points[17 * np.exp(np.maximum(log_kernel, -30)).sum(1).argmax()]
        for _ in range(6):
            weights = np.exp(np.maximum(points @ peak - half_squares - peak @ peak / 2, -30))
            peak = weights @ points / weights.sum()
        return origin_ras + sigma_mm * peak


@dataclass(frozen=True, eq=False)
class Column:
    """The vertebrae of one scan in their own frames, from cranial to caudal."""

    centers_ras: np.ndarray  # (N, 3)
    axes_ras: np.ndarray  # (N, 3, 3): the rows are right, anterior and superior
    points_mm: np.ndarray  # (N, 3, P) in those frames
    volumes_mm3: np.ndarray  # (N,)

    @property
    def distances_mm(self) -> np.ndarray:
        """The distances (N - 1,) between consecutive centers."""
        return np.linalg.norm(np.diff(self.centers_ras, axis=0), axis=1)

    @cached_property
    def radii_mm(self) -> np.ndarray:
        """The mean axial distance (N,) of each vertebra's points from its center. A collapse hardly changes it."""
        return np.maximum(np.sqrt((self.points_mm[:, :2] ** 2).sum(1)).mean(1), 1)

    def measure_body_sizes_mm(self) -> np.ndarray:
        """Return each body's axial size (N,): twice the median distance from its center of the points in front."""
        distances_mm = np.sqrt((self.points_mm[:, :2] ** 2).sum(1))
        is_in_front = self.points_mm[:, 1] >= np.minimum(self.points_mm[:, 1].max(1, keepdims=True), 0)
        return 2 * np.maximum(np.nanmedian(np.where(is_in_front, distances_mm, np.nan), axis=1), 0.5)

    def compute_features(self) -> np.ndarray:
        """Return the features (N, F): each vertebra's shape and size, and its differences from both neighbors."""
        points = self.points_mm / self.radii_mm[:, None, None]
        points[:, 0] = np.abs(points[:, 0])
        sides = np.cbrt(self.volumes_mm3) / self.radii_mm
        sizes = np.column_stack([_measure_extents(points), _measure_body(points, sides), sides])
        context = [self._compare_neighbors(sizes, step) for step in (-1, 1)]
        features = [_compute_occupancy(points), sizes.clip(-5, 5), np.log(self.radii_mm), *context]
        return np.column_stack(features).astype(np.float32)

    def _compare_neighbors(self, sizes: np.ndarray, step: int) -> np.ndarray:
        """Return the relative size and position of the vertebra `step` indices away; zeros where there is none."""
        indices = np.clip(np.arange(len(sizes)) + step, 0, len(sizes) - 1)
        offsets_mm = np.einsum("nij,nj->ni", self.axes_ras, self.centers_ras[indices] - self.centers_ras)
        distances_mm = np.linalg.norm(offsets_mm, axis=1)
        is_near = (distances_mm > 0) & (distances_mm < MAX_NEIGHBOR_DISTANCE_MM)
        differences = sizes[indices] * (self.radii_mm[indices] / self.radii_mm)[:, None] - sizes
        columns = [differences.clip(-0.6, 0.6), (offsets_mm[:, 1:] / self.radii_mm[:, None]).clip(-5, 5), is_near]
        return np.column_stack(columns) * is_near[:, None]


_cloud_cache = WeakKeyDictionary[Volume, dict[int, PointCloud]]()  # reading and the level check sample each mask


def sample_cloud(mask: Volume, point_count: int = POINT_COUNT) -> PointCloud:
    """Sample `point_count` points of a non-empty boolean `mask`. The order of its axes does not affect the result."""
    clouds = _cloud_cache.setdefault(mask, {})
    if point_count not in clouds:
        clouds[point_count] = _sample_voxels(mask.reorient_to_ras(), point_count)
    return clouds[point_count]


def _sample_voxels(mask: Volume, point_count: int) -> PointCloud:
    strides = np.maximum(SAMPLING_SPACING_MM / mask.spacing_mm + 0.01, 1).astype(int)
    voxels = mask.voxels[:: strides[0], :: strides[1], :: strides[2]]
    if not len(indices := np.flatnonzero(voxels)):
        voxels, strides, indices = mask.voxels, np.ones(3, int), np.flatnonzero(mask.voxels)
    selected = indices[np.linspace(0, len(indices) - 1, point_count).astype(int)]
    points_ras = mask.to_ras(unravel_indices(selected, voxels.shape).T * strides)
    return PointCloud(points_ras.astype(np.float32), float(len(indices) * strides.prod() * mask.voxel_mm3))


def sort_along_column(clouds: Sequence[PointCloud]) -> list[int]:
    """Return the indices of `clouds` along their principal axis, starting at its superior end."""
    centers_ras = np.array([cloud.center_ras for cloud in clouds], float)
    weights = np.array([cloud.volume_mm3 for cloud in clouds]) ** 2  # distant debris must not turn the axis
    offsets_mm = centers_ras - np.average(centers_ras, 0, weights)
    axis = np.linalg.eigh(offsets_mm.T * weights @ offsets_mm)[1][:, -1]
    return np.argsort(-offsets_mm @ axis * np.copysign(1, axis[2]), kind="stable").tolist()


def build_column(clouds: Sequence[PointCloud]) -> Column:
    """Express each of `clouds`, given from cranial to caudal, in a frame set by its neighbors and its arch."""
    centers_ras = np.array([cloud.center_ras for cloud in clouds])
    volumes_mm3 = np.array([cloud.volume_mm3 for cloud in clouds])
    offsets_mm = np.array([cloud.points_ras.T for cloud in clouds]) - centers_ras[:, :, None]

    indices, steps_mm = np.arange(len(clouds)), centers_ras[None] - centers_ras[:, None]
    is_near = np.linalg.norm(steps_mm, axis=2) < MAX_NEIGHBOR_DISTANCE_MM
    weights = np.sign(indices[:, None] - indices) * is_near * np.minimum(volumes_mm3 / np.median(volumes_mm3), 1) ** 2
    up = _normalize(np.einsum("nm,nmi->ni", weights, steps_mm) + _SUPERIOR)  # the scan's axis if there is no neighbor

    is_arch = (offsets_mm**2).sum(1) > (ARCH_RADIUS * np.cbrt(volumes_mm3)[:, None]) ** 2
    front = 0.3 * _ANTERIOR - (offsets_mm * is_arch[:, None]).mean(2)  # the scan's axis, if there is no arch
    front = _normalize(front - up * (front * up).sum(1, keepdims=True))
    axes_ras = np.stack([np.cross(front, up), front, up], axis=1).astype(np.float32)
    return Column(centers_ras, axes_ras, axes_ras @ offsets_mm, volumes_mm3)


def _compute_occupancy(points: np.ndarray) -> np.ndarray:
    """Return the square root of a soft histogram (N, bins) of `points` (N, 3, P)."""
    lateral, anterior, superior = (
        np.maximum(1 - np.abs(points[:, axis, None] - centers[:, None].astype("f4")) / float(np.diff(centers)[0]), 0)
        for axis, centers in enumerate(_BIN_CENTERS)
    )
    coronal = (lateral[:, :, None] * superior[:, None]).reshape(len(points), -1, points.shape[2])
    return np.sqrt(coronal @ anterior.transpose(0, 2, 1) / points.shape[2]).reshape(len(points), -1)


def _measure_extents(points: np.ndarray) -> np.ndarray:
    """Return the extent (N, directions) of `points` (N, 3, P) along each direction, which the processes determine."""
    index = -1 - _EXTENT_OUTLIER_COUNT
    return np.partition(_normalize(_DIRECTIONS) @ points, index, axis=2)[:, :, index]


def _measure_body(points: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Return moments (N, 8) of the points near the center, each with the dimension of a length."""
    x, y, z = points.transpose(1, 0, 2)
    weights = 1 / (1 + np.minimum((x * x + y * y) / (0.75 * sides[:, None].astype("f4")) ** 2, 100) ** 4)
    weights /= weights.sum(1, keepdims=True)
    means = [(weights * values).sum(1) for values in (x, np.abs(y), np.abs(z), y, z)]
    y = (y - means[3][:, None]) / np.maximum(means[1], 0.01)[:, None]
    tapers = [(weights * y * values).sum(1) for values in (x, np.abs(z), z)]
    return 3 * np.column_stack([*means, *tapers])


def _normalize(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + np.float32(1e-9))
