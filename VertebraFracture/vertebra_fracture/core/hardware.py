"""Device queries that do not import torch."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from functools import cache

from .errors import InputError


def parse_device_name(name: object) -> str:
    """Return `name` as a valid `--device` value. None means "auto"."""
    text = "auto" if name is None else str(name)  # a torch.device too
    if not re.fullmatch(r"auto|cpu|mps|cuda(:(0|[1-9]\d?))?", text):
        raise InputError(f"unknown device {text!r}: choose auto, cpu, cuda, cuda:N or mps")
    return text


def get_core_count() -> int:
    """Return the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_gpu_requested(device_name: str | None) -> bool:
    """Return whether `device_name` names a GPU, or leaves the choice open on a machine with an NVIDIA GPU."""
    name = parse_device_name(device_name)
    return bool(find_visible_gpu()) if name == "auto" else name != "cpu"


def find_visible_gpu() -> str | None:
    """Return the result of `find_nvidia_gpu`, unless CUDA_VISIBLE_DEVICES hides every GPU."""
    return None if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") else find_nvidia_gpu()


@cache
def find_nvidia_gpu() -> str | None:
    """Return the name of the first GPU that NVIDIA's driver lists, whether or not torch can use it."""
    if program := shutil.which("nvidia-smi"):
        with suppress(OSError, subprocess.SubprocessError):
            output = subprocess.check_output(
                [program, "--query-gpu=name", "--format=csv,noheader"],
                stderr=subprocess.DEVNULL,
                errors="replace",
                timeout=10,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
            return output.partition("\n")[0].strip() or None
    return None
