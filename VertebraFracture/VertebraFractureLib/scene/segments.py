"""Create segmentation nodes from label maps."""

from collections.abc import Sequence

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk

from vertebra_fracture.core import SNOMED_CT, Volume

from ..state.source import get_segment_name_and_id
from .input_nodes import LABEL_MAP, Node

_TERMINOLOGY = (
    "Segmentation category and type - DICOM master list~SCT^123037004^Anatomical Structure~SCT^{code}^{name}~^^"
    "~Anatomic codes - DICOM master list~^^~^^"
)
GEOMETRY_PARAMETER = slicer.vtkSegmentationConverter.GetReferenceImageGeometryParameterName()
_BONE_COLORS = ((0.95, 0.84, 0.57), (0.72, 0.61, 0.86), (0.56, 0.80, 0.62))  # cycled, so that neighbors differ


def _create_oriented_image(grid: Volume) -> Node:
    image = slicer.vtkOrientedImageData()
    image.SetDimensions(*grid.voxels.shape)
    image.SetImageToWorldMatrix(slicer.util.vtkMatrixFromArray(grid.ijk_to_ras))
    return image


def _align_to_geometry(image: Node, geometry: str) -> None:
    """Express a cropped image's extent relative to the origin of the reference `geometry`.

    Otherwise Segment Editor misplaces the first edit.
    """
    image_to_world, reference_to_world = vtk.vtkMatrix4x4(), vtk.vtkMatrix4x4()
    image.GetImageToWorldMatrix(image_to_world)
    if slicer.vtkSegmentationConverter.DeserializeImageGeometry(geometry, reference_to_world, [0] * 6):
        to_reference = np.linalg.solve(*map(slicer.util.arrayFromVTKMatrix, (reference_to_world, image_to_world)))
        offset_ijk = np.rint(to_reference[:3, 3]).astype(int)
        if np.allclose(to_reference[:3], np.column_stack([np.eye(3), offset_ijk]), atol=1e-3):
            image.SetExtent((np.repeat(offset_ijk, 2) + image.GetExtent()).tolist())
            image.SetImageToWorldMatrix(reference_to_world)


def _set_segments(node: Node, labels: Volume, levels: Sequence[str]) -> None:
    """Add one segment per level, where label `n` is `levels[n - 1]`."""
    image = _create_oriented_image(labels)
    _align_to_geometry(image, node.GetSegmentation().GetConversionParameter(GEOMETRY_PARAMETER))
    image.GetPointData().SetScalars(numpy_to_vtk(labels.voxels.ravel("F"), deep=True))
    with slicer.util.NodeModify(node):
        for value, level in enumerate(levels, 1):
            segment, (name, segment_id) = slicer.vtkSegment(), get_segment_name_and_id(level)
            segment.SetName(name)
            segment.SetColor(*_BONE_COLORS[value % len(_BONE_COLORS)])
            segment.SetLabelValue(value)
            segment.AddRepresentation(LABEL_MAP, image)
            node.GetSegmentation().AddSegment(segment, segment_id)


def add_segmentation(
    ct: Node | None, labels: Volume, levels: Sequence[str], name: str, grid: Volume | None = None
) -> Node:
    """Add a segmentation node beside `ct` in the subject hierarchy.

    Its reference geometry for editing is `grid`, or else that of `ct`.
    """
    scene = slicer.mrmlScene
    node = scene.AddNewNodeByClass("vtkMRMLSegmentationNode", name)
    node.CreateDefaultDisplayNodes()
    if grid:
        geometry = slicer.vtkSegmentationConverter.SerializeImageGeometry(_create_oriented_image(grid))
        node.GetSegmentation().SetConversionParameter(GEOMETRY_PARAMETER, geometry)
    elif ct:
        node.SetReferenceImageGeometryParameterFromVolumeNode(ct)
    _set_segments(node, labels, levels)
    for level in SNOMED_CT.keys() & levels:
        segment = node.GetSegmentation().GetSegment(get_segment_name_and_id(level)[1])
        terminology = _TERMINOLOGY.format(code=SNOMED_CT[level], name=segment.GetName())
        segment.SetTag(segment.GetTerminologyEntryTagName(), terminology)
    scene.GetSubjectHierarchyNode().CreateItem(get_parent_item(ct or node), node)
    return node


def get_parent_item(node: Node) -> int:
    """Return the subject hierarchy parent of `node`, or the scene item if `node` has no item."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(node)
    return hierarchy.GetItemParent(item) if item else hierarchy.GetSceneItemID()
