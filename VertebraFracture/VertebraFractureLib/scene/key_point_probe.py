"""Describe the key point under the pointer, and mark the point of the same index on related vertebrae."""

import numpy as np
import slicer
import vtk

from vertebra_fracture.core import MM
from vertebra_fracture.outputs import meshes

from ..state import parts
from ..state.glyphs import KeyPoints, create_glyph_mesh
from . import camera, key_points, layout, view_nodes, view_text
from .result import SceneResult
from .view_text import ViewText

DESCRIPTION, MARK_LABELS = "key point", "key point marks"
MARKS, PRIOR_MARK = "Marked key points", "Marked prior key point"
_MARK_COLOR = (0.45, 1.0, 0.35)  # not on the key points' color scale
_MARK_SCALE = 2.2  # relative to a glyph
_DESCRIPTION_POSITION_PX = (4, -50)  # below the patient's caption
_LABEL_OFFSET_PX = 12
_QUANTITIES = (("value", "Learned value"), ("distance_mm", "To the surface"), (parts.SUNK, "Displacement"))


def show_probe(result: SceneResult, view_id: str, vertebra_index: int, point_index: int) -> None:
    """Describe a key point in the view `view_id`, and mark it on the adjacent vertebrae and on the prior scan."""
    vertebrae, groups = result.study.vertebrae, key_points.read_key_points(result)
    finding, diameter_mm = vertebrae[vertebra_index], _MARK_SCALE * result.appearance.key_point_size_mm
    lines = [f"{finding.name}, key point {point_index}"]
    for array_name, label in _QUANTITIES:
        if (values := meshes.get_array(key_points.get_meshes(result)[vertebra_index], array_name)) is not None:
            value = float(values[point_index])
            lines.append(f"{label}: {MM.format_value(value) if array_name.endswith('_mm') else f'{value:.2f}'}")
    description = ViewText("\n".join(lines), _DESCRIPTION_POSITION_PX, vertical_alignment=vtk.VTK_TEXT_TOP)
    for text_view_id in (layout.THREE_D_VIEW_ID, *key_points.SLICE_GLYPHS):
        view_text.set_texts(text_view_id, DESCRIPTION, [description] * (text_view_id == view_id))

    marks_ras = {
        vertebrae[index].name: group.shown_ras[point_index]
        for index, group in groups.items()
        if abs(index - vertebra_index) <= 1
    }
    view_nodes.hide_model(PRIOR_MARK)
    if moved_prior := result.get_part(parts.PRIOR_KEY_POINTS, finding.level):
        marks_ras["Prior"] = meshes.get_points(moved_prior.GetPolyData())[point_index]
    elif (prior_ras := _find_prior_point_ras(result, vertebra_index, point_index)) is not None:
        assert finding.change
        marks_ras["Prior"] = (np.array(finding.change.prior_to_today) @ (*prior_ras, 1))[:3]
        if layout.is_side_by_side():
            _draw_marks(PRIOR_MARK, prior_ras[None], diameter_mm, [layout.PRIOR_VIEW_ID])
    points_ras = np.array(list(marks_ras.values()))
    _draw_marks(MARKS, points_ras, diameter_mm, [layout.THREE_D_VIEW_ID, layout.SAGITTAL_VIEW_ID])
    labels = [  # the prior point may coincide with today's, so its label lies below
        ViewText(name, (x_px + _LABEL_OFFSET_PX, y_px + _LABEL_OFFSET_PX * (-1 if name == "Prior" else 1)), _MARK_COLOR)
        for name, (x_px, y_px, _) in zip(marks_ras, camera.project_to_pixels(points_ras), strict=True)
        if y_px > _LABEL_OFFSET_PX
    ]
    view_text.set_texts(layout.THREE_D_VIEW_ID, MARK_LABELS, labels)


def hide_probe() -> None:
    """Remove the description and the marks."""
    view_nodes.hide_model(MARKS)
    view_nodes.hide_model(PRIOR_MARK)
    view_text.set_texts(layout.THREE_D_VIEW_ID, MARK_LABELS, [])
    for view_id in (layout.THREE_D_VIEW_ID, *key_points.SLICE_GLYPHS):
        view_text.set_texts(view_id, DESCRIPTION, [])


def _find_prior_point_ras(result: SceneResult, vertebra_index: int, point_index: int) -> np.ndarray | None:
    """Return the point in the prior scan's coordinates. Indices correspond only between results of one model."""
    finding, prior = result.study.vertebrae[vertebra_index], result.prior
    if not (prior and finding.change and finding.change.prior_to_today):
        return None
    if prior.study.model.sha256 != result.study.model.sha256:
        return None
    for index, mesh in key_points.get_meshes(prior).items():
        if prior.study.vertebrae[index].name == finding.change.prior_level:
            return np.array(meshes.get_points(mesh)[point_index])
    return None


def _draw_marks(name: str, points_ras: np.ndarray, diameter_mm: float, view_ids: list[str]) -> None:
    model = view_nodes.ensure_model(name)
    marks = KeyPoints(points_ras, points_ras, points_ras, np.zeros(len(points_ras)))
    model.SetAndObservePolyData(create_glyph_mesh(marks, diameter_mm))
    with slicer.util.NodeModify(model.GetDisplayNode()) as display:
        display.SetColor(*_MARK_COLOR)
        display.SetAmbient(0.4)
        display.SetViewNodeIDs(view_ids)
        display.SetVisibility2D(True)
        display.SetSliceDisplayModeToProjection()
        display.SetVisibility(True)
