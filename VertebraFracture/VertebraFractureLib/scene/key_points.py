"""Show key points as glyphs in the 3D view and on the slices, and morph the selected vertebra."""

import functools
from dataclasses import dataclass

import slicer
import vtk

from ..state import parts
from ..state.glyphs import COLOR_ARRAY, KeyPoints, create_glyph_mesh, create_morphed_surface
from . import layout, legends, slices, view_nodes
from .input_nodes import Node
from .result import SceneResult

SELECTED_GLYPHS, OTHER_GLYPHS, MORPHED_SURFACE = "Selected key points", "Other key points", "Morphed surface"
SLICE_GLYPHS = {
    layout.SAGITTAL_VIEW_ID: "Sagittal key points",
    layout.AXIAL_VIEW_ID: "Axial key points",
    layout.PRIOR_VIEW_ID: "Prior key points",
}
MAX_SECTION_DISTANCE_MM = 1.5  # a slice view shows the points within this distance
_OTHER_BRIGHTNESS = 0.55  # of the vertebrae that are not selected
_MORPH_CONTOUR_COLOR = (1.0, 0.75, 0.2)
_SCALES = {
    parts.SUNK: ("Sunk by (mm)", 10.0),
    "value": ("Learned value", 1.0),
    "distance_mm": ("Distance to the surface (mm)", 5.0),
}


@dataclass(frozen=True)
class _Style:
    color_table: Node
    full_scale: float
    diameter_mm: float
    opacity: float


_slice_contents: dict[str, tuple[KeyPoints, _Style]] = {}  # by view ID, to redraw a view when it scrolls


def get_colorings(result: SceneResult) -> list[str]:
    """Return the key point arrays that the study's model provides."""
    meshes = get_meshes(result).values()
    return [name for name in parts.KEY_POINT_COLORINGS if any(mesh.GetPointData().HasArray(name) for mesh in meshes)]


def get_meshes(result: SceneResult) -> dict[int, vtk.vtkPolyData]:
    """Return the key point meshes by the index of their vertebra."""
    nodes = result.get_parts()
    models = (nodes.get((finding.level, parts.KEY_POINTS)) for finding in result.study.vertebrae)
    return {index: model.GetPolyData() for index, model in enumerate(models) if model and model.GetPolyData()}


def read_key_points(result: SceneResult, coloring: str = parts.INDEX) -> dict[int, KeyPoints]:
    """Return the key points by the index of their vertebra, with the selected vertebra's morph applied."""
    selected, collapse = result.selected, result.appearance.collapse
    return {
        index: KeyPoints.from_mesh(mesh, coloring, collapse if index == selected else 1.0)
        for index, mesh in get_meshes(result).items()
    }


def show_glyphs(result: SceneResult) -> bool:
    """Draw the key points, and return whether their coloring needs the legend."""
    appearance, selected, meshes = result.appearance, result.selected or 0, get_meshes(result)
    coloring = appearance.key_point_coloring if appearance.key_point_coloring in get_colorings(result) else parts.INDEX
    color_table = legends.get_color_table(result, parts.INDEX if coloring == parts.INDEX else legends.KEY_POINT.name)
    if not color_table:
        hide_glyphs()
        return False
    title, full_scale = _SCALES.get(coloring, ("", color_table.GetNumberOfColors() - 1))
    legends.set_legend_scale(result, legends.KEY_POINT, title, full_scale)
    style = _Style(color_table, full_scale, appearance.key_point_size_mm, appearance.opacity[parts.KEY_POINTS])
    for (_, part), model in result.get_parts().items():  # the glyphs are not saved, but these points are
        if part == parts.KEY_POINTS:
            legends.apply_color_table(model.GetDisplayNode(), color_table, coloring, full_scale)

    groups = read_key_points(result, coloring)
    for name, indices, collapse in (
        (SELECTED_GLYPHS, groups.keys() & {selected}, appearance.collapse),
        (OTHER_GLYPHS, set() if appearance.alone else groups.keys() - {selected}, 1.0),
    ):
        model, mesh_times = view_nodes.ensure_model(name), [meshes[index].GetMTime() for index in indices]
        if view_nodes.update_content_key(model, coloring, style.diameter_mm, collapse, *mesh_times):
            key_points = KeyPoints.concatenate([groups[index] for index in indices])
            model.SetAndObservePolyData(create_glyph_mesh(key_points, style.diameter_mm))
        _apply_style(model, style, layout.THREE_D_VIEW_ID, 1.0 if name == SELECTED_GLYPHS else _OTHER_BRIGHTNESS)

    current = KeyPoints.concatenate(list(groups.values()))
    contents = {layout.SAGITTAL_VIEW_ID: current, layout.AXIAL_VIEW_ID: current}
    if layout.is_side_by_side() and result.prior:
        prior_meshes = get_meshes(result.prior).values()
        contents[layout.PRIOR_VIEW_ID] = KeyPoints.concatenate([KeyPoints.from_mesh(m, coloring) for m in prior_meshes])
    _set_slice_contents({view_id: (points, style) for view_id, points in contents.items() if appearance.overlays})
    return coloring != parts.INDEX


def hide_glyphs() -> None:
    """Hide the glyphs in all views."""
    view_nodes.hide_model(SELECTED_GLYPHS)
    view_nodes.hide_model(OTHER_GLYPHS)
    _set_slice_contents({})


def update_morphed_surface(result: SceneResult) -> None:
    """Show the selected vertebra between restored and scanned, in place of its surface and in that surface's style."""
    appearance, level = result.appearance, result.study.vertebrae[result.selected or 0].level
    surface, shell = (result.get_part(part, level) for part in (parts.SURFACE, parts.RESTORED))
    if not (appearance.is_morphed and surface and shell and surface.GetPolyData() and shell.GetPolyData()):
        return view_nodes.hide_model(MORPHED_SURFACE)
    model, surface_display = view_nodes.ensure_model(MORPHED_SURFACE), surface.GetDisplayNode()
    model.SetAndObservePolyData(create_morphed_surface(surface.GetPolyData(), shell.GetPolyData(), appearance.collapse))
    with slicer.util.NodeModify(model.GetDisplayNode()) as display:
        display.CopyContent(surface_display)
        display.SetVisibility3D(surface_display.GetVisibility())
        display.SetVisibility2D(appearance.overlays)
        display.SetColor(*surface_display.GetColor() if surface_display.GetVisibility() else _MORPH_CONTOUR_COLOR)
        display.SetSliceIntersectionThickness(2)
        display.SetViewNodeIDs([layout.THREE_D_VIEW_ID, layout.SAGITTAL_VIEW_ID, layout.AXIAL_VIEW_ID])
        display.SetVisibility(True)
    return surface_display.SetVisibility(False)


def _set_slice_contents(contents: dict[str, tuple[KeyPoints, _Style]]) -> None:
    _slice_contents.clear()
    _slice_contents.update(contents)
    for view_id, name in SLICE_GLYPHS.items():
        if view_id in contents and (view := slicer.mrmlScene.GetNodeByID(view_id)):
            view_nodes.ensure_model(name)
            _observe_view(view)
            _draw_slice_glyphs(view)
        else:
            view_nodes.hide_model(name)


@functools.cache
def _observe_view(view: Node) -> None:
    view.AddObserver("ModifiedEvent", lambda *_: _draw_slice_glyphs(view))


def _draw_slice_glyphs(view: Node) -> None:
    model = view_nodes.get_node("vtkMRMLModelNode", SLICE_GLYPHS[view.GetID()])
    if model and view.GetID() in _slice_contents:
        key_points, style = _slice_contents[view.GetID()]
        is_near = slices.compute_plane_distances_mm(view, key_points.shown_ras) <= MAX_SECTION_DISTANCE_MM
        model.SetAndObservePolyData(create_glyph_mesh(key_points.select(is_near), style.diameter_mm))
        _apply_style(model, style, view.GetID())


def _apply_style(model: Node, style: _Style, view_id: str, brightness: float = 1.0) -> None:
    with slicer.util.NodeModify(model.GetDisplayNode()) as display:
        display.SetVisibility(model.GetPolyData().GetNumberOfPoints() > 0)
        if display.GetVisibility():  # Slicer logs an error for the array of an empty mesh
            legends.apply_color_table(display, style.color_table, COLOR_ARRAY, style.full_scale)
        display.SetViewNodeIDs([view_id])
        display.SetVisibility2D(True)
        display.SetSliceDisplayModeToProjection()
        display.SetOpacity(style.opacity)
        display.SetAmbient(0.25 * brightness)
        display.SetDiffuse(0.8 * brightness)
        display.SetSpecular(0.3 * brightness)
        display.SetPower(25)
