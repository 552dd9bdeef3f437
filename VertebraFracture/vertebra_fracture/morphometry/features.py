"""The height features that the classifier receives in addition to the embedding."""

from functools import cache

import numpy as np

from ..core import MIDLINE, SECTION_FRACTIONS, SITE_FRACTIONS, compute_reference_heights_mm
from .norms import get_level_rank, interpolate_norm
from .sample import Sample

HEIGHT_FEATURE_NAMES = ("against_walls", "against_expected", "against_footprint")
LOSS_WINDOW = (5, 3)  # in endplate grid points: wider than a Schmorl's node, narrower than a collapse
# Thick slices bias the minimum height downward, by about this fraction of the thickness above FINE_SLICE_MM.
STEP_ALLOWANCE, FINE_SLICE_MM = 0.3, 2.0


def compute_height_features(sample: Sample) -> np.ndarray:
    """Return the fractional height loss (3,) against each reference in HEIGHT_FEATURE_NAMES, as float32."""
    body, norm = sample.body, interpolate_norm(get_level_rank(sample.level))
    references_mm = sample.expected_mm, norm.heights_mm * norm.compute_footprint_scale(body)
    other_losses = [compute_max_window_loss(body.heights_mm / reference_mm) for reference_mm in references_mm]
    slice_bias = STEP_ALLOWANCE * max(sample.slice_mm - FINE_SLICE_MM, 0) / sample.expected_mm.mean()
    return (np.array([measure_height_loss(sample), *other_losses]) - slice_bias).astype(np.float32)


def measure_height_loss(sample: Sample) -> float:
    """Return the height loss against the line between the expected anterior and posterior walls, as a reader would.

    A level's normal wedging does not count as loss, while the endplates' normal concavity gives about 0.1.
    """
    return compute_max_window_loss(sample.body.heights_mm / compute_reference_heights_mm(sample.expected_mm))


def compute_zone_means(grid: np.ndarray, rim_columns: int = 3) -> np.ndarray:
    """Average grids (..., ACROSS, ALONG) near the midline over the anterior, middle and posterior zones (..., 3)."""
    return grid[..., MIDLINE - 1 : MIDLINE + 2, :].sum(-2) @ _build_zone_weights(rim_columns)


@cache
def _build_zone_weights(rim_columns: int) -> np.ndarray:
    columns = np.eye(len(SITE_FRACTIONS))
    return np.array([zone.mean(0) / 3 for zone in (columns[:rim_columns], columns[3:-3], columns[-rim_columns:])]).T


def compute_max_window_loss(ratios: np.ndarray) -> float:
    """Return 1 minus the lowest mean of `ratios` (ACROSS, ALONG) in any LOSS_WINDOW.

    The posterior fifth is excluded because an isolated low posterior wall is a normal variant, common at L5.
    """
    across = _build_moving_average(len(SECTION_FRACTIONS), LOSS_WINDOW[0])
    along = _build_moving_average(len(SITE_FRACTIONS) - 2, LOSS_WINDOW[1])
    return float(1 - (across @ ratios[:, :-2] @ along.T).min())


@cache
def _build_moving_average(count: int, window: int) -> np.ndarray:
    """Return the matrix that averages every `window` consecutive values of `count` values."""
    return sum((np.eye(count - window + 1, count, shift) for shift in range(window)), np.zeros(())) / window
