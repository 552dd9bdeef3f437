"""The sagittal and coronal curves of the column, with each angle drawn on its end levels."""

from functools import partial

import numpy as np

from ...core import DEGREES, Angle, Study, Volume
from ...morphometry import compute_column_axes_ras, compute_coronal_lines_ras, compute_sagittal_lines_ras
from .canvas import Canvas, Panel, TextStyle
from .section import draw_section
from .straightening import compute_centerline

_END_MARGIN_MM, _SIDE_MARGIN_MM, _LINE_MM = 25, 60, 52
_PANEL_IN, _MAX_HEIGHT_IN = 1.86, 5.0
_RIGHT, _FRONT, _UP = range(3)
_ANGLES = {  # the horizontal axis of its panel, its colour, and the side of the column for its number
    "thoracic_kyphosis": (_FRONT, "#1b9e77", 1),
    "lumbar_lordosis": (_FRONT, "#9467bd", -1),
    "local_kyphosis": (_FRONT, "#e6550d", 1),
    "coronal_cobb": (_RIGHT, "#1b9e77", -1),
}


def render_alignment(study: Study, ct: Volume | None) -> bytes:
    """Return a PNG of two curved sections through the bodies. Needs at least two assessed bodies."""
    bodies = {finding.name: finding.body for finding in study.assessed if finding.body}
    axes_ras = compute_column_axes_ras(list(bodies.values()))
    line_mm = compute_centerline(study.vertebrae).points_ras @ axes_ras.T
    centers_mm = np.array([body.frame.center_ras for body in bodies.values()]) @ axes_ras.T
    up_mm = centers_mm[-1, _UP] - _END_MARGIN_MM, centers_mm[0, _UP] + _END_MARGIN_MM
    in_per_mm = min(
        _MAX_HEIGHT_IN / np.ptp(up_mm), _PANEL_IN / (np.ptp(centers_mm[:, :2], axis=0).max() + 2 * _SIDE_MARGIN_MM)
    )
    canvas, panels = Canvas(2 * _PANEL_IN + 0.08, np.ptp(up_mm) * in_per_mm + 0.21), {}
    for left_in, across, title in ((0, _FRONT, "From the left"), (_PANEL_IN + 0.08, _RIGHT, "From the front")):
        middle_mm = (centers_mm[:, across].min() + centers_mm[:, across].max()) / 2
        across_mm = middle_mm + np.array([0.5, -0.5]) * _PANEL_IN / in_per_mm
        panels[across] = canvas.add_panel(
            (left_in, 0.21, _PANEL_IN, np.ptp(up_mm) * in_per_mm), across_mm, up_mm, title
        )
        draw_section(panels[across], partial(_compute_section_ras, line_mm, axes_ras, across), study, ct)
    for name, (across, color, side) in _ANGLES.items():
        if angle := getattr(study, name):
            compute_lines = compute_sagittal_lines_ras if across == _FRONT else compute_coronal_lines_ras
            lines_ras = np.array([compute_lines(bodies[angle.upper])[0], compute_lines(bodies[angle.lower])[1]])
            _draw_angle(panels[across], lines_ras @ axes_ras[[across, _UP]].T, angle, color, side)
    return canvas.encode_png()


def _compute_section_ras(
    line_mm: np.ndarray, axes_ras: np.ndarray, across: int, up_mm: np.ndarray, x_mm: np.ndarray
) -> np.ndarray:
    """Return the section's sample points (rows, columns, 3). Each row lies at the depth of the centerline."""
    depth_mm = np.interp(-up_mm, -line_mm[:, _UP], line_mm[:, 1 - across])
    rows_ras = np.outer(up_mm, axes_ras[_UP]) + np.outer(depth_mm, axes_ras[1 - across])
    return rows_ras[:, None] + np.outer(x_mm, axes_ras[across])


def _draw_angle(panel: Panel, lines_mm: np.ndarray, angle: Angle, color: str, side: int) -> None:
    """Draw an angle between `lines_mm`, shaped (upper and lower, ends, 2)."""
    middles_mm, directions = lines_mm.mean(1), lines_mm[:, 0] - lines_mm[:, 1]
    extents_mm = side * _LINE_MM * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    for middle_mm, step_mm in zip(middles_mm, extents_mm, strict=True):
        panel.draw_line(middle_mm + np.outer([-0.5, 1], step_mm), color, 1.1)
    tips_mm = middles_mm + 0.85 * extents_mm
    panel.draw_line(tips_mm, color, 0.6, dashed=True)
    panel.draw_text(tips_mm.mean(0), DEGREES.format_value(angle.degrees), TextStyle(8, "white", bold=True, box=color))
