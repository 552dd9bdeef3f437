"""A mask as a smooth occupancy field on a grid of about 1 mm, independent of the mask's own voxel size."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product

import numpy as np
from scipy import ndimage

from ..core import Frame, Volume, find_bounding_box, transform_points, unravel_indices
from .components import select_main_components

WORKING_SPACING_MM = 1.1
CLOUD_SPACING_MM = 3.2
MIN_CLOUD_OCCUPANCY = 0.05  # of the fullest cell; emptier cells are omitted from the cloud
FACET_STRIDE = 5
CONTACT_MM = 1.5
PADDING = 2  # empty voxels around a mask: one for the blur, and one that stays empty
UPSAMPLED_MAX_OCCUPANCY = 254
SLICE_BLUR_SIGMA = 0.35  # in slice thicknesses

_CELL_CORNERS = np.array(list(product((0, 1), repeat=3)))
_DIAGONALS = np.array([step for step in product((1, 0, -1), repeat=3) if step > (0, 0, 0) and step.count(0) < 2])


@dataclass(frozen=True, eq=False)
class Facets:
    """A subsampled surface: points with their normals and areas."""

    points_ras: np.ndarray  # (N, 3)
    normals: np.ndarray  # (N, 3), outwards
    areas_mm2: np.ndarray  # (N,)

    def __getitem__(self, selection: np.ndarray) -> "Facets":
        points_ras, normals = select_rows(self.points_ras, selection), select_rows(self.normals, selection)
        return Facets(points_ras, normals, self.areas_mm2[selection])

    @property
    def contact_points_ras(self) -> np.ndarray:
        """The points (N, 3) just outside the surface, where an adjacent label would lie."""
        return self.points_ras + CONTACT_MM * self.normals

    def compute_distances_mm(self, point_ras: np.ndarray) -> np.ndarray:
        """Return each facet's distance (N,) from `point_ras`."""
        return compute_lengths(self.points_ras - point_ras)


@dataclass(frozen=True, eq=False)
class Solid:
    """One vertebra in each representation that morphometry needs."""

    mask: Volume  # bool, without its small and distant components
    lattice: Volume  # the mask subsampled to about 1 mm without blurring, which preserves sharp edges
    occupancy: Volume  # 0 outside, `max_occupancy` inside, half on the surface; small integers for speed
    max_occupancy: int
    surface_ijk: np.ndarray  # (N, 3) float32, on the occupancy grid
    facets: Facets
    corners_ras: np.ndarray  # (N, 3): the lattice voxels that can be convex hull vertices
    cloud: tuple[np.ndarray, np.ndarray]  # coarse interior points (N, 3) in RAS, and the volume (N,) of each in mm3
    distant_component_mm3: float  # the volume of the largest component discarded for its distance

    @cached_property
    def volume_mm3(self) -> float:
        """The total volume of the cloud."""
        return float(self.cloud[1].sum())

    @cached_property
    def lattice_ras(self) -> np.ndarray:
        """The centers (N, 3) of the lattice's foreground voxels."""
        return self.lattice.get_foreground_points_ras()

    def transform_surface(self, frame: Frame) -> np.ndarray:
        """Return the surface points (N, 3) in `frame`, as float32."""
        to_local = (frame.axes_ras @ self.occupancy.ijk_to_ras[:3]).astype(np.float32)
        to_local[:, 3] = frame.to_local(self.occupancy.ijk_to_ras[:3, 3])
        return (to_local[:, :3] @ self.surface_ijk.T + to_local[:, 3:]).T

    def sample_occupancy(self, frame: Frame, points_mm: np.ndarray) -> np.ndarray:
        """Return the occupancy (...) from 0 to 1 at `points_mm` (..., 3) in `frame`.

        This trilinear interpolation is three times as fast as scipy's.
        """
        to_ijk, values = self.occupancy.ras_to_ijk @ frame.local_to_ras, self.occupancy.voxels
        ijk = transform_points(points_mm.reshape(-1, 3), to_ijk[:3, :3], to_ijk[:3, 3]).T.astype(np.float32)
        np.minimum(np.maximum(ijk, 0, out=ijk), self._last_cell, out=ijk)  # the border is empty
        cells, strides = np.floor(ijk), _get_strides(values)
        indices = (strides.astype(float) @ cells).astype(np.intp) + (_CELL_CORNERS @ strides)[:, None]
        corners = values.ravel().take(indices).astype(np.float32)
        for weights in ijk - cells:
            low, high = corners[: len(corners) // 2], corners[len(corners) // 2 :]
            corners = low + (high - low) * weights
        return corners.reshape(points_mm.shape[:-1]) / self.max_occupancy

    @cached_property
    def _last_cell(self) -> np.ndarray:
        return np.array(self.occupancy.voxels.shape, np.float32)[:, None] - np.float32(1.001)


def build_solid(mask: Volume) -> Solid:
    """Build the solid of a tightly cropped boolean `mask`."""
    mask = mask.reorient_to_ras()
    factors = _round_factors(WORKING_SPACING_MM / mask.spacing_mm)
    counts = _pad_volume(_sum_blocks(mask, factors))
    selected_blocks, distant_count = select_main_components(counts)
    if selected_blocks is not None:
        mask = _crop_to_blocks(mask, selected_blocks[(slice(PADDING, -PADDING),) * 3], factors)
        counts = _pad_volume(_sum_blocks(mask, factors))
    lattice = counts if factors.max() == 1 else _pad_volume(_subsample_mask(mask, factors))
    occupancy, max_occupancy = _smooth_counts(counts, int(factors.prod()))
    surface_ijk = find_level_crossings(occupancy.voxels, max_occupancy // 2)
    facets, cloud = _build_facets(occupancy, surface_ijk[::FACET_STRIDE]), _build_cloud(counts, mask.voxel_mm3)
    distant_mm3 = distant_count * mask.voxel_mm3
    corners_ras = _find_corners_ras(lattice)
    return Solid(mask, lattice, occupancy, max_occupancy, surface_ijk, facets, corners_ras, cloud, distant_mm3)


def find_level_crossings(occupancy: np.ndarray, level: float) -> np.ndarray:
    """Return the float32 index coordinates (N, ndim) at which `occupancy` crosses `level` between adjacent voxels."""
    values, inside = occupancy.ravel(), occupancy.ravel() > level
    crossings = []
    for axis in range(occupancy.ndim):
        stride = occupancy[(0,) * (axis + 1)].size
        indices = (inside[:-stride] != inside[stride:]).nonzero()[0]
        points = unravel_indices(indices, occupancy.shape).astype(np.float32)
        before = values.take(indices).astype(np.float32)
        points[axis] += (level - before) / (values[stride:].take(indices) - before)
        crossings.append(points)
    return np.concatenate(crossings, axis=1).T


def select_rows(points: np.ndarray, selection: np.ndarray) -> np.ndarray:
    """Return `points[selection]` for a boolean `selection`; several times faster for column-major `points`."""
    return points.T.compress(selection, axis=1).T


def compute_lengths(vectors: np.ndarray) -> np.ndarray:
    """Return the Euclidean norms of `vectors` along the last axis."""
    return np.sqrt(vectors @ vectors if vectors.ndim == 1 else (vectors * vectors).sum(-1))


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Scale `vectors` to unit length along the last axis. A zero vector stays zero."""
    return vectors / (compute_lengths(vectors) + 1e-30)[..., None]


def _round_factors(ratios: np.ndarray) -> np.ndarray:
    return np.maximum(np.rint(ratios - 0.01), 1).astype(int)


def _get_strides(voxels: np.ndarray) -> np.ndarray:
    """Return the element strides (3,) of the C-contiguous array `voxels`."""
    _, rows, columns = voxels.shape
    return np.array([rows * columns, columns, 1])


def _regrid_volume(volume: Volume, voxels: np.ndarray, first_ijk: np.ndarray, steps: np.ndarray) -> Volume:
    """Return `voxels` on a grid that starts at `first_ijk` of `volume` and is `steps` times as coarse."""
    return Volume(voxels, volume.with_voxels_at(voxels, first_ijk).ijk_to_ras * [*steps, 1])


def _sum_blocks(volume: Volume, factors: np.ndarray) -> Volume:
    """Sum integer or boolean voxels over blocks of the size `factors`, in the smallest sufficient dtype."""
    sums = volume.voxels.view(np.uint8) if volume.voxels.dtype == bool else volume.voxels
    if factors.max() == 1:
        return Volume(sums, volume.ijk_to_ras)
    dtype = np.min_scalar_type(int(factors.prod()) * (1 if volume.voxels.dtype == bool else int(sums.max())))
    for axis in np.abs(sums.strides).argsort()[::-1]:
        if (factor := factors[axis]) > 1:
            rows = sums.swapaxes(0, axis)
            total = rows[::factor].astype(np.promote_types(dtype, sums.dtype))
            for offset in range(1, factor):
                total[: len(rows[offset::factor])] += rows[offset::factor]
            sums = total.swapaxes(0, axis)
    return _regrid_volume(volume, sums, (factors - 1) / 2, factors)


def _pad_volume(volume: Volume) -> Volume:
    """Return a C-contiguous copy with PADDING empty voxels on each side, which separate its rows when flattened."""
    voxels = np.zeros([side + 2 * PADDING for side in volume.voxels.shape], volume.voxels.dtype)
    voxels[PADDING:-PADDING, PADDING:-PADDING, PADDING:-PADDING] = volume.voxels
    return volume.with_voxels_at(voxels, np.full(3, -PADDING))


def _crop_to_blocks(mask: Volume, blocks: np.ndarray, factors: np.ndarray) -> Volume:
    """Return the part of `mask` inside the selected `blocks`, cropped tightly."""
    for axis in np.flatnonzero(factors > 1):
        blocks = blocks.repeat(factors[axis], axis)
    voxels = blocks if factors.max() == 1 else mask.voxels & blocks[tuple(map(slice, mask.voxels.shape))]
    return Volume(voxels, mask.ijk_to_ras).crop(find_bounding_box(voxels))


def _subsample_mask(mask: Volume, steps: np.ndarray) -> Volume:
    """Subsample a tight `mask` by `steps`, aligned to a foreground voxel so that the result is not empty."""
    first = np.array(np.unravel_index(mask.voxels[:1].argmax(), mask.voxels.shape)) % steps
    voxels = mask.voxels[first[0] :: steps[0], first[1] :: steps[1], first[2] :: steps[2]]
    return _regrid_volume(mask, voxels, first, steps)


def _find_corners_ras(lattice: Volume) -> np.ndarray:
    """Return the voxels (N, 3) that do not lie midway between two foreground voxels along an axis or diagonal."""
    foreground, strides = lattice.voxels.ravel().view(bool), _get_strides(lattice.voxels)
    corners = foreground.copy()
    for stride in strides:
        corners[stride:-stride] &= ~(foreground[: -2 * stride] & foreground[2 * stride :])
    indices, steps = corners.nonzero()[0], (_DIAGONALS @ strides)[:, None]
    indices = indices[~(foreground.take(indices - steps) & foreground.take(indices + steps)).any(0)]
    return lattice.to_ras(unravel_indices(indices, lattice.voxels.shape).T)


def _build_cloud(counts: Volume, voxel_mm3: float) -> tuple[np.ndarray, np.ndarray]:
    cells = _sum_blocks(counts, _round_factors(CLOUD_SPACING_MM / counts.spacing_mm))
    sums = cells.voxels.ravel()
    indices = (sums > int(MIN_CLOUD_OCCUPANCY * sums.max())).nonzero()[0]
    return cells.to_ras(unravel_indices(indices, cells.voxels.shape).T), sums[indices] * voxel_mm3


def _build_facets(occupancy: Volume, points_ijk: np.ndarray) -> Facets:
    strides, values = _get_strides(occupancy.voxels)[:, None], occupancy.voxels.ravel()
    nearest = (points_ijk.T.round().astype(int) * strides).sum(0)
    gradients = values.take(nearest - strides, mode="clip").astype(float) - values.take(nearest + strides, mode="clip")
    normals = normalize_vectors((occupancy.ras_to_ijk[:3, :3].T @ gradients).T)
    thickness_mm = np.maximum(np.abs(occupancy.ijk_to_ras[:3, :3].T @ normals.T).sum(0), 0.5)
    return Facets(occupancy.to_ras(points_ijk), normals, FACET_STRIDE * occupancy.voxel_mm3 / thickness_mm)


def _smooth_counts(counts: Volume, block_size: int) -> tuple[Volume, int]:
    """Blur `counts` with the kernel (1, 2, 1) and upsample thick axes. Return the occupancy and its maximum."""
    upsampling_factors = _round_factors(counts.spacing_mm / WORKING_SPACING_MM)
    max_occupancy = block_size * 4 ** int((upsampling_factors == 1).sum())
    occupancy = counts.voxels.astype(np.min_scalar_type(max_occupancy))
    flat = occupancy.ravel()
    for stride in _get_strides(occupancy)[upsampling_factors == 1]:
        pairs = flat[:-stride] + flat[stride:]
        np.add(pairs[:-stride], pairs[stride:], out=flat[stride:-stride])
    if upsampling_factors.max() == 1:
        return Volume(occupancy, counts.ijk_to_ras), max_occupancy
    occupancy = occupancy * np.float32(UPSAMPLED_MAX_OCCUPANCY / max_occupancy)
    for axis in np.flatnonzero(upsampling_factors > 1):
        # Multiply per slice: one large product would start BLAS threads, whose busy-waiting slows later steps.
        matrix = _build_upsampling_matrix(occupancy.shape[axis], upsampling_factors[axis])
        occupancy = occupancy @ matrix if axis == 2 else (matrix.T @ occupancy.swapaxes(axis, 1)).swapaxes(axis, 1)
    occupancy += 0.5
    first_ijk = np.where(upsampling_factors > 1, PADDING - 1.5 - 0.5 / upsampling_factors, 0)
    occupancy = occupancy.astype(np.uint8, order="C")
    return _regrid_volume(counts, occupancy, first_ijk, 1 / upsampling_factors), UPSAMPLED_MAX_OCCUPANCY


@lru_cache(256)
def _build_upsampling_matrix(count: int, factor: int) -> np.ndarray:
    """Return the matrix that upsamples `count` thick voxels, padding included, by `factor` and blurs them."""
    thick = np.eye(count, dtype=np.float32)[:, PADDING:-PADDING]
    thin = np.pad(thick.repeat(factor, 1), [(0, 0), (factor + 1, factor + 1)])
    blurred = ndimage.gaussian_filter1d(thin, SLICE_BLUR_SIGMA * factor, mode="constant", truncate=2.5)
    return ndimage.convolve1d(blurred, [0.25, 0.5, 0.25], mode="constant")
