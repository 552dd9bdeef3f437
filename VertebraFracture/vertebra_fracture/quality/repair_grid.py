"""The repair network's grid: 2 mm voxels along a mask's own voxel axes, so that resampling is separable."""

from dataclasses import dataclass
from functools import cached_property
from itertools import permutations

import numpy as np

from ..core import Volume
from ..models.repair_network import VOXEL_MM

_AXIS_ORDERS = np.array(list(permutations(range(3))))  # scipy.optimize would take 60 ms to import


@dataclass(frozen=True, eq=False)
class GridBlock:
    """A box of values on the grid. Grid index `i` lies at `i * VOXEL_MM` from the grid's origin."""

    values: np.ndarray  # (X, Y, Z) float32
    start: np.ndarray  # (3,) the grid index of values[0, 0, 0]

    @cached_property
    def stop(self) -> np.ndarray:
        return self.start + self.values.shape

    def add_to(self, target: np.ndarray, target_start: np.ndarray) -> None:
        """Add the values that lie inside `target`, whose first voxel has the grid index `target_start`."""
        low, high = np.maximum(self.start, target_start), np.minimum(self.stop, target_start + target.shape)
        if (low < high).all():
            target[get_box(low - target_start, high - target_start)] += self.values[
                get_box(low - self.start, high - self.start)
            ]


def get_box(start: np.ndarray, stop: np.ndarray) -> tuple[slice, ...]:
    """Return the slices from `start` (3,) to `stop` (3,)."""
    return tuple(map(slice, start.tolist(), stop.tolist()))


def reorient_volume(volume: Volume, axes_ras: np.ndarray) -> Volume:
    """Return a view of `volume` whose voxel axes are permuted and flipped to follow the rows of `axes_ras` (3, 3)."""
    cosines = axes_ras @ volume.ijk_to_ras[:3, :3] / volume.spacing_mm
    order = _AXIS_ORDERS[np.abs(cosines)[range(3), _AXIS_ORDERS].sum(1).argmax()]
    signs = np.where(cosines[range(3), order] < 0, -1, 1)
    voxels = volume.voxels.transpose(order)[:: signs[0], :: signs[1], :: signs[2]]
    ijk_to_ras = volume.ijk_to_ras[:, [*order, 3]] * [*signs, 1]
    return Volume(voxels, ijk_to_ras).with_voxels_at(voxels, (signs < 0) * (1 - np.array(voxels.shape)))


def apply_separable(values: np.ndarray, matrices: list[np.ndarray]) -> np.ndarray:
    """Apply one matrix (output size, input size) along each axis of `values`."""
    first, second, third = (matrix.astype(np.float32) for matrix in matrices)
    return np.moveaxis(first @ np.moveaxis(second @ (values @ third.T), 0, 1), 0, 1)


class RepairGrid:
    """The grid of masks that share their voxel axes."""

    def __init__(self, reference: Volume, axes_ras: np.ndarray) -> None:
        """Take the voxel axes of `reference` that are closest to `axes_ras`: right, anterior and superior."""
        reference = reorient_volume(reference, axes_ras)
        self.axes_ras = (reference.ijk_to_ras[:3, :3] / reference.spacing_mm).T
        self.index_to_ras = reference.ijk_to_ras * [*(VOXEL_MM / reference.spacing_mm), 1]
        self.index_to_ras[:3, 3] += (VOXEL_MM - reference.spacing_mm) / 2 @ self.axes_ras
        self._ras_to_index = np.linalg.inv(self.index_to_ras)

    def is_aligned_with(self, volume: Volume) -> bool:
        """Return whether the voxel axes of `volume` are the grid's, in any order."""
        steps = np.abs(self._ras_to_index[:3, :3] @ volume.ijk_to_ras[:3, :3])
        return bool((steps.max(0) > 0.999 * steps.sum(0)).all())

    def get_positions(self, volume: Volume) -> list[np.ndarray]:
        """Return the grid coordinates of a reoriented volume's voxel centers along each axis."""
        matrix = self._ras_to_index @ volume.ijk_to_ras
        return [matrix[axis, 3] + matrix[axis, axis] * np.arange(size) for axis, size in enumerate(volume.voxels.shape)]

    def downsample_mask(self, mask: Volume) -> GridBlock:
        """Return the fraction of each grid voxel that the boolean `mask` covers."""
        mask = reorient_volume(mask, self.axes_ras)
        starts, matrices = [], []
        for positions, half in zip(self.get_positions(mask), mask.spacing_mm / VOXEL_MM / 2, strict=True):
            cells = np.arange(np.floor(positions[0] - half + 0.501), np.ceil(positions[-1] + half + 0.499))[:, None]
            overlaps = np.minimum(positions + half, cells + 0.5) - np.maximum(positions - half, cells - 0.5)
            starts.append(int(cells[0, 0]))
            matrices.append(overlaps.clip(0))
        return GridBlock(apply_separable(mask.voxels.astype(np.float32, order="C"), matrices), np.array(starts))

    def upsample_block(self, block: GridBlock, target: Volume) -> np.ndarray:
        """Interpolate `block` linearly at the voxels of the reoriented volume `target`. It is 0 outside."""
        matrices = [
            (1 - np.abs(positions[:, None] - np.arange(start, stop))).clip(0)
            for positions, start, stop in zip(self.get_positions(target), block.start, block.stop, strict=True)
        ]
        return apply_separable(block.values, matrices)

    def pad_to_block(self, mask: Volume, block: GridBlock) -> Volume:
        """Return `mask`, reoriented and padded so that it covers `block`."""
        mask = reorient_volume(mask, self.axes_ras)
        corners_ijk = mask.to_ijk(self.to_ras(np.array([block.start, block.stop - 1]))).round().astype(int)
        before, after = (-corners_ijk[0]).clip(0), (corners_ijk[1] + 1 - mask.voxels.shape).clip(0)
        return mask.with_voxels_at(np.pad(mask.voxels, np.stack([before, after], axis=1)), -before)

    def to_ras(self, indices: np.ndarray) -> np.ndarray:
        """Convert grid indices (..., 3) to RAS."""
        return indices @ self.index_to_ras[:3, :3].T + self.index_to_ras[:3, 3]
