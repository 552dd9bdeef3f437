"""TotalSegmentator's models: the task `total` for the outlines, and `vertebrae_pp` to separate the vertebrae.

Its `totalsegmentator` function reads the weights again for each CT, downloads every model of a task without asking, and
posts usage statistics. So its steps run here, with its own resampling and post-processing, on resident predictors.
"""

import inspect
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import nibabel
import numpy as np
import torch
from totalsegmentator.libs import download_pretrained_weights
from totalsegmentator.postprocessing import postprocess_vertebrae_pp
from totalsegmentator.python_api import totalsegmentator
from totalsegmentator.resampling import change_spacing

from ...core import Listener, Volume
from ...inputs import parse_level
from ..installation import BODIES_TASK, TaskModel, TaskModels, get_total_task_labels
from ..model_directory import read_model_directory
from ..regions import Box, align_to_ras_axes, compute_bounding_box, reorient_volume
from ..relabeling import LabelConflictError, relabel_by_bodies
from .fallback import predict_with_cpu_fallback
from .predictor import Predictor
from .reporting import StageReporter, report_stages

# TotalSegmentator's own settings. The tile steps are fractions of a patch.
_RESAMPLING_ORDER = inspect.signature(totalsegmentator).parameters["resampling_order"].default
_TOTAL_TILE_STEP, _BODIES_TILE_STEP, _CROP_MARGIN_MM = 0.8, 0.5, 20.0
_RIB_MARGIN_MM = 60.0  # around the spine for the bodies' model, which identifies the levels by the ribs
_MIN_L6_MM3 = 10_000.0  # a smaller label is a fragment of a neighbor


def segment_ct(
    listener: Listener,
    ct: Volume,
    device_name: str,
    structures: list[str],
    models: TaskModels,
    downloads: Sequence[int],
    staging_directory: Path,
) -> np.ndarray:
    """Return labels of the task `total` on the grid of `ct`. They include at least `structures`.

    Args:
        downloads: The numbers of the models to download first.
        staging_directory: Where to unpack them: a subdirectory of the weights directory.
    """
    with report_stages(listener) as reporter:
        _download_models(downloads, staging_directory, reporter)
        predict = partial(_predict_labels, align_to_ras_axes(ct), structures, models, reporter)
        return predict_with_cpu_fallback(predict, device_name, reporter)


def _download_models(models: Sequence[int], staging_directory: Path, reporter: StageReporter) -> None:
    """Move each checkpoint into the weights directory last, so that an interrupted download never appears complete."""
    for model in models:
        reporter.start_stage(f"Downloading TotalSegmentator's model {model}")
        os.environ["TOTALSEG_WEIGHTS_PATH"] = str(staging_directory)  # the download deletes older models from it
        download_pretrained_weights(model)
        for path in sorted(staging_directory.rglob("*"), key=lambda path: path.stem == "checkpoint_final"):
            if path.is_file():
                target = staging_directory.parent / path.relative_to(staging_directory)
                target.parent.mkdir(parents=True, exist_ok=True)
                path.replace(target)


def _predict_labels(
    original_ct: Volume, structures: list[str], models: TaskModels, reporter: StageReporter, device: torch.device
) -> np.ndarray:
    ct, vertebra_names = reorient_volume(original_ct), get_total_task_labels()
    names = {*structures, *(vertebra_names.values() if models.bodies else ())}
    values_by_name = {name: value for value, name in models.locator.names.items() if name in names}
    labels = np.zeros(ct.voxels.shape, np.uint8, order="F")
    if box := _locate_structures(ct, models.locator, values_by_name.values(), reporter, device):
        for model in models.parts:
            part = _run_model(ct.crop(box), model, "Segmenting finely", reporter, device)
            part = _translate_labels(part, model.names, values_by_name)
            np.copyto(labels[box], part, where=part > 0)
        if models.bodies:
            _relabel_vertebrae(labels, ct, vertebra_names, models.bodies, reporter, device)
    return reorient_volume(Volume(labels, ct.ijk_to_ras), like=original_ct).voxels


def _locate_structures(
    ct: Volume, model: TaskModel, values: Collection[int], reporter: StageReporter, device: torch.device
) -> Box | None:
    is_located = np.isin(_run_model(ct, model, "Locating the structures", reporter, device), list(values))
    margin_mm = (_CROP_MARGIN_MM / ct.spacing_mm).astype(int) * ct.spacing_mm
    return compute_bounding_box(Volume(is_located, ct.ijk_to_ras), margin_mm)


def _relabel_vertebrae(
    labels: np.ndarray,
    ct: Volume,
    names: dict[int, str],
    model: TaskModel,
    reporter: StageReporter,
    device: torch.device,
) -> None:
    """Give the vertebrae in `labels` the levels of the bodies' model, in place. `ct` has RAS axes."""
    values_by_name = {name: value for value, name in names.items()}
    if np.count_nonzero(labels == values_by_name.get("vertebrae_L6", -1)) * ct.voxel_mm3 >= _MIN_L6_MM3:
        return  # the bodies' model has no L6, so it would shift every level
    # The bodies' model counts from C1 to L5. The next rank is S1 or L6, whichever `total` has.
    ranks_by_name = dict.fromkeys(values_by_name, max(model.names) + 1) | {n: rank for rank, n in model.names.items()}
    names_by_rank = {rank: name for name, rank in ranks_by_name.items()}
    ranks = Volume(_translate_labels(labels, names, ranks_by_name), ct.ijk_to_ras)
    if not (box := compute_bounding_box(ranks, np.array([_RIB_MARGIN_MM, _RIB_MARGIN_MM, np.inf]))):
        return
    bodies = _run_model(ct.crop(box), model, "Telling the vertebrae apart", reporter, device, is_bodies_model=True)
    reporter.start_stage("Joining bodies and arches")
    try:
        relabeled, changed_ranks = relabel_by_bodies(ranks.crop(box), bodies)
    except LabelConflictError as error:
        reporter.warn(f"check the levels: they come from TotalSegmentator's total alone, as {BODIES_TASK} {error}")
        return
    is_vertebra = (ranks.voxels[box] > 0) | (relabeled > 0)
    np.copyto(labels[box], _translate_labels(relabeled, names_by_rank, values_by_name), where=is_vertebra)
    if changed_ranks:
        levels = ", ".join(str(parse_level(names_by_rank[rank])) for rank in changed_ranks)
        reporter.warn(f"check the levels: TotalSegmentator's total disagrees with its {BODIES_TASK} on {levels}")


def _translate_labels(labels: np.ndarray, names: Mapping[int, str], values_by_name: Mapping[str, int]) -> np.ndarray:
    """Renumber uint8 `labels` by their `names`. A name without a new value becomes background."""
    return np.array([values_by_name.get(names.get(value, ""), 0) for value in range(256)], np.uint8)[labels]


def _run_model(
    ct: Volume,
    model: TaskModel,
    stage: str,
    reporter: StageReporter,
    device: torch.device,
    is_bodies_model: bool = False,
) -> np.ndarray:
    """Return the model's own labels on the grid of `ct`, which has RAS axes."""
    modification_times_ns = tuple(path.stat().st_mtime_ns for path in read_model_directory(model.directory).files)
    tile_step = _BODIES_TILE_STEP if is_bodies_model else _TOTAL_TILE_STEP
    predictor = _load_predictor(model.directory, device, stage, tile_step, modification_times_ns)
    spacing_mm = [model.spacing_mm] * 3
    image = nibabel.Nifti1Image(ct.voxels, ct.ijk_to_ras)
    image = change_spacing(image, spacing_mm, order=_RESAMPLING_ORDER, dtype=np.int32)
    labels = predictor.predict_labels(Volume(np.asarray(image.dataobj), image.affine), reporter).astype(np.uint8)
    if is_bodies_model:
        labels = postprocess_vertebrae_pp(
            labels, model.names, voxel_volume=np.prod(spacing_mm), voxel_spacing=spacing_mm
        )
    image = nibabel.Nifti1Image(labels, image.affine)
    image = change_spacing(image, spacing_mm, ct.voxels.shape, order=0, dtype=np.uint8, force_affine=ct.ijk_to_ras)
    return np.asarray(image.dataobj, np.uint8)


@lru_cache(maxsize=7)  # the locator, the five parts and the bodies' model
def _load_predictor(
    directory: Path, device: torch.device, stage: str, tile_step: float, modification_times_ns: tuple[int, ...]
) -> Predictor:
    """Return the predictor of the first fold. It stays loaded until a file of the model changes."""
    model = read_model_directory(directory)
    return Predictor(replace(model, checkpoints=model.checkpoints[:1]), device, stage, tile_step)
