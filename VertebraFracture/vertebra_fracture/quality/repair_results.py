"""What a study reports of the repair: the scores, the repaired label map and the changed voxels."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
from scipy import ndimage

from ..core import LEVELS, Finding, Segmentation, Study, Volume

ADDED_LABEL, REMOVED_LABEL = 1, 2


def compute_repair_difference(finding: Finding) -> Volume | None:
    """Return the voxels that the repair changed, as ADDED_LABEL and REMOVED_LABEL, or None without a repaired mask."""
    if not (finding.mask and finding.repaired_mask):
        return None
    original, repaired = finding.mask.volume, finding.repaired_mask.volume
    after = _paint_labels([original, repaired], [0, 1])
    before = _paint_labels([original, repaired], [1, 0])
    labels = ADDED_LABEL * (after.voxels > before.voxels) + REMOVED_LABEL * (after.voxels < before.voxels)
    return replace(after, voxels=labels.astype(np.uint8))


def build_repaired_segmentation(study: Study) -> Segmentation | None:
    """Return all measured masks as one label map on the input's voxel grid, or None if none was repaired.

    The label map covers only the masks' bounding box.
    """
    if not any(finding.repaired_mask for finding in study.vertebrae):
        return None
    findings = sorted(study.vertebrae, key=lambda finding: finding.mask_repaired)  # repairs overwrite the others
    masks = [finding.measured_mask for finding in findings if finding.measured_mask]
    labels = [LEVELS.index(mask.level) + 1 for mask in masks]
    label_map = _paint_labels([mask.volume for mask in masks], labels)
    return Segmentation(label_map, {label: LEVELS[label - 1] for label in sorted(labels)})


def _paint_labels(masks: Sequence[Volume], labels: Sequence[int]) -> Volume:
    """Paint each mask with its label on the first mask's grid. A label of 0 only extends the bounding box."""
    boxes = []
    for mask in masks:
        corners_ijk = masks[0].to_ijk(
            mask.to_ras(np.array(list(product(*((0, size - 1) for size in mask.voxels.shape)))))
        )
        boxes.append(np.rint([corners_ijk.min(0), corners_ijk.max(0) + 1]).astype(int))
    origin_ijk, stop_ijk = np.min(boxes, axis=(0, 1)), np.max(boxes, axis=(0, 1))
    label_map = masks[0].with_voxels_at(np.zeros(stop_ijk - origin_ijk, np.uint8), origin_ijk)
    for mask, label, box in zip(masks, labels, boxes, strict=True):
        if label:
            region = label_map.crop(tuple(map(slice, *(box - origin_ijk))))
            to_mask = mask.ras_to_ijk @ region.ijk_to_ras
            inside = ndimage.affine_transform(
                mask.voxels, to_mask, 0, region.voxels.shape, order=0, mode="grid-constant"
            )
            region.voxels[inside] = label
    return label_map
