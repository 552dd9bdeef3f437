"""The colours of every figure and scene. The blue-yellow-red scale is readable with colour blindness."""

import numpy as np

from ..core import Finding, Study

Rgb = tuple[float, float, float]  # each in [0, 1]

# After ColorBrewer's RdYlBu.
_SCALE = np.array([(0.35, 0.58, 0.78), (0.67, 0.85, 0.91), (1.00, 0.88, 0.56), (0.99, 0.55, 0.35), (0.84, 0.19, 0.15)])
TEXT_COLOR, MUTED_COLOR, GRID_COLOR, BACKGROUND_COLOR = "#1d2733", "#5d6b7a", "#dde3e9", "#f3f5f8"
NOT_ASSESSED_COLOR: Rgb = (0.55, 0.55, 0.55)
BONE_COLOR: Rgb = (0.93, 0.91, 0.86)
# By Genant grade. Brightness falls from mild to severe, so the grades also differ with colour blindness.
GRADE_COLORS: tuple[Rgb, ...] = ((0.35, 0.58, 0.78), (1.0, 0.88, 0.35), (0.99, 0.55, 0.18), (0.90, 0.17, 0.15))
DEFORMITY_COLOR: Rgb = (0.70, 0.55, 0.90)
FULL_SCALE_HEIGHT_LOSS = 0.5  # so that the same scale turns yellow at the 25% of a moderate fracture


def get_finding_color(finding: Finding, study: Study) -> Rgb:
    """Return the colour of the model's probability, or of the reader's decision if that differs from the model's."""
    if finding.is_overruled:
        return get_grade_color(finding)
    return get_probability_color(finding.probability, study.model.threshold)


def get_grade_color(finding: Finding) -> Rgb:
    """Return the colour of the effective grade. Height loss since the prior scan counts as at least mild."""
    if finding.is_deformity:
        return DEFORMITY_COLOR
    if finding.effective_grade is None or (finding.review and finding.review.ungradable):
        return NOT_ASSESSED_COLOR
    return GRADE_COLORS[max(finding.effective_grade, finding.has_progressed)]


def get_probability_color(probability: float | None, threshold: float = 0.5) -> Rgb:
    """Return blue at 0, yellow at `threshold`, red at 1, and grey for None (not assessed)."""
    if probability is None:
        return NOT_ASSESSED_COLOR
    red, green, blue = (float(np.interp(probability, get_scale_stops(threshold), channel)) for channel in _SCALE.T)
    return red, green, blue


def get_scale_stops(threshold: float) -> tuple[float, ...]:
    """Return the probabilities between which the colour is interpolated linearly."""
    return 0.0, threshold / 2, threshold, (1 + threshold) / 2, 1.0


def to_hex(color: Rgb) -> str:
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in color)
