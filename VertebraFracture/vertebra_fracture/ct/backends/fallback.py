"""Run a segmenter on the requested device, or else on the CPU."""

from collections.abc import Callable

import numpy as np
import torch

from ...models import CPU_DEVICE, format_fallback_warning, patch_numpy_bridge, select_device
from .reporting import StageReporter


def predict_with_cpu_fallback(
    predict_labels: Callable[[torch.device], np.ndarray], device_name: str, reporter: StageReporter
) -> np.ndarray:
    """Return the labels in Fortran order, as NIfTI stores them. If the GPU is absent or fails, report it."""
    patch_numpy_bridge()
    device, warnings = select_device(device_name)
    if device_name == "auto" and device == CPU_DEVICE and not warnings:
        # Not a warning, because warnings are stored with the findings.
        reporter.start_stage("No GPU was found, so the CT is segmented on the CPU, which can take many minutes")
    for warning in warnings:
        reporter.warn(warning)
    try:
        labels = predict_labels(device)
    except RuntimeError as error:
        if device == CPU_DEVICE:
            raise
        reporter.warn(format_fallback_warning(str(device), error))
        labels = predict_labels(CPU_DEVICE)
    return np.asfortranarray(labels)
