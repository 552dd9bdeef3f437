"""A user's nnU-Net models: locate the structures with the coarse model, if there is one, then segment that region."""

from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage

from ...core import Listener, Volume
from ..model_directory import read_segmenter_directory
from ..regions import Box, compute_bounding_box, downsample_volume, reorient_volume
from .fallback import predict_with_cpu_fallback
from .predictor import Predictor
from .reporting import StageReporter, report_stages

MARGIN_MM = 20.0  # around the coarse model's prediction
_MIN_COMPONENT_MM3 = 1000.0
_MAX_BOX_EXPANSIONS = 2


def segment_ct(listener: Listener, ct: Volume, device_name: str, directory: Path) -> np.ndarray:
    """Return the labels that the segmenter in `directory` predicts on the grid of `ct`."""
    with report_stages(listener) as reporter:
        return predict_with_cpu_fallback(partial(_predict_labels, ct, directory, reporter), device_name, reporter)


def _predict_labels(ct: Volume, directory: Path, reporter: StageReporter, device: torch.device) -> np.ndarray:
    models = read_segmenter_directory(directory)
    coarse, fine = _load_predictors(directory, device, tuple(path.stat().st_mtime_ns for path in models.files))
    if not coarse:
        return fine.predict_labels(ct, reporter)
    labels = np.zeros_like(ct.voxels, np.min_scalar_type(max(models.fine.names)))
    box = _locate_structures(ct, coarse, reporter)
    for _ in range(1 + _MAX_BOX_EXPANSIONS if box else 0):
        assert box
        labels[box] = fine.predict_labels(ct.crop(box), reporter)
        if box == (box := _expand_box(box, Volume(labels, ct.ijk_to_ras))):
            break
    return labels


@lru_cache(maxsize=1)
def _load_predictors(
    directory: Path, device: torch.device, modification_times_ns: tuple[int, ...]
) -> tuple[Predictor | None, Predictor]:
    """Return the coarse and the fine predictor. They stay loaded until a file of the segmenter changes."""
    models = read_segmenter_directory(directory)
    fine = Predictor(models.fine, device, "Segmenting finely")
    return Predictor(models.coarse, device, "Locating the structures") if models.coarse else None, fine


def _locate_structures(ct: Volume, coarse: Predictor, reporter: StageReporter) -> Box | None:
    downsampled = reorient_volume(downsample_volume(reorient_volume(ct), coarse.min_spacing_mm), like=ct)
    components, _ = ndimage.label(coarse.predict_labels(downsampled, reporter))
    sizes_mm3 = np.bincount(components.ravel())[1:] * downsampled.voxel_mm3
    large_components = 1 + np.flatnonzero(sizes_mm3 >= min(_MIN_COMPONENT_MM3, sizes_mm3.max(initial=0)))
    return compute_bounding_box(Volume(np.isin(components, large_components), downsampled.ijk_to_ras), MARGIN_MM, ct)


def _expand_box(box: Box, labels: Volume) -> Box:
    """Move outward each face of `box` that intersects a structure, which the coarse model has partly missed."""
    slices = []
    for axis, (extent, step) in enumerate(zip(box, (2 * MARGIN_MM / labels.spacing_mm).astype(int), strict=True)):
        before, after = (int(step) * bool(labels.voxels[box].take(face, axis).any()) for face in (0, -1))
        slices.append(slice(max(extent.start - before, 0), min(extent.stop + after, labels.voxels.shape[axis])))
    return tuple(slices)
