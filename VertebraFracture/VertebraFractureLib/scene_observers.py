"""Scene observers that are active from Slicer's startup, even if the module is never opened."""

import functools
from typing import Any

import qt
import slicer
import vtk

from vertebra_fracture.core import import_on_use

from .scene import PART_ATTRIBUTE, STUDY_ATTRIBUTE
from .scene.layout import register_format_1_layout

_SAVED_STUDIES_MODULE = f"{__package__}.saved_studies"  # too heavy to import at startup


@functools.cache
def install_observers() -> None:
    """Add the observers. Later calls have no effect."""
    scene = slicer.mrmlScene
    register_format_1_layout()
    scene.AddObserver(scene.EndImportEvent, lambda *_: qt.QTimer.singleShot(0, _on_scene_imported))
    scene.AddObserver(scene.NodeAboutToBeRemovedEvent, _on_node_removal)
    _on_scene_imported()  # a scene may have been passed on Slicer's command line


def _on_scene_imported() -> None:
    if any(node.GetAttribute(STUDY_ATTRIBUTE) for node in slicer.util.getNodesByClass("vtkMRMLTextNode")):
        import_on_use(_SAVED_STUDIES_MODULE).on_scene_imported()


@vtk.calldata_type(vtk.VTK_OBJECT)
def _on_node_removal(scene: Any, _: str, node: Any) -> None:
    """Remove the color tables and legend display nodes that deleting a study's folder item would leave behind."""
    if scene.IsClosing():
        return
    if node.GetAttribute(STUDY_ATTRIBUTE):
        import_on_use(_SAVED_STUDIES_MODULE).remove_hidden_parts(node)
    elif node.GetAttribute(PART_ATTRIBUTE) and node.IsA("vtkMRMLModelNode") and node.GetNumberOfDisplayNodes() > 1:
        scene.RemoveNode(node.GetNthDisplayNode(1))
