"""Array conversion between torch 2.2, the last release for Intel Macs, and the numpy 2 that Slicer bundles there."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch


def patch_numpy_bridge() -> None:
    """Replace torch's numpy conversions with DLPack ones if they fail.

    This patches torch globally, so call it only in a process that this package owns.
    """
    try:
        torch.from_numpy(np.zeros(1))
    except RuntimeError:
        patches: list[tuple[Any, str, Callable]] = [
            (torch, "from_numpy", _convert_to_tensor),
            (torch, "tensor", _wrap_tensor_factory(torch.tensor)),
            (torch, "as_tensor", _wrap_tensor_factory(torch.as_tensor)),
            (torch.Tensor, "numpy", _convert_to_array),
        ]
        for owner, name, function in patches:
            setattr(owner, name, function)


def _convert_to_tensor(array: np.ndarray | np.generic) -> torch.Tensor:
    if array.dtype == bool:  # older DLPack versions have no boolean type
        return _convert_to_tensor(array.view(np.uint8)).view(torch.bool)
    return torch.from_dlpack(np.require(np.asarray(array), requirements="W"))  # DLPack rejects read-only arrays


def _convert_to_array(tensor: torch.Tensor, *, force: bool = False) -> np.ndarray:
    if tensor.dtype == torch.bool:
        return _convert_to_array(tensor.view(torch.uint8)).view(bool)
    return np.from_dlpack(tensor.detach().cpu()).copy()  # the array from DLPack is read-only


def _wrap_tensor_factory(factory: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    def create_tensor(data: Any, dtype: torch.dtype | None = None, device: Any = None, **options: Any) -> torch.Tensor:
        if isinstance(data, np.ndarray | np.generic):
            tensor = _convert_to_tensor(np.array(data)).to(device, dtype)
            return tensor.requires_grad_(options.get("requires_grad", False))
        return factory(data, dtype=dtype, device=device, **options)

    return create_tensor
