"""Three estimates of Genant's height loss from a body's heights. Each is a fraction, about 0.1 for an intact body."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ....core import MIDLINE, POSTERIOR_SITE_COUNT, SECTION_FRACTIONS, SITE_FRACTIONS

GENANT_FEATURE_WEIGHTS = (0.5, 0.25, 0.25)  # of the window, midline and own-wall features
WINDOW_SHAPE = (5, 3)  # on the endplate grid: wider than a Schmorl's node, narrower than a collapse
NORMAL_CONCAVITY = 0.1
UNIFORM_LOSS_RANGE = (0.04, 0.14)  # from normal variation to an evident loss
DEFORMITY_RANGE = (0.08, 0.14)  # loss beyond the uniform one: from a normal shape to a fracture

_GRID_SHAPE = (len(SECTION_FRACTIONS), len(SITE_FRACTIONS) - POSTERIOR_SITE_COUNT)
_LATERAL_AVERAGING, _SAGITTAL_AVERAGING = (
    sliding_window_view(np.eye(count, dtype=np.float32), width, axis=0).mean(axis=2)
    for count, width in zip(_GRID_SHAPE, WINDOW_SHAPE, strict=True)
)
_MIDLINE_BAND = slice(MIDLINE - 1, MIDLINE + 2)
_ZONES = (slice(3), slice(3, -3), slice(-3, None))  # anterior, middle, posterior


def compute_genant_features(heights: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return the height loss features (..., 3) of measured and expected height grids (..., rows, columns).

    The first two compare the lowest window mean and the lowest midline height with the expected walls. The third
    needs no neighbor: it compares the midline with the body's own walls, corrected for the level's normal
    wedging.
    """
    profile, expected_profile = heights[..., _MIDLINE_BAND, :].mean(-2), expected[..., _MIDLINE_BAND, :].mean(-2)
    uniform_loss = _compute_uniform_loss(heights, expected)
    # Readers do not add the normal endplate concavity to the loss of a uniformly lowered body.
    concavity = NORMAL_CONCAVITY * compute_uniformity(heights, expected)

    min_ratio = _find_min_ratio(profile / _interpolate_wall_heights(expected_profile))
    posterior_ratio = min_ratio * expected_profile[..., -2:].mean(-1) / profile[..., -2:].mean(-1)
    own_wall_loss = 1 - np.minimum(posterior_ratio, _find_min_ratio(profile / _interpolate_wall_heights(profile)))
    window_loss = _compute_window_loss(heights / _interpolate_wall_heights(expected))
    features = [window_loss - concavity, 1 - min_ratio - concavity, np.maximum(own_wall_loss, uniform_loss)]
    return np.stack(features, axis=-1).astype(np.float32)


def compute_uniformity(heights: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return how clearly (...,) a body has lost height evenly and kept its shape, from 0 to 1."""
    uniform_loss = _compute_uniform_loss(heights, expected)
    deformity = _compute_window_loss(heights / expected) - uniform_loss
    return np.interp(uniform_loss, UNIFORM_LOSS_RANGE, (0, 1)) * np.interp(deformity, DEFORMITY_RANGE, (1, 0))


def _compute_uniform_loss(heights: np.ndarray, expected: np.ndarray) -> np.ndarray:
    ratios = heights[..., _MIDLINE_BAND, :].mean(-2) / expected[..., _MIDLINE_BAND, :].mean(-2)
    return 1 - np.max([ratios[..., zone].mean(-1) for zone in _ZONES], axis=0)


def _interpolate_wall_heights(heights: np.ndarray) -> np.ndarray:
    anterior, posterior = heights[..., :2].mean(-1, keepdims=True), heights[..., -2:].mean(-1, keepdims=True)
    return anterior + (posterior - anterior) * SITE_FRACTIONS.astype(heights.dtype)


def _find_min_ratio(ratios: np.ndarray) -> np.ndarray:
    return ratios[..., :-POSTERIOR_SITE_COUNT].min(-1)


def _compute_window_loss(ratios: np.ndarray) -> np.ndarray:
    return 1 - (_LATERAL_AVERAGING @ ratios[..., :-POSTERIOR_SITE_COUNT] @ _SAGITTAL_AVERAGING.T).min((-2, -1))
