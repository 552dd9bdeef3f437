"""The Genant grade of a vertebra from a model's probabilities, and the shape of its collapse."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ..core import GENANT_CUT_POINTS, Doubt, Finding, Grading, InputError, Interval, Reason, Surfaces
from ..morphometry import MIN_THICK_SLICE_MM, Sample, classify_collapse

if TYPE_CHECKING:
    from . import Prediction

# a larger fraction of the surface this far from all key points is out of distribution
OUTLIER_DISTANCE_MM, MAX_OUTLIER_FRACTION = 5.0, 0.05
MAX_PROBABILITY_DIFFERENCE = 0.7  # between the shape-only and the height-only probability
MILD_THRESHOLD = 0.7  # of grade 1 or more; at 0.5, a real segmenter's noise makes one normal body in nine mild
MAX_NORMAL_UPPER_BOUND = 0.25  # of the probability's range, for a body on thick slices to count as normal


def validate_threshold(threshold: float | None) -> None:
    """Raise InputError unless `threshold` is None or strictly between 0 and 1."""
    if threshold is not None and not 0 < threshold < 1:
        raise InputError(f"the threshold is a probability between 0 and 1, such as 0.3, and not {threshold:g}")


def grade_vertebra(finding: Finding, sample: Sample, prediction: "Prediction", threshold: float) -> Finding:
    """Return the measured `finding` with the model's prediction and grade. No measurement is altered.

    If the prediction `is_inconclusive`, the result is a finding that is not assessed.

    Args:
        finding: The vertebra's measurements.
        sample: The model's input for the vertebra.
        prediction: The model's output for `sample`.
        threshold: The probability from which a vertebra has grade 2 or 3.
    """
    grade = compute_grade(prediction, finding.height_loss or 0.0, threshold)
    if is_inconclusive(prediction, sample, grade):
        reason = Reason.THICK_SLICES
        return Finding(finding.level, finding.center_ras, reason, mask=finding.mask, mask_mm3=finding.mask_mm3)
    doubts = {
        Doubt.UNFAMILIAR: _is_out_of_distribution(prediction.surfaces),
        Doubt.DISAGREEMENT: _has_branch_disagreement(prediction),
    }
    grading = Grading(
        probability=prediction.probability,
        probability_range=prediction.probability_range and Interval(*prediction.probability_range),
        shape_probability=prediction.shape_probability,
        fractured=prediction.probability >= threshold,
        grade=grade,
        embedding=prediction.embedding,
        **vars(classify_collapse(sample)) if grade else {},
    )
    all_doubts = (*finding.doubts, *filter(doubts.get, doubts))
    return replace(finding, grading=grading, doubts=all_doubts, surfaces=prediction.surfaces)


def compute_grade(prediction: "Prediction", height_loss: float, threshold: float) -> int:
    """Return the Genant grade, from 0 to 3.

    `threshold` separates grades 0-1 from 2-3. Within each pair, the classifier's grade probabilities decide, or
    `height_loss` if it has none.
    """
    if probabilities := prediction.grade_probabilities:
        is_deformed, is_severe = 1 - probabilities[0] > MILD_THRESHOLD, probabilities[3] > 0.5
    else:
        is_deformed, is_severe = height_loss >= GENANT_CUT_POINTS[0], height_loss >= GENANT_CUT_POINTS[2]
    return 2 + is_severe if prediction.probability >= threshold else int(is_deformed)


def is_inconclusive(prediction: "Prediction", sample: Sample, grade: int) -> bool:
    """Return whether a body of grade 0 may be fractured after all, because thick slices hide part of a collapse."""
    _, upper_bound = prediction.probability_range or (0, 0)
    return grade == 0 and sample.slice_mm >= MIN_THICK_SLICE_MM and upper_bound > MAX_NORMAL_UPPER_BOUND


def _has_branch_disagreement(prediction: "Prediction") -> bool:
    shape_probability, heights_probability = prediction.shape_probability, prediction.heights_probability
    return (
        shape_probability is not None
        and heights_probability is not None
        and abs(shape_probability - heights_probability) > MAX_PROBABILITY_DIFFERENCE
    )


def _is_out_of_distribution(surfaces: Surfaces) -> bool:
    """Return whether the key points fail to cover the surface."""
    if surfaces.key_points_ras is None:
        return False
    probes_ras = surfaces.points_ras[:: len(surfaces.points_ras) // 128 + 1]
    key_points_ras = surfaces.key_points_ras[::2]
    nearest_mm2 = ((key_points_ras**2).sum(1) - 2 * probes_ras @ key_points_ras.T).min(1) + (probes_ras**2).sum(1)
    return bool(np.mean(nearest_mm2 > OUTLIER_DISTANCE_MM**2) > MAX_OUTLIER_FRACTION)
