"""The built-in segmenter as a stage of the pipeline."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from ... import anatomy, models
from ...core import (
    CERVICAL,
    LUMBAR,
    THORACIC,
    UNCERTAIN_WORD,
    Cancelled,
    InputError,
    Listener,
    Segmentation,
    Volume,
    parse_device_name,
)
from ..regions import reorient_volume, to_hounsfield_units
from ..structures import select_labels
from .instances import VertebraInstance, extract_instances
from .network import load_network
from .prediction import ReportProgress, locate_column, predict_column

LEVELS_BY_LABEL = dict(enumerate(CERVICAL + THORACIC[:12] + LUMBAR, 1)) | {28: "T13"}  # VerSe's numbering
MAXIMUM_AMBIGUITY_MM = 0.85  # about 0.5 on thin slices, and 0.7 on slices of 5 mm
MAXIMUM_DISAGREEMENT_MM = 0.45
REGION_PROBABILITY_FLOOR = 0.05  # limits the influence of a confident error on the level names
SACRUM_PROBABILITY_LIMITS = (0.1, 0.6)  # between them the sacrum is no anchor


class BuiltinSegmenter:
    """Outlines and names the vertebrae from C2 down, in this process. The weights load on first use.

    Args:
        weights_path: The shipped weights, or those from `vertebra-fracture-train segmenter --backend builtin`.
        device: "cpu", "cuda", "cuda:N" or "mps". Defaults to CUDA if it is available.
        name: The name that results and reports record.
    """

    def __init__(self, weights_path: Path, device: str | None, name: str) -> None:
        self.name, self._weights_path, self._device_name = name, weights_path, parse_device_name(device)

    def segment(self, ct: Volume, structures: Sequence[str] | None, listener: Listener) -> Segmentation:
        """Segment `ct`. The name of a vertebra with an uncertain outline ends in `_uncertain`.

        Raises:
            InputError: `ct` is not a CT or shows no spine, or `structures` names something else than vertebrae.
            Cancelled: `listener` cancelled the run.
        """
        names = {label: f"vertebrae_{level}" for label, level in LEVELS_BY_LABEL.items()}
        if structures:
            names = select_labels(names, structures, "the built-in segmenter")
        ras_ct = reorient_volume(to_hounsfield_units(ct))
        instances = outline_vertebrae(self._runner, ras_ct, listener)
        for warning in self._runner.warnings:
            listener.warn(warning)
        if all(map(is_uncertain, instances)):
            raise InputError("the built-in segmenter found no vertebra that it can outline in this CT")

        label_map = Volume(np.zeros(ct.voxels.shape, np.uint8, order="F"), ct.ijk_to_ras)
        ras_label_map = reorient_volume(label_map)  # a view
        labels_by_level = {LEVELS_BY_LABEL[label]: label for label in names}
        level_confidences = {}
        for instance, estimate in zip(instances, _identify_levels(instances), strict=True):
            if label := labels_by_level.get(estimate.level):
                _paint_mask(ras_label_map, instance.volume, label)
                level_confidences[estimate.level] = estimate.confidence
                if is_uncertain(instance):
                    names[label] += f"_{UNCERTAIN_WORD}"
        return Segmentation(label_map, names, level_confidences)

    @cached_property
    def _runner(self) -> "models.NetworkRunner[models.UNet]":
        return models.NetworkRunner(models.fuse_for_inference(load_network(self._weights_path)[0]), self._device_name)


def outline_vertebrae(
    runner: "models.NetworkRunner[models.UNet]", ct: Volume, listener: Listener
) -> list[VertebraInstance]:
    """Return the vertebrae of `ct`, whose axes are in RAS order, from superior to inferior."""
    grid = locate_column(runner, ct, _create_reporter("Locating the spine", listener))
    if grid is None:
        return []
    prediction = predict_column(runner, ct, grid, _create_reporter("Outlining the vertebrae", listener))
    return extract_instances(prediction, ct)


def is_uncertain(instance: VertebraInstance) -> bool:
    """Return whether the outline of the body is too unreliable to measure."""
    return instance.ambiguity_mm > MAXIMUM_AMBIGUITY_MM or instance.disagreement_mm > MAXIMUM_DISAGREEMENT_MM


def _create_reporter(stage: str, listener: Listener) -> ReportProgress:
    def report_progress(fraction: float) -> None:
        if listener.cancelled():
            raise Cancelled
        listener.progress(f"{stage}: {fraction:.0%}" if fraction else stage)

    return report_progress


def _identify_levels(instances: Sequence[VertebraInstance]) -> "list[anatomy.LevelEstimate]":
    """Name the vertebrae by their shapes, with the regions and the sacrum that the network sees as anchors."""
    priors = []
    for instance in instances:
        cervical, lumbar = instance.cervical_probability, instance.lumbar_probability
        regions = {CERVICAL: cervical, THORACIC: (1 - cervical) * (1 - lumbar), LUMBAR: lumbar}
        priors.append(
            {level: REGION_PROBABILITY_FLOOR + value for levels, value in regions.items() for level in levels}
        )
    lower_limit, upper_limit = SACRUM_PROBABILITY_LIMITS
    probability = instances[-1].above_sacrum_probability
    above_sacrum = None if lower_limit < probability < upper_limit else probability >= upper_limit
    return anatomy.identify_levels([instance.volume for instance in instances], priors, above_sacrum)


def _paint_mask(label_map: Volume, mask: Volume, label: int) -> None:
    start_ijk = np.rint(label_map.to_ijk(mask.ijk_to_ras[:3, 3])).astype(int)
    label_map.voxels[tuple(map(slice, start_ijk, start_ijk + mask.voxels.shape))][mask.voxels] = label
