"""Cobb angles between endplates, in the position in which the patient was scanned."""

from collections.abc import Iterable, Mapping

import numpy as np

from ..core import LEVELS, MIDLINE, Angle, Body

# The upper and lower end levels in order of preference, for scans that lack the standard ones.
THORACIC_END_LEVELS = ("T4", "T5", "T3", "T6"), ("T12", "T11", "T10")
LUMBAR_END_LEVELS = ("L1", "L2"), ("L5", "L4")
CURVE_SPANS = range(2, 10)  # index distances between the end vertebrae of a coronal curve

BodiesByLevel = Mapping[str, Body]  # in cranial-to-caudal order


def compute_sagittal_lines_ras(body: Body) -> np.ndarray:
    """Return each endplate's rim-to-rim midline, shaped (upper, lower) x (anterior, posterior) x 3."""
    plates_mm = np.stack([body.upper_mm, body.lower_mm])[:, MIDLINE - 1 : MIDLINE + 2]
    return body.frame.to_ras(np.stack([plates_mm[:, :, :2], plates_mm[:, :, -2:]], axis=1).mean((2, 3)))


def compute_coronal_lines_ras(body: Body) -> np.ndarray:
    """Return each endplate's left-right line, shaped (upper, lower) x (right, left) x 3."""
    return body.frame.to_ras(np.stack([body.upper_mm, body.lower_mm])[:, [-1, 0], 2:-2].mean(2))


def compute_kyphosis_deg(top: Body, bottom: Body) -> float:
    """Return the sagittal angle between the upper endplate of `top` and the lower endplate of `bottom`.

    It is positive if the endplates converge anteriorly. Passing one body twice gives its wedge angle.
    """
    right = top.frame.axes_ras[0] + bottom.frame.axes_ras[0]
    right /= np.linalg.norm(right)
    upper, lower = (np.subtract(*compute_sagittal_lines_ras(body)[side]) for side, body in enumerate((top, bottom)))
    sine, cosine = np.linalg.det([upper, lower, right]), upper @ lower - (upper @ right) * (lower @ right)
    return float(np.degrees(np.arctan2(sine, cosine)))


def measure_local_kyphosis(bodies: BodiesByLevel, levels: Iterable[str]) -> Angle | None:
    """Return the largest kyphosis across any of `levels`, from the body above it to the body below it."""
    ordered_levels = list(bodies)
    spans = [ordered_levels[max(index - 1, 0) : index + 2] for index in map(ordered_levels.index, levels)]
    spans = [span for span in spans if len(span) == 3 and _is_contiguous(bodies, span)]
    angles = [_measure_span(bodies, span[0], span[-1]) for span in spans]
    return max(angles, key=lambda angle: angle.degrees, default=None)


def measure_thoracic_kyphosis(bodies: BodiesByLevel) -> Angle | None:
    """Return the kyphosis from T4 to T12 or the nearest available levels, or None if there are none."""
    return _measure_preferred_span(bodies, *THORACIC_END_LEVELS)


def measure_lumbar_lordosis(bodies: BodiesByLevel) -> Angle | None:
    """Return the lordosis (positive) from L1 to L5 or the nearest available levels, or None if there are none."""
    angle = _measure_preferred_span(bodies, *LUMBAR_END_LEVELS)
    return angle and Angle(-angle.degrees, angle.upper, angle.lower)


def measure_coronal_cobb(bodies: BodiesByLevel) -> Angle | None:
    """Return the Cobb angle of the largest coronal curve, or None for fewer than three bodies."""
    ordered_levels = list(bodies)
    pairs = [(i, i + span) for span in CURVE_SPANS for i in range(len(ordered_levels) - span)]
    if not pairs:
        return None
    right, _, up = compute_column_axes_ras(list(bodies.values()))
    lines_ras = np.array([compute_coronal_lines_ras(body) for body in bodies.values()])
    directions_ras = lines_ras[:, :, 0] - lines_ras[:, :, 1]
    upper_deg, lower_deg = np.degrees(np.arctan2(directions_ras @ up, directions_ras @ right)).T.tolist()
    i, j = max(pairs, key=lambda pair: abs(upper_deg[pair[0]] - lower_deg[pair[1]]))
    return Angle(abs(upper_deg[i] - lower_deg[j]), ordered_levels[i], ordered_levels[j])


def compute_column_axes_ras(bodies: list[Body]) -> np.ndarray:
    """Return the patient's right, anterior and superior unit axes (3, 3), from two or more ordered bodies."""
    up = bodies[0].frame.center_ras - bodies[-1].frame.center_ras
    front = np.cross(up, np.mean([body.frame.axes_ras[0] for body in bodies], axis=0))
    axes = np.array([np.cross(front, up), front, up])
    return axes / np.linalg.norm(axes, axis=1, keepdims=True)


def _measure_preferred_span(
    bodies: BodiesByLevel, upper_levels: tuple[str, ...], lower_levels: tuple[str, ...]
) -> Angle | None:
    upper = next((level for level in upper_levels if level in bodies), None)
    lower = next((level for level in lower_levels if level in bodies), None)
    return _measure_span(bodies, upper, lower) if upper and lower else None


def _measure_span(bodies: BodiesByLevel, upper: str, lower: str) -> Angle:
    return Angle(compute_kyphosis_deg(bodies[upper], bodies[lower]), upper, lower)


def _is_contiguous(bodies: BodiesByLevel, span: list[str]) -> bool:
    spanned_levels = LEVELS[LEVELS.index(span[0]) : LEVELS.index(span[-1])]
    return set(spanned_levels) - set(span) <= {"T13"}
