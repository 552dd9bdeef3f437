"""Resamples clean masks and their CTs into templates."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from vertebra_fracture.core import LEVELS, InputError, VertebraMask, Volume, find_lowest_height
from vertebra_fracture.inputs import read_ct, read_vertebrae
from vertebra_fracture.models.repair_network import normalize_ct
from vertebra_fracture.morphometry import Sample, Vertebra, assemble_spine, measure_candidates
from vertebra_fracture.quality import MaskChecker

from ..common import create_progress_bar
from ..data import TrainingScan
from .templates import FULL_SCALE, TEMPLATE_CENTER_MM, TEMPLATE_SIZE, TEMPLATE_VOXEL_MM, Templates
from .training import FRACTURE_LOSS

NEIGHBOR_COUNT = 3  # on each side
POOLING_MM = 1.2  # finer voxels are averaged before interpolation
SYNTHETIC_DISC_MM, SYNTHETIC_LORDOSIS_DEG = (7, 12), (0, 10)

_INDEX_TO_BODY = np.diag([*[TEMPLATE_VOXEL_MM] * 3, 1.0])
_INDEX_TO_BODY[:3, 3] = np.array(TEMPLATE_CENTER_MM) - (TEMPLATE_SIZE - 1) / 2 * TEMPLATE_VOXEL_MM


def prepare_templates(scans: Sequence[TrainingScan], labels: str | None = None) -> Templates:
    """Return a template of each assessable vertebra in `scans`, whose masks must be correct.

    Raises:
        InputError: No vertebra can be assessed.
    """
    rng = np.random.default_rng(0)
    rows: list[tuple[Tensor, ...]] = []
    for scan in create_progress_bar(iterable=scans, desc="Preparing", unit="scan"):
        if scan.mask:
            rows += _prepare_scan(read_vertebrae(scan.mask, labels), scan.ct and read_ct(scan.ct), rng)
    if not rows:
        raise InputError(f"none of the {len(scans)} scans has a vertebra that can be assessed")
    return Templates(*map(torch.stack, zip(*rows, strict=True)))


def _prepare_scan(
    masks: Sequence[VertebraMask], ct: Volume | None, rng: np.random.Generator
) -> Iterator[tuple[Tensor, ...]]:
    spine = measure_candidates(masks)  # without a repair, so that no earlier weights influence the templates
    vertebrae = assemble_spine(spine, MaskChecker().check_spine(spine)).vertebrae
    for index, vertebra in enumerate(vertebrae):
        if not (sample := vertebra.sample):
            continue
        body_to_ras = sample.body.frame.local_to_ras
        own = _resample_volume(vertebra.mask.volume, body_to_ras)
        channels = [own]
        above, below = vertebrae[max(index - NEIGHBOR_COUNT, 0) : index], vertebrae[index + 1 :][:NEIGHBOR_COUNT]
        for sign, neighbors in ((1, above), (-1, below)):
            if neighbors or ct:
                side = sum((_resample_volume(other.mask.volume, body_to_ras) for other in neighbors), 0 * own)
            else:
                side = _resample_volume(vertebra.mask.volume, body_to_ras @ _draw_neighbor_pose(sample, sign, rng))
            channels.append(torch.minimum(side, 1 - own))
        channels.append(_resample_volume(ct, body_to_ras) if ct else 0 * own)
        height_loss = find_lowest_height(sample.body, sample.expected_mm).loss
        yield (
            (torch.stack(channels) * FULL_SCALE).round().to(torch.uint8),
            torch.tensor([sample.body.width_mm, sample.body.depth_mm, sample.body.heights_mm.mean()]).float(),
            torch.tensor(height_loss).float(),
            torch.tensor(_compute_sampling_weight(vertebra, height_loss, len(vertebrae) == 1, ct is not None)),
        )


def _compute_sampling_weight(vertebra: Vertebra, height_loss: float, is_isolated: bool, has_ct: bool) -> float:
    """Favor real fractures, the levels at which they are common, real neighbors and scans with a CT."""
    is_lower_level = LEVELS.index(vertebra.mask.level) >= LEVELS.index("T11")
    return 2.0 ** (int(is_lower_level) + int(height_loss > FRACTURE_LOSS) - is_isolated) * 1.5**has_ct


def _draw_neighbor_pose(sample: Sample, sign: int, rng: np.random.Generator) -> np.ndarray:
    """Return the transform (4, 4) under which a vertebra serves as its own neighbor above (1) or below (-1)."""
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_euler("x", -sign * rng.uniform(*SYNTHETIC_LORDOSIS_DEG), degrees=True).as_matrix()
    height_mm = (sample.expected_mm.mean() + sample.body.heights_mm.mean()) / 2
    pose[2, 3] = -sign * (height_mm + rng.uniform(*SYNTHETIC_DISC_MM))
    return pose


def _resample_volume(volume: Volume, body_to_ras: np.ndarray) -> Tensor:
    """Return a mask's occupancy, or a CT's normalized values, on the template's grid."""
    to_ijk = volume.ras_to_ijk @ body_to_ras @ _INDEX_TO_BODY
    corners_ijk = np.array(list(product((0, TEMPLATE_SIZE - 1), repeat=3))) @ to_ijk[:3, :3].T + to_ijk[:3, 3]
    start, stop = np.array([np.floor(corners_ijk.min(0)), np.ceil(corners_ijk.max(0)) + 1]).astype(int).clip(0)
    values = torch.from_numpy(volume.voxels[tuple(map(slice, start, stop))].astype(np.float32))
    if not values.numel():
        return torch.zeros([TEMPLATE_SIZE] * 3)
    values = values if volume.voxels.dtype == bool else normalize_ct(values)
    factors = np.maximum(np.rint(POOLING_MM / volume.spacing_mm), 1).astype(int)
    padding = [size for factor in factors[::-1].tolist() for size in (0, factor - 1)]
    values = functional.avg_pool3d(functional.pad(values, padding)[None, None], factors.tolist())
    points_ijk = np.moveaxis(np.indices([TEMPLATE_SIZE] * 3), 0, -1) @ to_ijk[:3, :3].T + to_ijk[:3, 3] - start
    grid = torch.from_numpy((points_ijk + 0.5) / (factors * values.shape[2:]) * 2 - 1).float().flip(-1)
    return functional.grid_sample(values, grid[None], align_corners=False)[0, 0]
