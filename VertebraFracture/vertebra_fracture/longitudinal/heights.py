"""Measure and classify the height change of one matched vertebral body."""

import math
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from ..core import MIDLINE, Change, ComparisonSkipReason, Doubt, Finding, Matrix, transform_points
from .matching import VertebraMatch

# Clinical trials require a loss of 20% and 4 mm. For a tall lumbar body that exceeds 6 mm, so the threshold is capped.
MIN_LOSS_FRACTION, MIN_LOSS_MM, SUFFICIENT_LOSS_MM = 0.2, 4.0, 4.5
MASK_NOISE_MM = 2.5  # the height difference that two masks on thin slices can show
SLICE_NOISE_FACTOR = 0.9  # each scan's slice thickness times this is added in quadrature
MIN_INTERIOR_FRACTION = 0.7  # of the detection limit, away from the rim, where only one mask may include an osteophyte
MIN_FOOTPRINT_RATIO = 0.8  # of the prior width and depth
SAME_SECTION_PREFERENCE_MM = 0.3  # keeps the reported height in the central section of its patch
MIDLINE_PREFERENCE_MM = 0.5  # the extra loss that another section needs to be reported instead of the midline


def compute_detection_limit_mm(slice_mm: float, prior_slice_mm: float) -> float:
    """Return the smallest height change that mask noise and slice thickness alone do not produce."""
    return math.hypot(MASK_NOISE_MM, SLICE_NOISE_FACTOR * slice_mm, SLICE_NOISE_FACTOR * prior_slice_mm)


def measure_change(match: VertebraMatch) -> Change:
    """Locate the largest height loss of a matched body, and classify it."""
    prior_body, transform = match.prior.body, match.prior_to_current
    raw_changes_mm = match.current.body.heights_mm - prior_body.heights_mm
    # A 3 x 3 mean is wider than a voxel step in the mask and narrower than a collapse.
    changes_mm = ndimage.uniform_filter(raw_changes_mm, 3, mode="nearest")
    limit_mm = compute_detection_limit_mm(match.current.slice_mm, match.prior.slice_mm)
    ranked_mm = changes_mm.copy()
    if -changes_mm[MIDLINE].min() >= max(SUFFICIENT_LOSS_MM, limit_mm):  # so the preference never hides a fracture
        ranked_mm[MIDLINE] -= MIDLINE_PREFERENCE_MM
    ranked_mm[[0, -1]] = np.inf  # half of these windows lies on the lateral rim
    patch = divmod(int(ranked_mm.argmin()), ranked_mm.shape[1])
    section, site = _find_typical_height(raw_changes_mm, patch, changes_mm[patch])
    outline_ras = prior_body.compute_outline_ras(prior_body.heights_mm, section)
    change = Change(
        "stable",
        prior_level=match.prior.finding.name,
        height_change_mm=round(float(raw_changes_mm[section, site]), 2) + 0.0,  # converts -0.0 to 0.0
        least_detectable_mm=round(limit_mm, 2),
        section=section,
        site=site,
        prior_heights_mm=tuple(prior_body.heights_mm[section].round(2).tolist()),
        prior_outline_ras=_round_matrix(transform_points(outline_ras, transform[:3, :3], transform[:3, 3]), 2),
        prior_to_today=_round_matrix(transform, 6),
    )

    loss_mm, gain_mm = -changes_mm[patch], changes_mm[1:-1].max()
    threshold_mm = np.clip(MIN_LOSS_FRACTION * prior_body.heights_mm[patch], MIN_LOSS_MM, SUFFICIENT_LOSS_MM)
    if gain_mm >= max(SUFFICIENT_LOSS_MM, limit_mm, loss_mm):
        return replace(change, status="not_compared", reason=ComparisonSkipReason.TALLER)
    if loss_mm < threshold_mm:
        return change
    if loss_mm < limit_mm:
        return replace(change, status="not_compared", reason=ComparisonSkipReason.COARSE)
    interior_mm = sliding_window_view(raw_changes_mm[:, 2:-3], (3, 2)).mean((2, 3))  # the posterior rim is wider
    if -interior_mm.min() < MIN_INTERIOR_FRACTION * limit_mm:
        return replace(change, status="not_compared", reason=ComparisonSkipReason.RIM)
    if _has_unreliable_mask(match):
        return replace(change, status="not_compared", reason=ComparisonSkipReason.DOUBTFUL)
    return replace(change, status="worsened" if _was_deformed(match.prior.finding) else "new")


def _find_typical_height(changes_mm: np.ndarray, center: tuple[int, int], mean_mm: float) -> tuple[int, int]:
    """Return the position in the 3 x 3 patch at `center` whose change is nearest to the patch's mean.

    The change is reported and drawn there, so that it equals the difference between the two rulers.
    """
    offsets = np.abs(np.indices(changes_mm.shape) - np.reshape(center, (2, 1, 1)))
    errors_mm = np.abs(changes_mm - mean_mm) + SAME_SECTION_PREFERENCE_MM * offsets[0]
    return divmod(int(np.where(offsets.max(0) <= 1, errors_mm, np.inf).argmin()), changes_mm.shape[1])


def _was_deformed(prior: Finding) -> bool:
    """Return whether `prior` had a fracture, or a mild deformity that its measured height loss confirms."""
    return prior.is_fracture or bool(prior.effective_grade and prior.grade_by_loss)


def _has_unreliable_mask(match: VertebraMatch) -> bool:
    """Return whether either mask has a doubt or a repair, or the footprint shrank, which a collapse does not cause."""
    current, prior = match.current.body, match.prior.body
    doubts = {*match.current.finding.doubts, *match.prior.finding.doubts} - {Doubt.DISAGREEMENT}  # not about the mask
    is_repaired = match.current.finding.mask_repaired or match.prior.finding.mask_repaired
    has_shrunk = min(current.width_mm / prior.width_mm, current.depth_mm / prior.depth_mm) < MIN_FOOTPRINT_RATIO
    return bool(doubts) or is_repaired or has_shrunk


def _round_matrix(matrix: np.ndarray, decimals: int) -> Matrix:
    return tuple(map(tuple, matrix.round(decimals).tolist()))
