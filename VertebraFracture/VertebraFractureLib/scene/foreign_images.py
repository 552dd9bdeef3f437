"""Detect images in the views that do not belong to the displayed study, and so may be another patient's."""

import slicer

from .identity import get_dicom_item
from .input_nodes import Node
from .result import SceneResult, is_result_part


def find_foreign_volume(result: SceneResult) -> Node | None:
    """Return a volume in a layer of a slice view that is not part of `result`."""
    volumes = (
        slicer.mrmlScene.GetNodeByID(volume_id)
        for layers in get_composite_nodes()
        for volume_id in (layers.GetBackgroundVolumeID(), layers.GetForegroundVolumeID(), layers.GetLabelVolumeID())
        if volume_id
    )
    return next((volume for volume in volumes if volume and _is_foreign(volume, result)), None)


def find_foreign_segmentation(result: SceneResult) -> Node | None:
    """Return a visible segmentation that is not part of `result`."""
    for node in slicer.util.getNodesByClass("vtkMRMLSegmentationNode"):
        is_visible = node.GetDisplayNode() and node.GetDisplayNode().GetVisibility()
        if is_visible and node.GetSegmentation().GetNumberOfSegments() and _is_foreign(node, result):
            return node
    return None


def clear_foreign_volumes(result: SceneResult) -> None:
    """Empty every slice layer that holds a volume which is not part of `result`."""
    for layers in get_composite_nodes():
        for role in ("backgroundVolume", "foregroundVolume", "labelVolume"):
            if (volume := layers.GetNodeReference(role)) and _is_foreign(volume, result):
                layers.SetNodeReferenceID(role, None)


def get_composite_nodes() -> list[Node]:
    """Return the nodes that hold the layers of the slice views."""
    return list(slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode"))


def _is_foreign(node: Node, result: SceneResult) -> bool:
    """Another series of the same DICOM study, such as a soft-tissue reconstruction, is not foreign."""
    own_nodes = [result.ct, result.source, result.prior and result.prior.ct]
    study_item = get_dicom_item(node, "Study")
    is_same_study = study_item and study_item == get_dicom_item(result.ct or result.source, "Study")
    return not (node in own_nodes or is_result_part(node) or is_same_study)
