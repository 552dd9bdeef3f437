"""The input tensors of a network for a batch of vertebrae."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import torch
from torch import Tensor

from .transfer import create_tensor, move_to_device


@dataclass(frozen=True, eq=False)
class NetworkInputs:
    """Float32 tensors in each body's frame, at the network's scale. Subclasses add further tensors."""

    points_mm: Tensor  # (B, N, 3); shorter clouds are padded by repetition
    counts: Tensor  # (B,): the number of points before padding
    bodies_mm: Tensor  # (B, 3): width, depth and mean height

    def to(self, device: torch.device) -> Self:
        """Move the tensors from the CPU to `device` in one transfer."""
        return self.transfer_with(device)[0]

    def transfer_with(self, device: torch.device, *extra_tensors: Tensor) -> tuple[Self, list[Tensor]]:
        """Move the tensors and the float32 `extra_tensors` from the CPU to `device` in one transfer."""
        tensors = [getattr(self, field.name) for field in fields(self)]
        moved = move_to_device([*tensors, *extra_tensors], device)
        return type(self)(*moved[: len(tensors)]), moved[len(tensors) :]

    @property
    def point_weights(self) -> Tensor:
        """The weight (B, N) of each point in its cloud: 1 / count, or 0 for padding."""
        indices = torch.arange(self.points_mm.shape[1], device=self.points_mm.device)
        return (indices < self.counts[:, None]) / self.counts[:, None]

    def take_points(self, count: int) -> Tensor:
        """Return the first `count` points (B, count, 3) of each cloud, repeating a shorter one."""
        indices = torch.arange(count, device=self.counts.device) % self.counts.long()[:, None]
        return self.points_mm.gather(1, indices[..., None].expand(-1, -1, 3))


@dataclass(frozen=True, eq=False)
class ImageInputs(NetworkInputs):
    """Inputs with the CT resampled to the patch grid."""

    patches_hu: Tensor  # (B, D, H, W)


def stack_clouds(clouds: Sequence[np.ndarray]) -> Tensor:
    """Stack clouds (N, C) of any lengths as one tensor (B, max N, C), padding by repetition."""
    shape = (max(map(len, clouds)), clouds[0].shape[1])
    return create_tensor([np.resize(cloud, shape) for cloud in clouds])
