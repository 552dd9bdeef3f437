"""Draw augmented training patches from prepared cases."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from vertebra_fracture.ct.builtin import AIR_HU, COARSE_SPACING_MM, FINE_SPACING_MM, encode_input

from .appearance import add_foreign_material, crop_field_of_view, simulate_acquisition, synthesize_image, vary_bone
from .cases import HU_BY_CODE, Layer, Region, TrainingCase, encode_hu
from .deformation import collapse_body, narrow_disc, to_local
from .patch import Patch, RandomSource, Shape

COARSE_PROBABILITY = 0.12
OFF_COLUMN_PROBABILITY = 0.12
SYNTHETIC_PROBABILITY = 0.3
COLLAPSE_PROBABILITY = 0.45
DENSE_HU = 150.0
REPLAY_DELAY = 40  # examples

Example = tuple[Tensor, Tensor, Tensor]


@dataclass(frozen=True, eq=False)
class _LoadedCase:
    case: TrainingCase
    volumes: Tensor  # (3, X, Y, Z) uint8: CT codes, layers and regions
    dense_points_mm: np.ndarray  # (N, 3): a sample of the bone and contrast outside the vertebrae
    body_regions: np.ndarray  # (N,) of each body


class PatchSampler:
    """Generates batches on `device`.

    Args:
        cases: The training cases. At least one must have a CT.
        patch_shape: The size of a patch in voxels, along the right, anterior and superior axes.
        seed: Of all random draws.
        device: Where patches are resampled and augmented.
    """

    def __init__(self, cases: Sequence[TrainingCase], patch_shape: Shape, seed: int, device: torch.device) -> None:
        self._random = RandomSource(seed, device)
        self._shape = tuple(patch_shape)
        self._replay_queue: deque[Example] = deque()
        self._real_cases = [self._load_case(case) for case in cases if case.has_ct]
        self._mask_only_cases = [self._load_case(case) for case in cases if not case.has_ct]
        bits, codes = np.divmod(np.arange(256 * 256), 256)
        columns = [HU_BY_CODE[codes] - AIR_HU, *(bits >> layer & 1 for layer in Layer)]
        self._decoding_table = self._random.to_device(np.stack(columns, axis=1))
        axes = [torch.arange(size, device=device) - (size - 1) / 2 for size in self._shape]
        self._offsets = torch.stack(torch.meshgrid(*axes, indexing="ij"))

    def draw_batch(self, batch_size: int) -> Example:
        """Return inputs (B, 3, X, Y, Z), targets (B, len(Output), X, Y, Z) and loss weights like the targets."""
        inputs, targets, weights = zip(*(self._draw_or_replay() for _ in range(batch_size)), strict=True)
        return torch.stack(inputs), torch.stack(targets), torch.stack(weights)

    def _load_case(self, case: TrainingCase) -> _LoadedCase:
        ct_codes = case.ct_codes if case.has_ct else np.zeros_like(case.layers)
        is_dense = (ct_codes[::4, ::4, ::4] > encode_hu(np.array(DENSE_HU))) & (case.layers[::4, ::4, ::4] == 0)
        dense_points_mm = np.concatenate([np.argwhere(is_dense) * 4 * case.spacing_mm, case.centers_mm])
        body_regions = case.regions[tuple(np.rint(case.centers_mm.T / case.spacing_mm).astype(int))]
        volumes = torch.from_numpy(np.stack([ct_codes, case.layers, case.regions])).to(self._random.device)
        return _LoadedCase(case, volumes, dense_points_mm, body_regions)

    def _choose_case(self, cases: Sequence[_LoadedCase], by_volume: bool) -> _LoadedCase:
        weights = np.sqrt([len(loaded.dense_points_mm if by_volume else loaded.body_regions) for loaded in cases])
        return cases[self._random.host.choice(len(cases), p=weights / weights.sum())]

    def _draw_or_replay(self) -> Example:
        """Return a new example or an earlier one mirrored. Using each twice halves the cost of augmentation."""
        if len(self._replay_queue) > REPLAY_DELAY:
            inputs, targets, weights = self._replay_queue.popleft()
            return inputs.flip(1), targets.flip(1), weights.flip(1)
        self._replay_queue.append(self._draw_example())
        return self._replay_queue[-1]

    def _draw_example(self) -> Example:
        random = self._random
        is_coarse = random.draw_bool(COARSE_PROBABILITY)
        is_off_column = random.draw_bool(0.5 if is_coarse else OFF_COLUMN_PROBABILITY)
        is_detail = not (is_coarse or is_off_column)
        is_synthetic = is_detail and bool(self._mask_only_cases) and random.draw_bool(SYNTHETIC_PROBABILITY)
        is_collapsed = not is_off_column and random.draw_bool(COLLAPSE_PROBABILITY)
        loaded = self._choose_case(self._mask_only_cases if is_synthetic else self._real_cases, not is_detail)
        body_weights = np.where(loaded.body_regions == Region.CERVICAL, 0.3, 1.0)
        index = int(random.host.choice(len(body_weights), p=body_weights / body_weights.sum()))

        spacing_mm = COARSE_SPACING_MM if is_coarse else FINE_SPACING_MM
        if is_off_column:
            center_mm = random.host.choice(loaded.dense_points_mm)
        else:
            center_mm = loaded.case.centers_mm[index] - 15 * loaded.case.axes[index, 1]
        center_mm = center_mm + random.host.uniform(-1, 1, 3) * self._shape * spacing_mm * [0.18, 0.18, 0.3]
        patch = self._resample_patch(loaded, index, center_mm, spacing_mm, is_collapsed)

        if is_synthetic:
            synthesize_image(patch, random, loaded.body_regions[index] == Region.THORACIC)
        vary_bone(patch, random, is_collapsed)
        add_foreign_material(patch, random, is_collapsed)
        simulate_acquisition(patch, random)
        crop_field_of_view(patch, random)
        return encode_input(patch.image_hu, is_coarse), *_compute_targets(patch, is_synthetic)

    def _draw_linear_map(self) -> np.ndarray:
        """Return a matrix (3, 3) that mirrors, rotates and scales."""
        host = self._random.host
        angles_deg = host.normal(0, [10, 7, 10]) * (2 if self._random.draw_bool(0.2) else 1)
        scales = np.exp(host.uniform(-0.18, 0.18) + host.uniform(-0.1, 0.1, 3)) * [host.choice([-1, 1]), 1, 1]
        return np.asarray(Rotation.from_euler("xyz", angles_deg, degrees=True).as_matrix() * scales)

    def _resample_patch(
        self, loaded: _LoadedCase, index: int, center_mm: np.ndarray, spacing_mm: float, is_collapsed: bool
    ) -> Patch:
        random, case = self._random, loaded.case
        matrix = self._draw_linear_map() * spacing_mm
        positions_mm = random.to_device(matrix) @ self._offsets.flatten(1) + random.to_device(center_mm[:, None])
        positions_mm = positions_mm.view_as(self._offsets)
        for cell_voxels, amplitude_mm in ((24, 2.5), (6, 0.7)):
            if random.draw_bool(0.5):
                fields = torch.stack([random.draw_field(self._shape, cell_voxels) for _ in range(3)])
                positions_mm = positions_mm + fields * random.draw_uniform(0, amplitude_mm)
        if is_collapsed:
            other_index = index + int(random.host.choice([-2, -1, 1, 2]))
            if 0 <= other_index < len(case.centers_mm) and random.draw_bool(0.35):
                positions_mm = collapse_body(positions_mm, case, other_index, random)
            positions_mm = collapse_body(positions_mm, case, index, random)
        for disc_index in (index - 1, index):
            if 0 <= disc_index < len(case.centers_mm) - 1 and random.draw_bool(0.2):
                positions_mm = narrow_disc(positions_mm, case, disc_index, random)

        stride = max(int(spacing_mm / case.spacing_mm / 1.5), 1)
        image_hu, layers, regions = self._interpolate(loaded, positions_mm, stride)
        local_mm = to_local(positions_mm, case.centers_mm[index], case.axes[index], random)
        return Patch(image_hu, layers, regions, local_mm, case.half_sizes_mm[index], spacing_mm)

    def _interpolate(self, loaded: _LoadedCase, positions_mm: Tensor, stride: int) -> tuple[Tensor, Tensor, Tensor]:
        """Sample the image, the layers and the regions, decoding only every `stride`-th voxel around the positions."""
        bounds_mm = torch.stack([positions_mm.amin((1, 2, 3)), positions_mm.amax((1, 2, 3))]).cpu().numpy()
        spacing_mm, shape = loaded.case.spacing_mm, np.array(loaded.case.layers.shape)
        start = (bounds_mm[0] / spacing_mm).astype(int).clip(0, shape - 1)
        stop = (bounds_mm[1] / spacing_mm + 2).astype(int).clip(start + 1, shape)
        codes, bits, regions = loaded.volumes[(slice(None), *map(slice, start, stop, [stride] * 3))]
        channels = functional.embedding(bits.int() * 256 + codes, self._decoding_table).permute(3, 0, 1, 2)

        size_mm = np.array(codes.shape) * stride * spacing_mm
        middle_mm = (start - stride / 2) * spacing_mm + size_mm / 2
        grid = to_local(positions_mm, middle_mm, np.diag(2 / size_mm)[::-1], self._random).permute(1, 2, 3, 0)[None]
        values = functional.grid_sample(channels[None], grid, align_corners=False)[0]
        regions = functional.grid_sample(regions[None, None].float(), grid, "nearest", align_corners=False)[0, 0]
        return values[0] + AIR_HU, values[1:], regions


def _compute_targets(patch: Patch, is_synthetic: bool) -> tuple[Tensor, Tensor]:
    """Return the targets and the loss weights, both (len(Output), X, Y, Z)."""
    regions = patch.regions
    region_targets = [regions == Region.CERVICAL, regions >= Region.LUMBAR, regions == Region.ABOVE_SACRUM]
    targets = torch.cat([patch.layers[: Layer.IGNORED], torch.stack(region_targets).float()])
    is_labelled, is_body = 1 - patch.layers[Layer.IGNORED], (regions != Region.NONE).float()
    sacrum_weight = is_body * (not is_synthetic)  # a synthetic CT has no sacrum
    return targets, torch.stack([*[is_labelled] * Layer.IGNORED, is_body, is_body, sacrum_weight])
