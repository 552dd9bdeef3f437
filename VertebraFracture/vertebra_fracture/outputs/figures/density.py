"""The bodies from which a study's density is computed, each with its measured region."""

import numpy as np
from contourpy import contour_generator
from scipy import ndimage

from ...core import HU, MAX_DENSITY_BODY_COUNT, Frame, Study, Volume
from ...densitometry import INTERIOR_SPACING_MM, sample_interiors, select_density_regions
from .canvas import Canvas, Panel
from .section import add_section_panel, get_line_color

_WIDTH_IN, _TITLE_IN, _GAP_IN = 7.6, 0.21, 0.03
_PITCH_IN = (_WIDTH_IN + 3 * _GAP_IN) / MAX_DENSITY_BODY_COUNT
_SIDE_IN = _PITCH_IN / 2 - 2 * _GAP_IN
_MARGIN_MM = 6


def render_density(study: Study, ct: Volume | None) -> bytes | None:
    """Return a PNG of each body's sagittal and axial section. None without a density, the CT or the masks."""
    if not (study.density and ct):
        return None
    interiors, canvas, left_in = sample_interiors(study, ct), Canvas(_WIDTH_IN, _TITLE_IN + _SIDE_IN), 0.0
    for index, region in select_density_regions(study, interiors).items():
        finding = study.vertebrae[index]
        if region is None or not (body := finding.body) or finding.level not in study.density.levels:
            continue
        points_mm, half_mm = interiors[index].points_mm, max(body.width_mm, body.depth_mm) / 2 + _MARGIN_MM
        x, z = (round(ndimage.center_of_mass(region)[axis]) for axis in (0, 2))
        sagittal = Frame(body.frame.to_ras(points_mm[x, 0, 0] * (1, 0, 0)), body.frame.axes_ras)
        axial = Frame(body.frame.to_ras(points_mm[0, 0, z] * (0, 0, 1)), body.frame.axes_ras[[2, 0, 1]])
        views = (
            (sagittal, region[x], points_mm[x, ..., 1:], f"{finding.name}: {HU.format_value(finding.density_hu or 0)}"),
            (axial, region[..., z], points_mm[:, :, z, :2], "From below"),
        )
        for column, (frame, region_2d, plane_mm, title) in enumerate(views):
            box_in = (left_in + column * (_SIDE_IN + _GAP_IN), _TITLE_IN, _SIDE_IN, _SIDE_IN)
            _draw_region_outline(
                add_section_panel(canvas, box_in, frame, half_mm, study, ct, title), region_2d, plane_mm[0, 0], ct
            )
        left_in += _PITCH_IN
    return canvas.encode_png() if left_in else None


def _draw_region_outline(panel: Panel, region_2d: np.ndarray, first_mm: np.ndarray, ct: Volume) -> None:
    """Outline a 2D region indexed by the panel's (x, y), whose first voxel lies at `first_mm`."""
    smooth = ndimage.gaussian_filter(np.pad(region_2d, 1).astype(float), 0.5)
    for line in contour_generator(z=smooth.T, line_type="Separate").lines(0.5):
        panel.draw_line(first_mm + INTERIOR_SPACING_MM * (np.asarray(line) - 1), get_line_color(ct), 0.9)
