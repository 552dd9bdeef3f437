"""Read the user's nodes as arrays in world coordinates. Reading never modifies a node."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

from vertebra_fracture.core import UNCERTAIN_WORD, InputError, Volume, parse_json
from vertebra_fracture.inputs import AIR_HU, LabelNames, parse_level

from ..state.label_map import get_corners_ijk
from ..state.source import Layer, Source, get_segment_name_and_id

Node = Any  # the MRML classes have no type stubs
LABEL_MAP = "Binary labelmap"
_SEGMENTER_ATTRIBUTE, _SEGMENTED_CT_ROLE = "VertebraFracture.Segmenter", "VertebraFracture.SegmentedCT"
_CONFIDENCES_ATTRIBUTE = "VertebraFracture.LevelConfidences"  # JSON: the segmenter's confidence by level


def set_segmenter(node: Node, ct: Node, segmenter: str, level_confidences: dict[str, float]) -> None:
    """Record on the segmentation `node` that `segmenter` computed it from `ct`. This is saved with the scene."""
    node.SetAttribute(_CONFIDENCES_ATTRIBUTE, json.dumps(level_confidences))
    node.SetAttribute(_SEGMENTER_ATTRIBUTE, segmenter)
    node.SetNodeReferenceID(_SEGMENTED_CT_ROLE, ct.GetID())


def mark_uncertain(node: Node, levels: list[str]) -> None:
    """Add the word to the names of the segments of `levels` that keeps them from being assessed."""
    for name, segment_id in map(get_segment_name_and_id, levels):
        node.GetSegmentation().GetSegment(segment_id).SetName(f"{name} ({UNCERTAIN_WORD})")


def get_segmented_ct(node: Node) -> Node | None:
    """Return the CT from which this module computed the segmentation `node`, if it did."""
    return node.GetNodeReference(_SEGMENTED_CT_ROLE)


def read_source(node: Node, ct: Node | None = None) -> Source:
    """Read a segmentation or label map node for analysis with `ct`. The arrays share memory with the node."""
    if node.IsA("vtkMRMLSegmentationNode"):
        layers = _read_segmentation_layers(node)
    else:
        layers = (
            Layer(
                _convert_to_world_volume(_get_oriented_image(node), node, interpolate=False), _read_color_names(node)
            ),
        )
    path = node.GetStorageNode() and node.GetStorageNode().GetFileName()
    is_from_ct = ct and get_segmented_ct(node) is ct
    segmenter = node.GetAttribute(_SEGMENTER_ATTRIBUTE) if is_from_ct else None
    confidences = _read_level_confidences(node) if segmenter else {}
    return Source(node.GetName(), layers, Path(path) if path else None, segmenter, confidences)


def read_ct(node: Node) -> Volume:
    """Read a scalar volume node, with its parent transforms applied."""
    return _convert_to_world_volume(_get_oriented_image(node), node, interpolate=True)


def is_ct_volume(node: Node) -> bool:
    """Return whether `node` holds Hounsfield units. By default Slicer loads masks as scalar volumes too."""
    return _get_image_data(node).GetScalarRange()[0] < AIR_HU


def get_corners_ras(volume_node: Node) -> np.ndarray:
    """Return the (8, 3) world coordinates of the centers of the volume's corner voxels."""
    ijk_to_ras, to_world = vtk.vtkMatrix4x4(), _get_world_transform(volume_node)
    volume_node.GetIJKToRASMatrix(ijk_to_ras)
    corners = get_corners_ijk(_get_image_data(volume_node).GetDimensions())
    return np.array([to_world.TransformPoint(ijk_to_ras.MultiplyDoublePoint([*ijk, 1.0])[:3]) for ijk in corners])


def get_linear_transform(node: Node) -> np.ndarray:
    """Return the (4, 4) transform from `node` to the world, or the identity if that transform is nonlinear."""
    transform = vtk.vtkTransform()
    is_linear = slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(_get_world_transform(node), transform)
    return slicer.util.arrayFromVTKMatrix(transform.GetMatrix()) if is_linear else np.eye(4)


def get_dicom_instance_uids(node: Node | None) -> list[str]:
    """Return the slices' SOP instance UIDs, or an empty list if the DICOM module did not load `node`."""
    return ((node and node.GetAttribute("DICOM.instanceUIDs")) or "").split()


def get_patient_id(node: Node | None) -> str:
    """Return the ID of the node's DICOM patient in the subject hierarchy, or "" if it has none."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    item = node and hierarchy.GetItemByDataNode(node)
    patient = item and hierarchy.GetItemAncestorAtLevel(item, "Patient")
    return hierarchy.GetItemUID(patient, "DICOM") if patient else ""


def _read_level_confidences(node: Node) -> dict[str, float]:
    """Return the segmenter's confidence in each level whose segment the user has not renamed."""
    return {
        level: confidence
        for level, confidence in parse_json(node.GetAttribute(_CONFIDENCES_ATTRIBUTE) or "{}").items()
        if (segment := node.GetSegmentation().GetSegment(get_segment_name_and_id(level)[1]))
        and parse_level(segment.GetName()) == level
    }


def _read_segmentation_layers(node: Node) -> tuple[Layer, ...]:
    segmentation = node.GetSegmentation()
    if segmentation.GetNumberOfSegments() and not segmentation.ContainsRepresentation(LABEL_MAP):
        segmentation = slicer.vtkSegmentation()
        segmentation.DeepCopy(node.GetSegmentation())
        if not segmentation.CreateRepresentation(LABEL_MAP):
            raise InputError(f"the segments of {node.GetName()} cannot be converted to a label map")
    names: dict[Any, dict[int, tuple[str, ...]]] = {}
    for segment_id in segmentation.GetSegmentIDs():
        segment, terminology = segmentation.GetSegment(segment_id), vtk.reference("")
        segment.GetTag(segment.GetTerminologyEntryTagName(), terminology)
        image = segment.GetRepresentation(LABEL_MAP)
        if image and not image.IsEmpty():
            names.setdefault(image, {})[segment.GetLabelValue()] = (segment.GetName(), str(terminology), segment_id)
    return tuple(Layer(_convert_to_world_volume(image, node, interpolate=False), names[image]) for image in names)


def _read_color_names(node: Node) -> LabelNames:
    """Return the label names in the node's color table, where an exported segmentation stores them.

    Built-in color tables are ignored.
    """
    color_node = node.GetDisplayNode() and node.GetDisplayNode().GetColorNode()
    if not color_node or color_node.GetSingletonTag():
        return {}
    names = {value: (color_node.GetColorName(value),) for value in range(1, color_node.GetNumberOfColors())}
    return names if any(parse_level(name) for (name,) in names.values()) else {}


def _get_image_data(node: Node) -> Any:
    image = node.GetImageData()
    if not image or not image.GetPointData().GetScalars():
        raise InputError(f"{node.GetName()} is empty")
    if image.GetNumberOfScalarComponents() != 1:
        raise InputError(f"{node.GetName()} has {image.GetNumberOfScalarComponents()} components per voxel; expected 1")
    return image


def _get_oriented_image(node: Node) -> Any:
    image, ijk_to_ras = slicer.vtkOrientedImageData(), vtk.vtkMatrix4x4()
    image.ShallowCopy(_get_image_data(node))
    node.GetIJKToRASMatrix(ijk_to_ras)
    image.SetImageToWorldMatrix(ijk_to_ras)
    return image


def _get_world_transform(node: Node) -> Any:
    transform = vtk.vtkGeneralTransform()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(node.GetParentTransformNode(), None, transform)
    return transform


def _convert_to_world_volume(image: Any, node: Node, interpolate: bool) -> Volume:
    """Fold a linear parent transform into the matrix, or apply a nonlinear one to a copy of `image`."""
    linear_transform = vtk.vtkTransform()
    if not slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(_get_world_transform(node), linear_transform):
        original, image, linear_transform = image, slicer.vtkOrientedImageData(), vtk.vtkTransform()
        image.DeepCopy(original)
        background_values = [image.GetScalarRange()[0] if interpolate else 0.0] * 4
        slicer.vtkOrientedImageDataResample.TransformOrientedImage(
            image, _get_world_transform(node), False, False, interpolate, background_values
        )
    to_parent = vtk.vtkMatrix4x4()
    image.GetImageToWorldMatrix(to_parent)
    ijk_to_ras = slicer.util.arrayFromVTKMatrix(linear_transform.GetMatrix()) @ slicer.util.arrayFromVTKMatrix(
        to_parent
    )
    voxels = vtk_to_numpy(image.GetPointData().GetScalars()).reshape(image.GetDimensions()[::-1]).T
    return Volume(voxels, ijk_to_ras).with_voxels_at(voxels, np.array(image.GetExtent()[::2]))
