"""A repaired mask: three sections that show the added and the removed voxels."""

import numpy as np
from matplotlib.colors import to_rgb

from ...core import Finding, Study, Volume
from ...quality import ADDED_LABEL, REMOVED_LABEL, compute_repair_difference
from .canvas import Canvas
from .section import draw_section, fill_mask

ADDED_COLOR, REMOVED_COLOR = "#00c853", "#e000e0"
_HALF_WIDTH_MM = 42
_SEARCH_RADIUS_MM = 20  # changes farther from the body's center do not select a section

# The title, then the RAS axes that are normal to the section, horizontal and vertical.
_SECTIONS = (("Sagittal", 0, 1, 2), ("Coronal", 1, 0, 2), ("Axial", 2, 0, 1))


def render_repair(finding: Finding, study: Study, ct: Volume | None) -> bytes | None:
    """Return a PNG of the sections with the most changed voxels, or None without a repaired mask."""
    if (difference := compute_repair_difference(finding)) is None:
        return None
    canvas, center_ras = Canvas(5.7, 2.05), np.array(finding.center_ras)
    offsets_mm = difference.get_foreground_points_ras() - center_ras
    offsets_mm = offsets_mm[np.abs(offsets_mm).max(1) < _SEARCH_RADIUS_MM]
    for index, (title, normal, horizontal, vertical) in enumerate(_SECTIONS):
        positions_mm, counts = np.unique(offsets_mm[:, normal].round(), return_counts=True)
        origin_ras = center_ras + np.eye(3)[normal] * (positions_mm[counts.argmax()] if len(counts) else 0)
        plane = np.array([origin_ras, np.eye(3)[vertical], np.eye(3)[horizontal]])

        def compute_plane_ras(y_mm: np.ndarray, x_mm: np.ndarray, plane: np.ndarray = plane) -> np.ndarray:
            return plane[0] + y_mm[:, None, None] * plane[1] + x_mm[:, None] * plane[2]

        limits_mm = _HALF_WIDTH_MM, -_HALF_WIDTH_MM
        panel = canvas.add_panel((index * 1.92, 0.21, 1.84, 1.84), limits_mm, limits_mm[::-1], title)
        draw_section(panel, compute_plane_ras, study, ct)
        for label, color in ((ADDED_LABEL, ADDED_COLOR), (REMOVED_LABEL, REMOVED_COLOR)):
            changed = Volume(difference.voxels == label, difference.ijk_to_ras)
            fill_mask(panel, compute_plane_ras, changed, to_rgb(color), 0.75)
    return canvas.encode_png()
