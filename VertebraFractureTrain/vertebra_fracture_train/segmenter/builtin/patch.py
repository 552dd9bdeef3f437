"""A training patch, and the random fields and filters that augmentation builds on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

Shape = Sequence[int]


@dataclass(eq=False)
class Patch:
    """A resampled part of a case. Augmentation modifies it in place."""

    image_hu: Tensor  # (X, Y, Z)
    layers: Tensor  # (len(Layer), X, Y, Z): partial volumes from 0 to 1
    regions: Tensor  # (X, Y, Z): values of `Region`
    local_mm: Tensor  # (3, X, Y, Z): right, anterior and superior of the centre of the selected body
    half_size_mm: np.ndarray  # (3,) of the selected body
    spacing_mm: float


class RandomSource:
    """Scalars drawn on the host, so that no branch waits for the device, and fields drawn on the device."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self.device = device
        self.host = np.random.default_rng(seed)
        self._generator = torch.Generator(device).manual_seed(seed)

    def draw_bool(self, probability: float) -> bool:
        return self.host.random() < probability

    def draw_uniform(self, low: float, high: float) -> float:
        return float(self.host.uniform(low, high))

    def draw_noise(self, shape: Shape) -> Tensor:
        """Return white noise of unit variance."""
        return torch.randn(tuple(shape), device=self.device, generator=self._generator)

    def draw_field(self, shape: Shape, cell_voxels: float) -> Tensor:
        """Return smooth noise (X, Y, Z) with features of `cell_voxels`, and a standard deviation of about 1."""
        noise = 1.8 * self.draw_noise([1, 1, *(int(size / cell_voxels) + 2 for size in shape)])
        return functional.interpolate(noise, tuple(shape), mode="trilinear", align_corners=True)[0, 0]

    def to_device(self, values: np.ndarray) -> Tensor:
        """Copy a small array to the device without synchronization."""
        return torch.from_numpy(np.array(values, np.float32)).to(self.device, non_blocking=True)


def blur_volume(volume: Tensor) -> Tensor:
    """Filter (X, Y, Z) with the kernel (1, 2, 1) / 4 along each axis."""
    padded = functional.pad(volume[None, None], (1,) * 6, mode="replicate")
    return functional.avg_pool3d(functional.avg_pool3d(padded, 2, 1), 2, 1)[0, 0]


def threshold_softly(values: Tensor, width: float = 1.0) -> Tensor:
    """Return 0 for negative and 1 for positive `values`, with a linear transition of `width`."""
    return (values / width + 0.5).clamp_(0, 1)


def blend_image(patch: Patch, value_hu: Tensor | float, weight: Tensor) -> None:
    """Move the image towards `value_hu` by `weight`, from 0 to 1."""
    patch.image_hu = patch.image_hu + (value_hu - patch.image_hu) * weight
