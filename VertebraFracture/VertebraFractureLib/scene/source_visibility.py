"""Hide segmentations that would cover a result's colors, or stand on another patient's image."""

import slicer

from .input_nodes import Node
from .result import SceneResult

_HIDDEN_ATTRIBUTE = "VertebraFracture.Hidden"  # saved with the scene, so that visibility is restored after reloading


def set_sources_hidden(is_hidden: bool) -> None:
    """Hide the analyzed segmentations, or show all that this module hid, except those of undisplayed studies."""
    if slicer.mrmlScene.IsClosing():
        return
    results, displayed = SceneResult.find_all(), SceneResult.find_displayed()
    sources = [result.source for result in results if is_hidden or (displayed and result.node is not displayed.node)]
    for node in slicer.util.getNodesByClass("vtkMRMLSegmentationNode"):
        display = node.GetDisplayNode()
        if node in sources:
            _hide_segmentation(node)
        elif display and display.GetAttribute(_HIDDEN_ATTRIBUTE) and not (is_hidden and results):
            display.RemoveAttribute(_HIDDEN_ATTRIBUTE)
            display.SetVisibility(True)


def hide_segmentations() -> None:
    """Hide every segmentation until `set_sources_hidden(False)`."""
    for node in slicer.util.getNodesByClass("vtkMRMLSegmentationNode"):
        _hide_segmentation(node)


def hide_permanently(node: Node) -> None:
    """Hide `node`, such that only the user shows it again."""
    if display := node.GetDisplayNode():
        display.RemoveAttribute(_HIDDEN_ATTRIBUTE)
        display.SetVisibility(False)


def _hide_segmentation(node: Node) -> None:
    if (display := node.GetDisplayNode()) and display.GetVisibility():
        display.SetAttribute(_HIDDEN_ATTRIBUTE, "true")
        display.SetVisibility(False)
