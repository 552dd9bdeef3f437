"""Runs a network on the selected device, and on the CPU while that device fails."""

import threading
import time
from collections.abc import Callable
from copy import deepcopy
from typing import Any, Generic, TypeVar

import torch
from torch import nn

from . import gpu_worker
from .device import CPU_DEVICE, format_fallback_warning, resolve_device

MAX_GPU_FAILURES = 3  # in a row; then the GPU is tried only once in RETRY_INTERVAL_S
RETRY_INTERVAL_S = 60.0

NetworkType = TypeVar("NetworkType", bound=nn.Module)
Result = TypeVar("Result")

_GPU_LOCK = threading.Lock()  # bounds the GPU's memory to one batch, and guards cuDNN's global flags


class NetworkRunner(Generic[NetworkType]):
    """Runs a network for any number of threads. The GPU is that of this process's GPU worker, if it has one.

    Args:
        network: A network in evaluation mode on the CPU. The GPU gets a copy, since weights cannot be read back from
            a GPU that has failed.
        device_name: "cpu", "cuda", "cuda:N" or "mps". None selects CUDA if it is available.

    Raises:
        InputError: `device_name` is unknown.
    """

    def __init__(self, network: NetworkType, device_name: str | None) -> None:
        self.network, self._device_name = network, device_name
        self.selected_device, self._selection_warnings = resolve_device(device_name)
        self._copy: ResidentNetwork | gpu_worker.RemoteNetwork | None = None
        self._copy_endpoint: gpu_worker.Endpoint | None = None
        self._failure_count, self._failure_time_s, self._failure_warning = 0, 0.0, ""
        self._last_call, self._lock = threading.local(), threading.Lock()
        self.run(_do_nothing)  # copies the network, so that `device` and `warnings` are already valid

    def __reduce__(self) -> tuple[type, tuple[NetworkType, str | None]]:
        return type(self), (self.network, self._device_name)

    @property
    def warnings(self) -> tuple[str, ...]:
        """Why the last call of this thread ran on the CPU in place of a GPU."""
        return getattr(self._last_call, "warnings", self._selection_warnings)

    @property
    def device(self) -> torch.device:
        """The device of the last call of this thread."""
        return CPU_DEVICE if self.warnings else self.selected_device

    @torch.no_grad()
    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Return `function(network, *arguments)`. If the GPU fails, this call is repeated on the CPU.

        Args:
            function: A function that can be imported by name, since it may run in another process. It returns a
                tensor, or tuples and lists of tensors. They are moved to the CPU.
            arguments: Tensors on the CPU, tuples and lists of them, or plain values.
        """
        if self.selected_device == CPU_DEVICE:
            return function(self.network, *arguments)
        with self._lock:
            if self._failure_count < MAX_GPU_FAILURES or time.monotonic() >= self._failure_time_s + RETRY_INTERVAL_S:
                try:
                    result: Result = self._get_copy().run(function, arguments)
                    self._failure_count, self._last_call.warnings = 0, ()
                    return result
                except (RuntimeError, AssertionError) as error:  # a build without CUDA raises AssertionError
                    self._copy, self._failure_time_s = None, time.monotonic()
                    self._failure_count += 1
                    self._failure_warning = format_fallback_warning(str(self.selected_device), error)
            self._last_call.warnings = (self._failure_warning,)
        return function(self.network, *arguments)

    def _get_copy(self) -> "ResidentNetwork | gpu_worker.RemoteNetwork":
        endpoint = gpu_worker.get_endpoint()
        if self._copy is None or endpoint != self._copy_endpoint:
            arguments = self.network, self.selected_device
            self._copy = gpu_worker.RemoteNetwork(endpoint, *arguments) if endpoint else ResidentNetwork(*arguments)
            self._copy_endpoint = endpoint
        return self._copy


class ResidentNetwork:
    """A copy of a network on a GPU of this process."""

    def __init__(self, network: nn.Module, device: torch.device) -> None:
        self._network, self._device = deepcopy(network).to(device), device

    @torch.no_grad()
    def run(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """Call `function` on the GPU in full float32 precision, so that its results are those of the CPU."""
        with _GPU_LOCK, torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            return _move_tensors(function(self._network, *_move_tensors(arguments, self._device)), CPU_DEVICE)


def _move_tensors(value: Any, device: torch.device) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_move_tensors(item, device) for item in value)
    return value.to(device) if hasattr(value, "to") else value


def _do_nothing(_network: nn.Module) -> None:
    pass
