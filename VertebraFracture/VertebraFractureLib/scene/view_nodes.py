"""Nodes that present whichever study is displayed. They are derived from its parts, and are never saved."""

import functools
from typing import Any

import numpy as np
import slicer
import vtk

from vertebra_fracture.core import Volume

from . import PART_ATTRIBUTE, view_text
from .input_nodes import Node

_TAG_PREFIX = "VertebraFracture"
_CONTENT_ATTRIBUTE = "VertebraFracture.Content"
_DISPLAY_CLASSES = {
    "vtkMRMLModelNode": "vtkMRMLModelDisplayNode",
    "vtkMRMLScalarVolumeNode": "vtkMRMLScalarVolumeDisplayNode",
}


def ensure_volume(name: str) -> Node:
    """Return the scalar volume node `name`, which the slice views show in their corner."""
    if not (node := get_node("vtkMRMLScalarVolumeNode", name)):
        node = _add_displayable_node("vtkMRMLScalarVolumeNode", name)
        node.GetDisplayNode().AutoWindowLevelOff()
        node.GetDisplayNode().SetDefaultColorMap()
    return node


def ensure_model(name: str) -> Node:
    """Return the model node `name`."""
    if not (node := get_node("vtkMRMLModelNode", name)):
        node = _add_displayable_node("vtkMRMLModelNode", name)
        node.GetDisplayNode().SetVisibility(False)
        node.SetSelectable(False)
    return node


def get_node(node_class: str, name: str) -> Node | None:
    """Return the node `name`, or None if it was not needed yet."""
    return slicer.mrmlScene.GetSingletonNode(_format_tag(name), node_class)


def hide_model(name: str) -> None:
    """Hide the model node `name`, if it exists."""
    if node := get_node("vtkMRMLModelNode", name):
        node.GetDisplayNode().SetVisibility(False)


def set_voxels(node: Node, volume: Volume) -> None:
    """Copy `volume` into a volume node."""
    with slicer.util.NodeModify(node):
        node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(volume.ijk_to_ras))
        slicer.util.updateVolumeFromArray(node, np.ascontiguousarray(volume.voxels.T))


def update_content_key(node: Node, *key: object) -> bool:
    """Record the values `key` that the node's data depends on, and return whether they have changed."""
    previous_key = node.GetAttribute(_CONTENT_ATTRIBUTE)
    node.SetAttribute(_CONTENT_ATTRIBUTE, str(hash(key)))
    return bool(previous_key != str(hash(key)))


def remove_all(*_: Any) -> None:
    """Remove these nodes, and all texts from the views, so that nothing of the study stays on screen."""
    view_text.clear_all()
    for node in slicer.util.getNodesByClass("vtkMRMLDisplayableNode"):
        if (node.GetSingletonTag() or "").startswith(_TAG_PREFIX):
            display = node.GetDisplayNode()
            for removed_node in (node, display):
                if removed_node and slicer.mrmlScene.IsNodePresent(removed_node):
                    slicer.mrmlScene.RemoveNode(removed_node)


def _add_displayable_node(node_class: str, name: str) -> Node:
    """Add singletons, whose fixed IDs cannot be confused with those of a saved scene that refers to them."""
    _observe_scene(slicer.mrmlScene)
    node, display = (getattr(slicer, class_name)() for class_name in (node_class, _DISPLAY_CLASSES[node_class]))
    node.SetName(name)
    node.SetAttribute(PART_ATTRIBUTE, name)
    for new_node in (display, node):
        new_node.SetSingletonTag(_format_tag(name))
        new_node.SetSaveWithScene(False)
        new_node.SetHideFromEditors(True)
    node.SetAndObserveDisplayNodeID(slicer.mrmlScene.AddNode(display).GetID())
    return slicer.mrmlScene.AddNode(node)


def _format_tag(name: str) -> str:
    return _TAG_PREFIX + name.title().replace(" ", "")


@functools.cache
def _observe_scene(scene: vtk.vtkObject) -> None:
    scene.AddObserver(scene.StartCloseEvent, remove_all)  # closing a scene keeps its singletons
