"""The repair network's input: one crop around each label's body."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..core import VertebraMask, Volume
from ..models.repair_network import BODY_OFFSET_MM, BODY_REGIONS, CROP_SIZE, VOXEL_MM
from ..morphometry import get_level_rank, measure_candidates
from .repair_centers import estimate_axes, find_peaks, select_centers
from .repair_grid import GridBlock, RepairGrid


@dataclass(frozen=True, eq=False)
class RepairCrops:
    """The crops of N masks."""

    masks: Sequence[VertebraMask]
    grid: RepairGrid
    starts: np.ndarray  # (N, 3): the grid index of each crop's first voxel
    values: np.ndarray  # (N, 3, 40, 40, 40): the mask, all other masks, and zeros for the CT
    distant_fractions: np.ndarray  # (N,): of each mask's volume, above and below its crop

    def measure_contacts_mm2(self) -> np.ndarray:
        """Return the area (N,) over which each body touches another label from above or below."""
        own, others = (self.values[:, channel, *BODY_REGIONS[0]] for channel in (0, 1))
        in_contact = (own[..., 1:] * others[..., :-1] + own[..., :-1] * others[..., 1:]).sum(3) > 0.6
        return in_contact.sum((1, 2)) * VOXEL_MM**2

    def fill_cavities(self) -> tuple[np.ndarray, np.ndarray]:
        """Fill what each body encloses in a sagittal section, which a collapse cannot cause.

        Returns:
            The filled crops, shaped like `values`, and the volume (N,) of the cavities in mm3.
        """
        filled = self.values.copy(order="K")
        own, others = (filled[:, channel, BODY_REGIONS[0][0]] for channel in (0, 1))
        sections = np.pad(own.reshape(-1, CROP_SIZE, CROP_SIZE) < 0.5, [(0, 0), (1, 1), (1, 1)], constant_values=True)
        labels = ndimage.label(sections, np.pad(np.ones((1, 3, 3)), [(1, 1), (0, 0), (0, 0)]))[0]
        is_cavity = (sections & (labels != labels[:, :1, :1]))[:, 1:-1, 1:-1].reshape(own.shape)
        is_cavity[:, :, : BODY_REGIONS[0][1].start] = False
        volumes_mm3 = is_cavity.sum((1, 2, 3)) * VOXEL_MM**3
        for index in np.flatnonzero(volumes_mm3):
            region = ndimage.binary_dilation(is_cavity[index], np.ones((1, 3, 3)))  # with its partly filled wall
            own[index][region], others[index][region] = 1, 0
        return filled, volumes_mm3

    def sample_ct(self, ct: Volume, index: int) -> np.ndarray:
        """Return the CT (40, 40, 40) in the crop at `index`, with NaN outside the scan."""
        grid_indices = np.moveaxis(np.indices([CROP_SIZE] * 3), 0, -1) + self.starts[index]
        return ct.sample(self.grid.to_ras(grid_indices), np.nan)


def build_crops(targets: Sequence[VertebraMask], masks: Sequence[VertebraMask]) -> RepairCrops:
    """Return the crops of `targets`, which are sorted from head to foot, among `masks` with the same voxel axes."""
    grid = RepairGrid(targets[0].volume, np.eye(3))
    blocks = {mask: grid.downsample_mask(mask.volume) for mask in masks}
    peaks = [find_peaks(blocks[mask]) for mask in targets]
    if len(targets) > 1:
        axes_ras = estimate_axes(peaks) @ grid.axes_ras
    else:  # no column gives the direction, so the vertebra's shape must
        axes_ras = measure_candidates(targets).candidates[0].initial_frame.axes_ras
    anatomical_grid = RepairGrid(targets[0].volume, axes_ras)
    if not np.allclose(anatomical_grid.axes_ras, grid.axes_ras):  # the header's orientation is not the patient's
        grid = anatomical_grid
        blocks = {mask: grid.downsample_mask(mask.volume) for mask in masks}
        peaks = [find_peaks(blocks[mask]) for mask in targets]
    levels = [mask.level for mask in masks]
    centers = select_centers(peaks, [get_level_rank(mask.level, levels) for mask in targets])
    starts = centers - CROP_SIZE // 2 - np.divide(BODY_OFFSET_MM, VOXEL_MM).astype(int)

    values = np.zeros((len(targets), *[CROP_SIZE] * 3, 3), np.float32).transpose(0, 4, 1, 2, 3)  # channels last
    for crop, target, start in zip(values, targets, starts, strict=True):
        for mask, block in blocks.items():
            block.add_to(crop[int(mask is not target)], start)
    np.minimum(values[:, 1], 1 - values[:, 0], out=values[:, 1])
    fractions = [_measure_distant_fraction(blocks[mask], start) for mask, start in zip(targets, starts, strict=True)]
    return RepairCrops(targets, grid, starts, values, np.array(fractions))


def _measure_distant_fraction(block: GridBlock, start: np.ndarray) -> float:
    profile, heights = block.values.sum((0, 1)), np.arange(block.start[2], block.stop[2]) - start[2]
    return float(profile[(heights < 0) | (heights >= CROP_SIZE)].sum() / profile.sum())
