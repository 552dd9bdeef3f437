"""The images of the slice views, and the vertebrae's outlines on them."""

from collections.abc import Sequence

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk

from vertebra_fracture.core import Reason, Volume
from vertebra_fracture.outputs import Rgb

from ..state import parts
from ..state.label_map import merge_masks
from ..state.serialization import get_masks
from . import layout, legends, view_nodes
from .input_nodes import Node
from .result import SceneResult

BONE_WINDOW_HU = 1500.0, 400.0  # width and level
OUTLINES, PRIOR_OUTLINES = "Outlines", "Prior outlines"
_MASK_IMAGE, _PRIOR_MASK_IMAGE = "Mask", "Prior mask"
_MASK_VALUE = 105  # of 255: dark enough for the lines and labels
_BLIND_COLOR = (0.30, 0.85, 0.45)  # not a grade's color, and visible on white bone


def get_image(result: SceneResult, is_prior: bool = False) -> Node:
    """Return the study's CT, or else a gray image of its masks."""
    if result.ct:
        return result.ct
    node, masks = view_nodes.ensure_volume(_PRIOR_MASK_IMAGE if is_prior else _MASK_IMAGE), get_masks(result.study)
    if view_nodes.update_content_key(node, *((f.center_ras, f.mask_mm3) for f in result.study.vertebrae if f.mask)):
        labels = merge_masks(masks)
        view_nodes.set_voxels(node, Volume((labels.voxels > 0).view(np.uint8) * _MASK_VALUE, labels.ijk_to_ras))
        node.GetDisplayNode().SetWindowLevelMinMax(0, 255)
    return node


def set_layers(result: SceneResult, views: Sequence[Node] = (), is_prior: bool = False) -> None:
    """Show only the study's image in `views`, by default in all but the straightened ones."""
    image = get_image(result, is_prior)
    if not image.GetDisplayNode():
        image.CreateDefaultDisplayNodes()
    if (display := image.GetDisplayNode()).GetAutoWindowLevel():  # otherwise the user or the DICOM header chose one
        display.AutoWindowLevelOff()
        display.SetWindowLevel(*BONE_WINDOW_HU)
    for view in views or _get_patient_views():
        set_background(view, image)


def set_background(view: Node, image: Node | None) -> None:
    """Make `image` the only layer of a slice view."""
    if composite_node := get_composite_node(view):
        with slicer.util.NodeModify(composite_node):
            composite_node.SetBackgroundVolumeID(image and image.GetID())
            composite_node.SetLabelVolumeID(None)


def get_composite_node(view: Node) -> Node | None:
    """Return the composite node of a slice view."""
    return slicer.mrmlScene.GetSingletonNode(view.GetLayoutName(), "vtkMRMLSliceCompositeNode")


def has_layers(result: SceneResult) -> bool:
    """Return whether the sagittal view still shows the study's image. Loading a volume replaces it."""
    composite_node = slicer.mrmlScene.GetNodeByID("vtkMRMLSliceCompositeNodeYellow")
    return not composite_node or composite_node.GetBackgroundVolumeID() == get_image(result).GetID()


def update_outlines(result: SceneResult, is_visible: bool, is_prior: bool = False) -> None:
    """Draw where the smoothed surfaces cut the slices, one pixel wide and in the findings' colors."""
    study, appearance, nodes = result.study, result.appearance, result.get_parts()
    surface_nodes = [nodes.get((finding.level, parts.SURFACE)) for finding in study.vertebrae]
    surfaces = {index: node.GetPolyData() for index, node in enumerate(surface_nodes) if node and node.GetPolyData()}
    model = view_nodes.ensure_model(PRIOR_OUTLINES if is_prior else OUTLINES)
    if view_nodes.update_content_key(model, *((index, mesh.GetMTime()) for index, mesh in surfaces.items())):
        model.SetAndObservePolyData(_merge_surfaces(surfaces))
    colors = [
        _BLIND_COLOR if finding.reason is Reason.BLIND else brighten_color(appearance.get_color(finding, study))
        for finding in study.vertebrae
    ]
    with slicer.util.NodeModify(model.GetDisplayNode()) as display:
        color_table = legends.set_color_table(result, "level", [*colors, colors[-1]])  # a range needs two colors
        legends.apply_color_table(display, color_table, parts.INDEX, len(colors))
        display.SetVisibility3D(False)
        display.SetVisibility2D(True)
        display.SetViewNodeIDs([layout.PRIOR_VIEW_ID] if is_prior else get_section_view_ids())
        display.SetVisibility(is_visible and bool(surfaces))


def brighten_color(color: Rgb) -> Rgb:
    """Return a lighter color of the same hue, for thin lines and text on a CT."""
    red, green, blue = (0.15 + 0.85 * channel / max(*color, 0.7) for channel in color)
    return red, green, blue


def get_section_view_ids() -> list[str]:
    """Return the IDs of the slice views that show the displayed study unstraightened."""
    excluded_id = layout.PRIOR_VIEW_ID if layout.is_side_by_side() else None
    return [view.GetID() for view in _get_patient_views() if view.GetID() != excluded_id]


def _get_patient_views() -> list[Node]:
    views = slicer.util.getNodesByClass("vtkMRMLSliceNode")
    return [view for view in views if view.GetID() not in layout.STRAIGHTENED_VIEW_IDS]


def _merge_surfaces(surfaces: dict[int, vtk.vtkPolyData]) -> vtk.vtkPolyData:
    """Return one mesh whose point array INDEX holds the keys of `surfaces`."""
    if not surfaces:
        return vtk.vtkPolyData()
    append = vtk.vtkAppendPolyData()
    for index, surface in surfaces.items():
        mesh, indices = vtk.vtkPolyData(), numpy_to_vtk(np.full(surface.GetNumberOfPoints(), index, np.float32), True)
        indices.SetName(parts.INDEX)
        mesh.CopyStructure(surface)
        mesh.GetPointData().AddArray(indices)
        append.AddInputData(mesh)
    append.Update()
    return append.GetOutput()
