"""Text at 3D positions, as locked markups nodes."""

from collections.abc import Sequence

import numpy as np
import slicer
import vtk

from vertebra_fracture.outputs import Rgb

from .input_nodes import Node
from .result import SceneResult


def ensure_markups_node(result: SceneResult, node_class: str, part: str) -> Node:
    """Return the markups node of `part`, without making it the target of the user's next placed point."""
    selection = slicer.app.applicationLogic().GetSelectionNode()
    target_class, target_id = selection.GetActivePlaceNodeClassName(), selection.GetActivePlaceNodeID()
    node = result.ensure_part(node_class, part)
    selection.SetActivePlaceNodeClassName(target_class)
    selection.SetActivePlaceNodeID(target_id)
    return node


def ensure_labels_node(result: SceneResult, part: str, color: Rgb, view_id: str) -> Node:
    """Return the labels node of `part`, styled for the view `view_id`. Selected labels are white."""
    node = ensure_markups_node(result, "vtkMRMLMarkupsFiducialNode", part)
    node.SetLocked(True)
    with slicer.util.NodeModify(node.GetDisplayNode()) as display:
        display.SetColor(*color)
        display.SetSelectedColor(1.0, 1.0, 1.0)
        display.SetGlyphScale(0.01)
        display.SetTextScale(3.0)
        display.SetPointLabelsVisibility(True)
        display.GetTextProperty().ShadowOn()
        display.SetViewNodeIDs([view_id])
        display.SetSliceProjectionOpacity(1.0)
    return node


def set_labels(
    node: Node | None,
    points_ras: Sequence[np.ndarray],
    texts: Sequence[str],
    is_selected: Sequence[bool],
    align_right: bool = False,
) -> None:
    """Replace the labels of `node`, unless it is None because the user deleted it."""
    if node is None:
        return
    text_property = node.GetDisplayNode().GetTextProperty()  # text alignment is not saved with the scene
    text_property.SetJustification(vtk.VTK_TEXT_RIGHT if align_right else vtk.VTK_TEXT_CENTERED)
    text_property.SetVerticalJustificationToCentered()
    with slicer.util.NodeModify(node):
        slicer.util.updateMarkupsControlPointsFromArray(node, np.reshape(points_ras, (-1, 3)))
        for index, text in enumerate(texts):
            node.SetNthControlPointLabel(index, text)
            node.SetNthControlPointSelected(index, is_selected[index])
