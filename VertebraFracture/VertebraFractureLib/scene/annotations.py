"""The measurement lines and expected outline of the selected vertebra."""

import numpy as np
import slicer
import vtk

from vertebra_fracture.core import Finding, Steps, StepState

from ..state.measurement_lines import AnnotatedSection, Ruler
from .labels import ensure_labels_node, set_labels
from .layout import SAGITTAL_VIEW_ID, THREE_D_VIEW_ID
from .result import SceneResult

MEASURED_LINES, EXPECTED_LINES, LENGTH_LABELS = "measured lines", "expected lines", "lengths"
_WHITE, _GREEN = (1.0, 1.0, 1.0), (0.45, 1.0, 0.65)
_DASH_COUNT = 40
_RIBBON_HALF_WIDTH_MM = 1.5  # a line is visible in slices within this distance
_TICK_HALF_LENGTH_MM = 0.8


def add_annotations(result: SceneResult) -> Steps[None]:
    """Create the annotation nodes, which `update_annotations` fills."""
    ensure_labels_node(result, LENGTH_LABELS, _GREEN, SAGITTAL_VIEW_ID)
    yield StepState.DRAWING
    for part, color in ((MEASURED_LINES, _WHITE), (EXPECTED_LINES, _GREEN)):
        with slicer.util.NodeModify(result.ensure_part("vtkMRMLModelNode", part).GetDisplayNode()) as display:
            display.SetColor(*color)
            display.SetLighting(False)
            display.SetLineWidth(2)
            display.SetSliceIntersectionThickness(2)
            display.SetVisibility2D(True)
            display.SetViewNodeIDs([SAGITTAL_VIEW_ID, THREE_D_VIEW_ID])


def update_annotations(result: SceneResult, selected: Finding, section: AnnotatedSection) -> None:
    """Update the lines and their labels from the selection and the appearance."""
    appearance = result.appearance
    rulers = section.rulers
    labeled_rulers = [ruler for ruler in rulers if ruler.text]
    is_measured = [not ruler.expected for ruler in labeled_rulers]
    set_labels(
        result.get_part(LENGTH_LABELS),
        [ruler.label_ras for ruler in labeled_rulers],
        [ruler.text for ruler in labeled_rulers],
        is_measured,
    )
    segments_by_part = {
        MEASURED_LINES: [],
        EXPECTED_LINES: [] if section.outline_ras is None else _compute_dash_segments(section.outline_ras),
    }
    for ruler in rulers:
        segments_by_part[EXPECTED_LINES if ruler.expected else MEASURED_LINES] += _compute_ruler_segments(
            ruler, section.frame.axes_ras[0]
        )
    for part, segments_ras in segments_by_part.items():
        if model := result.get_part(part):
            # Slicer cannot save a model without points, so an empty model keeps a zero-length segment.
            placeholder = [np.array([section.frame.center_ras] * 2)]
            model.SetAndObservePolyData(_create_ribbon_mesh(segments_ras or placeholder, section.frame.axes_ras[0]))
            model.GetDisplayNode().SetVisibility3D(appearance.alone)
            model.GetDisplayNode().SetVisibility(bool(segments_ras))


def _compute_ruler_segments(ruler: Ruler, normal_ras: np.ndarray) -> list[np.ndarray]:
    """Return (2, 3) segments: the ruler's line and a perpendicular tick at each end."""
    perpendicular_ras = np.cross(normal_ras, ruler.ends_ras[1] - ruler.ends_ras[0])
    tick_ras = np.outer(
        [-_TICK_HALF_LENGTH_MM, _TICK_HALF_LENGTH_MM], perpendicular_ras / (np.linalg.norm(perpendicular_ras) or 1)
    )
    return [ruler.ends_ras, *(end_ras + tick_ras for end_ras in ruler.ends_ras)]


def _compute_dash_segments(points_ras: np.ndarray) -> list[np.ndarray]:
    """Return (2, 3) segments that draw the polyline `points_ras` (N, 3) as a dashed line."""
    arc_lengths_mm = np.cumsum([0, *np.linalg.norm(np.diff(points_ras, axis=0), axis=1)])
    endpoints_mm = np.linspace(0, arc_lengths_mm[-1], 2 * _DASH_COUNT, endpoint=False)
    return list(
        np.transpose([np.interp(endpoints_mm, arc_lengths_mm, axis) for axis in points_ras.T]).reshape(-1, 2, 3)
    )


def _create_ribbon_mesh(segments_ras: list[np.ndarray], normal_ras: np.ndarray) -> vtk.vtkPolyData:
    """Return a mesh with a line for the 3D view and a quad for the slice view per (2, 3) segment.

    The quad extends along `normal_ras`, because a slice view does not render a line that lies in its plane.
    """
    mesh, points, lines, ribbons = vtk.vtkPolyData(), vtk.vtkPoints(), vtk.vtkCellArray(), vtk.vtkCellArray()
    offset_ras = _RIBBON_HALF_WIDTH_MM * normal_ras
    for start, end in segments_ras:
        lines.InsertNextCell(2, [points.InsertNextPoint(*point) for point in (start, end)])
        corners_ras = (start - offset_ras, end - offset_ras, end + offset_ras, start + offset_ras)
        ribbons.InsertNextCell(4, [points.InsertNextPoint(*point) for point in corners_ras])
    mesh.SetPoints(points)
    mesh.SetLines(lines)
    mesh.SetPolys(ribbons)
    return mesh
