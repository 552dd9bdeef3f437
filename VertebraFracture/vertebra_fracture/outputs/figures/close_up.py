"""One vertebra: the section with its lowest height, its canal, its surface and its key points."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib import colormaps

from ...core import DEGREES, MIDLINE, MM, Finding, Frame, Study, Volume
from ...morphometry import compute_sagittal_lines_ras
from .. import meshes
from ..colors import get_finding_color
from .canvas import LABEL, NOTE, Canvas
from .section import add_section_panel, get_line_color
from .shading import add_fitted_panel, add_shaded_panel, get_left_view, shade_mesh

_RESTORED_COLOR = (0.6, 0.66, 0.74)
_FULL_SCALE_DISPLACEMENT_MM = 8

Box = Sequence[float]  # as for Canvas.add_panel


def render_close_up(finding: Finding, study: Study, ct: Volume | None) -> bytes:
    """Return a PNG with the four panels in a row."""
    canvas = Canvas(7.6, 2.05)
    section, canal, surface, key_points = ((i * 1.92, 0.21, 1.84, 1.84) for i in range(4))
    draw_lowest_section(canvas, section, finding, study, ct)
    draw_canal(canvas, canal, finding, study, ct)
    draw_surface(canvas, surface, finding, study)
    draw_key_points(canvas, key_points, finding)
    return canvas.encode_png()


def draw_lowest_section(canvas: Canvas, box_in: Box, finding: Finding, study: Study, ct: Volume | None) -> None:
    """Draw the section with the lowest height, its reference and the expected outline."""
    body, lowest = finding.body, finding.lowest
    if not body or not lowest or finding.expected_mm is None:
        add_section_panel(canvas, box_in, _get_frame(finding), 40, study, ct, "Not measured")
        return
    frame, side_mm = body.get_section_frame(lowest.section), body.upper_mm[lowest.section, 0, 0]
    title = f"{abs(side_mm):.0f} mm {'right' if side_mm > 0 else 'left'} of the midline"
    half_mm = max(body.depth_mm, body.heights_mm.max(), lowest.reference_mm) * 0.85
    panel = add_section_panel(
        canvas, box_in, frame, half_mm, study, ct, "Midline" if lowest.section == MIDLINE else title
    )
    outline_mm = frame.to_local(body.compute_outline_ras(finding.expected_mm, lowest.section))[:, 1:]
    height_mm, reference_mm = (
        frame.to_local(body.get_height_line_ras(lowest.section, lowest.site, length_mm))[:, 1:]
        for length_mm in (lowest.height_mm, lowest.reference_mm)
    )
    panel.draw_line(outline_mm, get_line_color(ct), 0.8, dashed=True)
    panel.draw_ruler(height_mm, get_line_color(ct), 1.8)
    panel.draw_ruler(reference_mm - (2.5, 0), get_line_color(ct), 0.8)
    panel.draw_text(
        panel.get_point(0.5, 0.06), f"lowest {MM.format_value(lowest.height_mm)}", replace(LABEL, bold=True)
    )
    panel.draw_text(panel.get_point(0.5, 0.94), f"reference {MM.format_value(lowest.reference_mm)}", LABEL)


def draw_canal(canvas: Canvas, box_in: Box, finding: Finding, study: Study, ct: Volume | None) -> None:
    """Draw the midline section with the wedge angle, the canal depth and the retropulsion."""
    if not (body := finding.body):
        return
    frame, color = Frame(body.frame.to_ras(np.array([0, -10, 0])), body.frame.axes_ras), get_line_color(ct)
    panel = add_section_panel(canvas, box_in, frame, body.depth_mm / 2 + 15, study, ct, "Midline: wedge and canal")

    def to_panel(line_ras: object) -> np.ndarray:
        return frame.to_local(np.array(line_ras))[..., 1:]

    for line_mm in to_panel(compute_sagittal_lines_ras(body)):
        panel.draw_line(line_mm, color, 0.8)
    if finding.wedge_deg is not None:
        panel.draw_text(
            panel.get_point(0.03, 0.06), f"wedge {DEGREES.format_value(finding.wedge_deg)}", LABEL, (0, 0.5)
        )
    lines = finding.canal_lines
    if lines and lines.depth_ras and finding.canal_mm is not None:
        panel.draw_ruler(to_panel(lines.depth_ras), color)
        panel.draw_text(panel.get_point(0.97, 0.06), f"canal {MM.format_value(finding.canal_mm)}", LABEL, (1, 0.5))
    if lines and lines.wall_ras and lines.bulge_ras and finding.retropulsion_mm:
        panel.draw_line(to_panel(lines.wall_ras), color, 0.8, dashed=True)
        panel.draw_ruler(to_panel(lines.bulge_ras), color)
        panel.draw_text(panel.get_point(0.5, 0.94), f"retropulsion {MM.format_value(finding.retropulsion_mm)}", LABEL)


def draw_surface(canvas: Canvas, box_in: Box, finding: Finding, study: Study) -> None:
    """Draw the mask's surface, and the restored surface where that differs from it."""
    if not finding.measured_mask:
        return
    surface, view = meshes.create_mask_surface(finding.measured_mask, 1.5), get_oblique_view(finding)
    parts = [shade_mesh(surface, get_finding_color(finding, study), view)]
    if finding.surfaces and (restored := meshes.create_restored_surface(finding.surfaces, surface)) is not None:
        distances_mm = np.linalg.norm(meshes.get_points(restored) - meshes.get_points(surface), axis=1)
        parts.append(shade_mesh(restored, _RESTORED_COLOR, view, np.interp(distances_mm, (0.5, 2), (0, 0.45))))
        parts[-1][..., 2] += 3  # a depth offset against z-fighting
    add_shaded_panel(canvas, box_in, parts, "Surface" if len(parts) == 1 else "Surface, and restored")


def draw_key_points(canvas: Canvas, box_in: Box, finding: Finding) -> None:
    """Draw the key points, coloured by their displacement if the model restores shapes."""
    if not (surfaces := finding.surfaces) or (points_ras := surfaces.key_points_ras) is None:
        return
    if surfaces.restored_points_ras is None:
        draw_cloud(canvas, box_in, points_ras, get_oblique_view(finding), "Key points")
        return
    displacements_mm = np.linalg.norm(surfaces.restored_points_ras - points_ras, axis=1)
    draw_cloud(
        canvas,
        box_in,
        points_ras,
        get_oblique_view(finding),
        "Key points, by their sinking",
        _get_displacement_colors(displacements_mm),
    )
    left, top, width, height = box_in
    scale = canvas.add_panel((left + 0.3 * width, top + height - 0.11, 0.35 * width, 0.06), (0, 1), (0, 1))
    scale.draw_image(
        (255 * _get_displacement_colors(np.linspace(0, _FULL_SCALE_DISPLACEMENT_MM, 32)))[None].astype(np.uint8)
    )
    scale.draw_text((-0.05, 0.5), "0", NOTE, (1, 0.5))
    scale.draw_text((1.05, 0.5), f"{_FULL_SCALE_DISPLACEMENT_MM} mm", NOTE, (0, 0.5))


def draw_cloud(
    canvas: Canvas, box_in: Box, points_ras: np.ndarray, view: np.ndarray, title: str, colors: np.ndarray | None = None
) -> None:
    """Draw points in `colors` (N, 3) or in blue, fading with distance."""
    points_mm = points_ras @ view.T
    order = points_mm[:, 2].argsort()
    opacities = np.linspace(0.35, 1, len(order))[:, None]
    colors = 1 - opacities * (1 - (np.array([0.05, 0.3, 0.6]) if colors is None else colors[order]))
    add_fitted_panel(canvas, box_in, points_mm[:, :2], title).draw_points(
        points_mm[order, :2], colors, 7.5 / len(order) ** 0.25
    )


def get_oblique_view(finding: Finding) -> np.ndarray:
    """Return a view from the left, slightly anterior and superior."""
    return get_left_view(_get_frame(finding).axes_ras, turn_deg=25, tilt_deg=18)


def _get_displacement_colors(displacements_mm: np.ndarray) -> np.ndarray:
    return colormaps["coolwarm"](0.12 + 0.88 * np.clip(displacements_mm / _FULL_SCALE_DISPLACEMENT_MM, 0, 1))[:, :3]


def _get_frame(finding: Finding) -> Frame:
    return finding.body.frame if finding.body else Frame(np.array(finding.center_ras), np.eye(3))
