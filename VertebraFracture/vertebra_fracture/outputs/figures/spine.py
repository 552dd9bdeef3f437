"""The whole spine: a side view, a straightened section, and each level's heights and probability."""

from collections.abc import Sequence
from dataclasses import astuple, replace

import numpy as np
from matplotlib.path import Path

from ...core import Finding, Study, Volume
from .. import wording
from ..colors import GRID_COLOR, MUTED_COLOR, TEXT_COLOR, get_finding_color, get_probability_color
from ..meshes import create_mask_surface
from .canvas import LABEL, NOTE, Canvas, TextStyle
from .section import draw_section
from .shading import add_shaded_panel, get_left_view, shade_mesh
from .straightening import Centerline, compute_centerline

WIDTH_IN = 7.6
_FRONT_MM, _BACK_MM, _END_MM = 36, 76, 30
_TOP_IN, _BOTTOM_IN, _MAX_HEIGHT_IN, _MAX_IN_PER_MM = 0.25, 0.45, 6.6, 0.0172
_BAR_PT, _EXPECTED_COLOR, _FACET_IN = 9, "#cfd8e1", 0.035
_MARKERS = {
    "anterior": Path([(-1.1, 0), (0.9, 1), (0.9, -1), (-1.1, 0)], closed=True),
    "middle": Path.unit_circle(),
    "posterior": Path([(1.1, 0), (-0.9, 1), (-0.9, -1), (1.1, 0)], closed=True),
}

Rows = list[tuple[Finding, float]]  # each vertebra, and how far down the centerline it lies in mm


def render_spine(study: Study, ct: Volume | None) -> bytes:
    """Return a PNG whose height follows the length of the spine."""
    bottom_mm, top_mm = _get_span_mm(study, compute_centerline(study.vertebrae))
    height_in = min((bottom_mm - top_mm) * _MAX_IN_PER_MM + _TOP_IN + _BOTTOM_IN, _MAX_HEIGHT_IN)
    canvas = Canvas(WIDTH_IN, height_in)
    draw_spine(canvas, 0, height_in, study, ct)
    return canvas.encode_png()


def draw_spine(canvas: Canvas, top_in: float, height_in: float, study: Study, ct: Volume | None) -> None:
    """Draw the four panels, WIDTH_IN wide in total."""
    line = compute_centerline(study.vertebrae)
    span_mm, panel_height_in = _get_span_mm(study, line), height_in - _TOP_IN - _BOTTOM_IN
    in_per_mm = min(panel_height_in / np.ptp(span_mm), _MAX_IN_PER_MM)
    panel_height_in, rows = in_per_mm * np.ptp(span_mm), _lay_out_rows(study, line, min_spacing_mm=0.125 / in_per_mm)

    def get_box(left_in: float, right_in: float) -> tuple[float, ...]:
        return left_in, top_in + _TOP_IN, right_in - left_in, panel_height_in

    section_in = (_FRONT_MM + _BACK_MM) * in_per_mm
    side_in, view = max(section_in, 1.75), get_left_view(np.eye(3))
    voxel_mm = max(2, _FACET_IN / in_per_mm)
    parts = [
        shade_mesh(create_mask_surface(f.measured_mask, voxel_mm), get_finding_color(f, study), view)
        for f in study.vertebrae
        if f.measured_mask
    ]
    add_shaded_panel(canvas, get_box(0.05, side_in), parts, "From the left", in_per_mm)
    left_in = side_in + 0.15
    section = canvas.add_panel(get_box(left_in, left_in + section_in), (-_FRONT_MM, _BACK_MM), span_mm, "Straightened")
    draw_section(section, line.compute_surface_ras, study, ct)
    _draw_heights(canvas, get_box(left_in + section_in + 0.65, WIDTH_IN - 1.3), span_mm, rows, study, line)
    _draw_probabilities(canvas, get_box(WIDTH_IN - 1.15, WIDTH_IN - 0.05), span_mm, rows, study)


def _lay_out_rows(study: Study, line: Centerline, min_spacing_mm: float) -> Rows:
    """Return each level's row position. Overlapping labels, as in a faulty mask, are moved down."""
    rows: Rows = []
    for finding in sorted(study.vertebrae, key=lambda finding: line.locate_point_mm(finding.center_ras)):
        rows.append(
            (finding, max(line.locate_point_mm(finding.center_ras), rows[-1][1] + min_spacing_mm if rows else 0))
        )
    return rows


def _get_span_mm(study: Study, line: Centerline) -> tuple[float, float]:
    """Return the centerline positions of the figure's bottom and top."""
    down_mm = [line.locate_point_mm(finding.center_ras) for finding in study.vertebrae]
    return max(down_mm) + _END_MM + 5, min(down_mm) - _END_MM


def _draw_heights(
    canvas: Canvas, box_in: Sequence[float], span_mm: Sequence[float], rows: Rows, study: Study, line: Centerline
) -> None:
    """Draw each body's three heights over the range of its expected heights."""
    all_mm = [
        mm
        for f in study.assessed
        for heights in (f.heights_mm, f.expected_heights_mm)
        if heights
        for mm in astuple(heights)
    ]
    high_mm = max(all_mm, default=0) + 1.5
    low_mm = min(min(all_mm, default=0) - 1.5, high_mm - 15)
    panel = canvas.add_panel(box_in, (low_mm, high_mm), span_mm, "Height, mm")
    for finding, down_mm in rows:
        style = TextStyle(color=MUTED_COLOR if finding.reason else TEXT_COLOR, bold=finding.is_flagged)
        panel.draw_text((panel.get_point(-0.32 / box_in[2], 0)[0], down_mm), finding.name, style)
        panel.draw_line([(low_mm, down_mm), (high_mm, down_mm)], GRID_COLOR, 0.6)
        if finding.heights_mm and finding.expected_heights_mm:
            expected_mm = astuple(finding.expected_heights_mm)
            panel.draw_line(
                [(min(expected_mm) - 0.3, down_mm), (max(expected_mm) + 0.3, down_mm)], _EXPECTED_COLOR, _BAR_PT
            )
            for site, shape in _MARKERS.items():
                panel.draw_marker(
                    (getattr(finding.heights_mm, site), down_mm), shape, 2.4, get_finding_color(finding, study)
                )
    for gap in study.gaps:
        position = ((low_mm + high_mm) / 2, line.locate_point_mm(gap.center_ras))
        panel.draw_text(position, "missing vertebra?", replace(LABEL, box="#ffe9a8"))
    if not all_mm:
        return
    panel.draw_line([panel.get_point(0, 0.002), panel.get_point(1, 0.002)], GRID_COLOR, 0.8)
    for tick_mm in range(5 * int(low_mm // 5 + 1), int(high_mm) + 1, 5):
        panel.draw_text((tick_mm, span_mm[0]), str(tick_mm), NOTE, (0.5, -0.2))
    legend = canvas.add_panel(
        (box_in[0] + box_in[2] / 2 - 1.45, box_in[1] + box_in[3] + 0.24, 3, 0.16), (0, 3), (-1, 1)
    )
    legend.draw_line([(0.02, 0), (0.14, 0)], _EXPECTED_COLOR, _BAR_PT)
    legend.draw_text((0.18, 0), "expected", NOTE, (0, 0.5))
    for x_in, (site, shape) in zip((0.88, 1.57, 2.19), _MARKERS.items(), strict=True):
        legend.draw_marker((x_in, 0), shape, 2.2, "white")
        legend.draw_text((x_in + 0.08, 0), site, NOTE, (0, 0.5))


def _draw_probabilities(
    canvas: Canvas, box_in: Sequence[float], span_mm: Sequence[float], rows: Rows, study: Study
) -> None:
    panel, threshold = canvas.add_panel(box_in, (0, 1.62), span_mm, "Probability"), study.model.threshold
    for finding, down_mm in rows:
        if finding.probability is None:
            panel.draw_text((0.04, down_mm), "not assessed", NOTE, (0, 0.5))
            continue
        panel.draw_line([(0, down_mm), (1, down_mm)], "#eef1f5", _BAR_PT)
        color = get_probability_color(finding.probability, threshold)
        panel.draw_line([(0, down_mm), (max(finding.probability, 0.02), down_mm)], color, _BAR_PT)
        panel.draw_line([(threshold - 0.005, down_mm), (threshold + 0.005, down_mm)], MUTED_COLOR, _BAR_PT)
        style = TextStyle(7.5, bold=bool(finding.fractured))
        panel.draw_text((1.62, down_mm), wording.format_probability(finding.probability), style, (1, 0.5))
    panel.draw_text((threshold, span_mm[0]), "threshold", NOTE, (0.5, -0.2))
