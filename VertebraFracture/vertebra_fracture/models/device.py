"""Selection of the torch device, with a fallback to the CPU."""

import torch

from ..core import find_visible_gpu, parse_device_name

CPU_DEVICE = torch.device("cpu")


def resolve_device(name: str | None) -> tuple[torch.device, tuple[str, ...]]:
    """Return the device that `name` selects, without using it, and a warning if a GPU is present but unsupported.

    Args:
        name: "cpu", "cuda", "cuda:N" or "mps". None and "auto" select CUDA if it is available.

    Raises:
        InputError: `name` is not a device name.
    """
    name = parse_device_name(name)
    if name != "auto":
        return torch.device(name), ()
    return (torch.device("cuda"), ()) if torch.cuda.is_available() else (CPU_DEVICE, _get_unused_gpu_warnings())


def select_device(name: str | None) -> tuple[torch.device, tuple[str, ...]]:
    """Return the device of `resolve_device` if it works, and otherwise the CPU with a warning."""
    device, warnings = resolve_device(name)
    error = probe_device(device)
    return (CPU_DEVICE, (format_fallback_warning(str(device), error),)) if error else (device, warnings)


def probe_device(device: torch.device) -> Exception | None:
    """Return the error of a small computation on `device`, if it fails."""
    try:
        torch.ones(2, device=device).sum().item()
    except (RuntimeError, AssertionError) as error:  # a build without CUDA raises AssertionError
        return error
    return None


def format_fallback_warning(device: str, error: Exception) -> str:
    """Return the warning that `device` failed with `error` and that the CPU is used instead."""
    cause = str(error).strip().partition("\n")[0].partition(". ")[0]
    return f"the GPU ({device}) failed, so the CPU is used: {cause}"


def _get_unused_gpu_warnings() -> tuple[str, ...]:
    """Return a warning if there is an NVIDIA GPU that this build of PyTorch cannot use."""
    if not (gpu := find_visible_gpu()):
        return ()
    cause = f"needs a driver for CUDA {torch.version.cuda}" if torch.version.cuda else "was built without CUDA"
    return (
        f"the GPU ({gpu}) is not used, because this PyTorch {cause}. Replace it with a build that fits: "
        "in Slicer with the module PyTorch Utils, elsewhere as pytorch.org says",
    )
