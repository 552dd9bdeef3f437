"""Tensor creation with few host-to-device transfers, since each one synchronizes a GPU."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor


def create_tensor(values: ArrayLike) -> Tensor:
    """Return a float32 copy on the CPU. Unlike `from_numpy`, DLPack works with torch 2.2 and numpy 2 (macOS Slicer)."""
    return torch.from_dlpack(np.array(values, np.float32, order="C"))


def move_to_device(tensors: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    """Move tensors of one dtype from the CPU in one transfer."""
    if device.type == "cpu":
        return list(tensors)
    moved = torch.cat([tensor.flatten() for tensor in tensors]).to(device)
    parts = moved.split([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]


def split_for_cache(batch: Tensor) -> Sequence[Tensor]:
    """Split a batch into single items on the CPU, whose cache holds one item's activations. A GPU gets it whole."""
    return batch.split(1) if batch.device.type == "cpu" else [batch]


def get_constant(values: ArrayLike, like: Tensor) -> Tensor:
    """Return `values` with the device and dtype of `like`. The tensor is cached and must not be modified."""
    array = np.asarray(values, float)
    return _get_cached_constant(array.tobytes(), array.shape, like.device, like.dtype)


@lru_cache(1024)
def _get_cached_constant(content: bytes, shape: tuple[int, ...], device: torch.device, dtype: torch.dtype) -> Tensor:
    return torch.from_dlpack(np.frombuffer(content).reshape(shape).copy()).to(device, dtype)
