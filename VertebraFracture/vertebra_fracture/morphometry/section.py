"""The body's outline and corners in its mid-sagittal section."""

import numpy as np
from scipy import ndimage

from ..core import Frame
from .solid import Solid, find_level_crossings

MAX_BODY_RADIUS_MM = 38  # no body extends farther from its center
SLAB_OFFSETS_MM = (-2, 2)  # the planes whose mean is the section
SECTION_MARGIN_MM = 4  # around the section's known extent
PROXIMITY_SIGMAS_MM = (12, 7)  # along y and z, of the Gaussian that scores a component as the body
# A burst body consists of components at one height. Each needs this fraction of the best score, and a center within
# this distance in y and within this fraction of its own height in z.
BURST_MIN_SCORE_FRACTION, BURST_MAX_Y_MM, BURST_MAX_Z_FRACTION = 0.25, 18, 0.35
CORNER_SOFTMAX_MM = 0.4  # a corner is the weighted mean of the outline within about this distance of its tip
WAIST_FRACTION = 0.15  # of the anterior wall's height, on either side of its middle
MAX_OVERHANG_MM = 2.5  # a corner that overhangs its wall by more is an osteophyte

_DIAGONALS = np.array([[[1, 1], [-1, 1]], [[1, -1], [-1, -1]]]) / np.sqrt(2)  # indexed like the corners


def extract_outline(solid: Solid, frame: Frame, extent_mm: np.ndarray) -> np.ndarray | None:
    """Return the body's mid-sagittal outline (N, 2) in y and z, or None if the section is empty.

    The canal separates the body from the arch in this plane. Only the bounding box of `extent_mm` (M, 2) is searched.
    """
    low_mm = np.maximum(np.floor(extent_mm.min(0, initial=0)) - SECTION_MARGIN_MM, -MAX_BODY_RADIUS_MM)
    high_mm = np.minimum(np.ceil(extent_mm.max(0, initial=0)) + SECTION_MARGIN_MM, MAX_BODY_RADIUS_MM)
    y_mm, z_mm = np.arange(low_mm[0], high_mm[0] + 1), np.arange(low_mm[1], high_mm[1] + 1)
    slab_mm = np.empty((3, 2, len(y_mm), len(z_mm)))
    slab_mm[0].T[:], slab_mm[1], slab_mm[2] = SLAB_OFFSETS_MM, y_mm[:, None], z_mm
    left, right = solid.sample_occupancy(frame, slab_mm.transpose(1, 2, 3, 0))
    occupancy = (left + right) / 2
    occupancy[0] = occupancy[-1] = occupancy[:, 0] = occupancy[:, -1] = 0
    labels, component_count = ndimage.label(occupancy > 0.5)
    if component_count > 1:
        occupancy *= _select_body_components(labels, y_mm, z_mm)[labels]
    return find_level_crossings(occupancy, 0.5) + low_mm if component_count else None


def _select_body_components(labels: np.ndarray, y_mm: np.ndarray, z_mm: np.ndarray) -> np.ndarray:
    """Flag each label of `labels` (Y, Z) that belongs to the body.

    The background is flagged too, because its occupancy values position the outline between pixels.
    """
    y_sigma_mm, z_sigma_mm = PROXIMITY_SIGMAS_MM
    proximity = np.outer(np.exp(-((y_mm / y_sigma_mm) ** 2) / 2), np.exp(-((z_mm / z_sigma_mm) ** 2) / 2))
    scores = np.bincount(labels.ravel(), proximity.ravel())
    scores[0] = 0
    is_body = scores > BURST_MIN_SCORE_FRACTION * scores.max()
    if is_body.sum() > 1:
        for label, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
            is_centered = abs(z_mm[columns].mean()) < BURST_MAX_Z_FRACTION * len(z_mm[columns])
            is_body[label] &= is_centered and abs(y_mm[rows].mean()) < BURST_MAX_Y_MM
    is_body[0] = is_body[scores.argmax()] = True
    return is_body


def find_corners(outline_mm: np.ndarray) -> np.ndarray:
    """Return the corners in mm as (upper, lower) x (anterior, posterior) x (y, z), without anterior osteophytes."""
    projections_mm = _DIAGONALS @ outline_mm.T
    weights = np.exp((projections_mm - projections_mm.max(-1, keepdims=True)) / CORNER_SOFTMAX_MM)
    corners_mm = weights @ outline_mm / weights.sum(-1, keepdims=True)
    top_mm, bottom_mm = corners_mm[:, 0, 1]
    in_waist = np.abs(outline_mm[:, 1] - (top_mm + bottom_mm) / 2) < 1 + WAIST_FRACTION * (top_mm - bottom_mm)
    if in_waist.any():
        overhang_mm = np.maximum(corners_mm[:, 0, 0] - outline_mm[in_waist, 0].max(), 0)
        corners_mm[:, 0, 0] -= overhang_mm * (1 - MAX_OVERHANG_MM / max(overhang_mm.sum() / 2, MAX_OVERHANG_MM))
    return corners_mm
