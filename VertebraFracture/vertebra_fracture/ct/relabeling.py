"""Relabel whole vertebrae by the vertebral bodies of a second model, which separates neighbors more reliably."""

import numpy as np
from scipy import ndimage
from skimage.segmentation import watershed

from ..core import Volume

_MIN_OVERLAP_FRACTION = 0.2  # of a body or an outline, above which the two are matched
_MIN_UNCOVERED_FRACTION = 0.3  # of a body, above which its voxels outside all outlines are added
_COLUMN_RADIUS_MM = 10.0
_MIN_BODY_MM3 = 300.0
_MIN_BODY_DISTANCE_MM = 10.0  # between the centres of two bodies below the neck
_LAST_CERVICAL_LABEL = 7
_LAST_LABEL = 25


class LabelConflictError(Exception):
    """The bodies are too inconsistent to label the vertebrae. The message gives the cause."""


def relabel_by_bodies(vertebrae: Volume, bodies: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Give the outlines in `vertebrae` the labels of `bodies`.

    Both are on one grid and count from C1 = 1 to S1 = 25. An arch stays with the body that `vertebrae` joins it to.
    A vertebra that is in only one of the two is kept.

    Returns:
        The new label map, and the new labels of the vertebrae whose level has changed.

    Raises:
        LabelConflictError: `bodies` is unusable.
    """
    body_sizes = np.bincount(bodies[bodies > 0], minlength=_LAST_LABEL + 1)
    if not (body_labels := np.flatnonzero(body_sizes)).size:
        raise LabelConflictError("found no body")
    centers_ras = np.array(
        [_get_label_points_ras(vertebrae, bodies, box, body).mean(0) for body, box in _find_label_boxes(bodies).items()]
    )
    if (np.abs(np.diff(centers_ras[body_labels > _LAST_CERVICAL_LABEL, 2])) < _MIN_BODY_DISTANCE_MM).any():
        raise LabelConflictError("counted the fragments of one body as two")

    relabeled = np.zeros_like(vertebrae.voxels)
    boxes, shifts = _find_label_boxes(vertebrae.voxels), {}
    for label, box in boxes.items():
        outline = vertebrae.voxels[box] == label
        overlaps = np.bincount(bodies[box][outline], minlength=_LAST_LABEL + 1) * (body_sizes > 0)
        matched_bodies = np.flatnonzero(overlaps > _MIN_OVERLAP_FRACTION * np.minimum(body_sizes, outline.sum()))
        if matched_bodies.size:
            dominant_body = int(matched_bodies[overlaps[matched_bodies].argmax()])
            relabeled[box][outline] = dominant_body
            shifts[label] = dominant_body - label
            if len(matched_bodies) > 1:
                seeds = np.where(outline & np.isin(bodies[box], matched_bodies), bodies[box], 0)
                partition = watershed(np.zeros(outline.shape, np.uint8), seeds, mask=outline)
                np.copyto(relabeled[box], partition, "unsafe", where=partition > 0)
    if not shifts:
        raise LabelConflictError("found its bodies elsewhere")

    for label in boxes.keys() - shifts.keys():  # no body: truncated, collapsed, S1, or a detached arch
        level = label + shifts[min(shifts, key=lambda other: abs(other - label))]
        if level in body_labels:
            points_ras = _get_label_points_ras(vertebrae, vertebrae.voxels, boxes[label], label)
            level = body_labels[_find_nearest_body(points_ras, centers_ras, vertebrae)]
        if 1 <= level <= _LAST_LABEL:
            relabeled[boxes[label]][vertebrae.voxels[boxes[label]] == label] = level

    uncovered_sizes = np.bincount(bodies[(bodies > 0) & (relabeled == 0)], minlength=_LAST_LABEL + 1)
    is_uncovered = uncovered_sizes > _MIN_UNCOVERED_FRACTION * body_sizes
    np.copyto(relabeled, bodies, where=(bodies > 0) & ((relabeled > 0) | is_uncovered[bodies]))
    return relabeled, sorted({label + shift for label, shift in shifts.items() if shift})


def _find_nearest_body(points_ras: np.ndarray, centers_ras: np.ndarray, grid: Volume) -> int:
    """Return the index of the body nearest to a detached arch.

    Points between two bodies are no arch but a collapsed body, since the bodies' model drops those under 6 mm high.
    """
    midpoints_ras = (centers_ras[1:] + centers_ras[:-1]) / 2
    is_in_column = (np.linalg.norm(points_ras[:, None] - midpoints_ras, axis=2) < _COLUMN_RADIUS_MM).any(axis=1)
    if is_in_column.sum() * grid.voxel_mm3 >= _MIN_BODY_MM3:
        raise LabelConflictError("skipped a vertebra, which may be collapsed")
    return int(np.linalg.norm(centers_ras - points_ras.mean(0), axis=1).argmin())


def _find_label_boxes(labels: np.ndarray) -> dict[int, tuple[slice, ...]]:
    return {label: box for label, box in enumerate(ndimage.find_objects(labels), 1) if box}


def _get_label_points_ras(grid: Volume, labels: np.ndarray, box: tuple[slice, ...], label: int) -> np.ndarray:
    return Volume(labels[box] == label, grid.crop(box).ijk_to_ras).get_foreground_points_ras()
