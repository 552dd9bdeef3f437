"""The voxel grid of a patch in the body frame."""

from dataclasses import dataclass

import numpy as np

from ...core import Frame, Volume

PATCH_SHAPE = (96, 64, 80)
PATCH_AXES = (1, 2, 0)  # a patch's axes point anterior, superior and right
PADDING_HU = -1000


@dataclass(frozen=True)
class PatchGrid:
    """The geometry of a patch. Unit coordinates follow its axes and are -1 and 1 at its faces."""

    shape: tuple[int, int, int]
    voxel_mm: float
    center_mm: tuple[float, float, float]

    def scale_extent(self, factor: float) -> "PatchGrid":
        """Return a grid of the same shape whose extent is `factor` times as large."""
        right, anterior, superior = (factor * mm for mm in self.center_mm)
        return PatchGrid(self.shape, factor * self.voxel_mm, (right, anterior, superior))

    @property
    def ijk_to_mm(self) -> np.ndarray:
        """The affine (4, 4) from voxel indices to the body's frame."""
        return self._build_affine(np.ones(3), (np.array(self.shape) - 1) / 2)

    @property
    def unit_to_mm(self) -> np.ndarray:
        """The affine (4, 4) from unit coordinates to the body's frame."""
        return self._build_affine(np.array(self.shape) / 2, np.zeros(3))

    def _build_affine(self, voxels_per_step: np.ndarray, center_coordinates: np.ndarray) -> np.ndarray:
        matrix = np.eye(4)
        matrix[:3, :3] = self.voxel_mm * np.eye(3)[:, PATCH_AXES] * voxels_per_step
        matrix[:3, 3] = self.center_mm - matrix[:3, :3] @ center_coordinates
        return matrix


# Centered posterior and inferior to the body, to include the processes.
VERTEBRA_GRID = PatchGrid(PATCH_SHAPE, 1.5, (0.0, -25.0, -8.0))


def create_patch_volume(voxels: np.ndarray, frame: Frame, grid: PatchGrid = VERTEBRA_GRID) -> Volume:
    """Return `voxels` as a volume in RAS, on `grid` in the body `frame`."""
    return Volume(voxels, frame.local_to_ras @ grid.ijk_to_mm)


def sample_intensity_patch(ct: Volume, frame: Frame, grid: PatchGrid = VERTEBRA_GRID) -> np.ndarray:
    """Resample the CT to `grid` in the body `frame`, as int16 Hounsfield units with air outside the scan."""
    patch = create_patch_volume(np.empty(grid.shape, np.int16), frame, grid)
    if ct.voxels.shape == grid.shape and np.array_equal(ct.ijk_to_ras, patch.ijk_to_ras):
        return ct.voxels  # already a patch, as stored in a data set
    values_hu = ct.sample(patch.to_ras(np.moveaxis(np.indices(grid.shape), 0, -1)), outside=PADDING_HU)
    return np.nan_to_num(values_hu, nan=PADDING_HU).clip(-1024, 3071).round().astype(np.int16)
