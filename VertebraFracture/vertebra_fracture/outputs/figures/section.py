"""A section through the CT and the masks."""

from collections.abc import Callable, Sequence

import numpy as np
from contourpy import contour_generator
from matplotlib.path import Path
from scipy import ndimage

from ...core import Frame, Study, Volume
from ..colors import BACKGROUND_COLOR, TEXT_COLOR, get_finding_color
from .canvas import Canvas, Panel

_WINDOW_HU = (-250.0, 950.0)
_MASK_STEP_MM, _CT_STEP_MM = 1.0, 0.4

SectionSurface = Callable[[np.ndarray, np.ndarray], np.ndarray]  # y (rows,) and x (columns,) to RAS (rows, columns, 3)


def get_line_color(ct: Volume | None) -> str:
    """Return the colour of annotations on a section."""
    return TEXT_COLOR if ct is None else "#ffe14d"


def add_section_panel(
    canvas: Canvas, box_in: Sequence[float], frame: Frame, half_mm: float, study: Study, ct: Volume | None, title: str
) -> Panel:
    """Add a square of the frame's sagittal plane, in (anterior, superior) millimetres, with anterior on the left."""

    def compute_plane_ras(up_mm: np.ndarray, front_mm: np.ndarray) -> np.ndarray:
        return frame.center_ras + up_mm[:, None, None] * frame.axes_ras[2] + front_mm[:, None] * frame.axes_ras[1]

    panel = canvas.add_panel(box_in, (half_mm, -half_mm), (-half_mm, half_mm), title)
    draw_section(panel, compute_plane_ras, study, ct)
    return panel


def draw_section(panel: Panel, surface_ras: SectionSurface, study: Study, ct: Volume | None) -> None:
    """Draw the CT and each mask as a tinted, smooth outline. The panel's coordinates are millimetres."""
    if ct is None:
        panel.fill_path(
            Path([panel.get_point(0, 0), panel.get_point(1, 0), panel.get_point(1, 1), panel.get_point(0, 1)]),
            BACKGROUND_COLOR,
            1,
            BACKGROUND_COLOR,
            0,
        )
    else:
        step_mm = max(_CT_STEP_MM, ct.spacing_mm.min() / 2, abs(panel.y[1] - panel.y[0]) / 600)
        panel.draw_image(
            _sample_gray_values(
                ct, surface_ras(_get_sample_positions(panel.y[::-1], step_mm), _get_sample_positions(panel.x, step_mm))
            )
        )
    y_mm, x_mm = (
        _get_sample_positions(panel.y, _MASK_STEP_MM, margin=3),
        _get_sample_positions(panel.x, _MASK_STEP_MM, margin=3),
    )
    points_ras = surface_ras(y_mm, x_mm)
    probes_ras = np.ascontiguousarray(points_ras[::4, ::4])
    for finding in study.vertebrae:
        if finding.measured_mask and (box := _find_mask_box(finding.measured_mask.volume, probes_ras)):
            mask, (red, green, blue) = finding.measured_mask.volume, get_finding_color(finding, study)
            sigma = max(0.6, 0.45 * mask.spacing_mm.max()) / _MASK_STEP_MM
            inside = ndimage.gaussian_filter(mask.sample(points_ras[box]), sigma)
            outlines = contour_generator(x_mm[box[1]], y_mm[box[0]], inside, fill_type="OuterCode").filled(0.5, 2)
            edge = (red, green, blue) if ct else (0.65 * red, 0.65 * green, 0.65 * blue)
            for path in map(Path, *outlines):
                panel.fill_path(path, (red, green, blue), 0.22 if ct else 0.85, edge, 0.8)


def fill_mask(
    panel: Panel, surface_ras: SectionSurface, mask: Volume, color: tuple[float, float, float], opacity: float
) -> None:
    """Draw the section of a boolean `mask` without smoothing, so that thin parts remain visible."""
    y_mm, x_mm = (_get_sample_positions(limits_mm, _MASK_STEP_MM / 2) for limits_mm in (panel.y, panel.x))
    outlines = contour_generator(x_mm, y_mm, mask.sample(surface_ras(y_mm, x_mm)), fill_type="OuterCode").filled(0.5, 2)
    for path in map(Path, *outlines):
        panel.fill_path(path, color, opacity, color, 0)


def _get_sample_positions(ends_mm: Sequence[float], step_mm: float, margin: int = 0) -> np.ndarray:
    count = round(abs(ends_mm[1] - ends_mm[0]) / step_mm)
    return ends_mm[0] + (np.arange(-margin, count + margin) + 0.5) * (ends_mm[1] - ends_mm[0]) / count


def _find_mask_box(mask: Volume, probes_ras: np.ndarray) -> tuple[slice, slice] | None:
    """Return the rows and columns that intersect the mask's bounding box, from probes at every fourth sample."""
    half_ijk = np.array(mask.voxels.shape) / 2
    i, j, k = np.moveaxis(np.abs(mask.to_ijk(probes_ras) - half_ijk) < half_ijk + 3 / mask.spacing_mm + 1, -1, 0)
    rows, columns = np.nonzero(i & j & k)
    if not len(rows):
        return None
    return slice(max(4 * rows.min() - 2, 0), 4 * rows.max() + 3), slice(
        max(4 * columns.min() - 2, 0), 4 * columns.max() + 3
    )


def _sample_gray_values(ct: Volume, points_ras: np.ndarray) -> np.ndarray:
    strides = tuple(slice(None, None, max(side // 24, 1)) for side in ct.voxels.shape)
    min_value, max_value = np.nanpercentile(ct.voxels[strides], [0.5, 99.9])
    is_in_hu = min_value < -30 and max_value > 100
    low, high = _WINDOW_HU if is_in_hu else (min_value, max_value)
    gray = np.clip((ct.sample(points_ras, outside=np.nan) - low) / max(high - low, 1e-9), 0, 1)
    return (255 * np.nan_to_num(gray)).astype(np.uint8)
