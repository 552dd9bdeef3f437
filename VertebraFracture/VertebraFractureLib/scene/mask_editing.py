"""Prepare a study's mask for Segment Editor."""

from dataclasses import replace

import slicer
import vtk

from vertebra_fracture.core import InputError, run_to_completion
from vertebra_fracture.inputs import parse_level

from ..state.fingerprint import CT_CORNERS_KEY, compute_fingerprint
from ..state.label_map import compute_edit_grid, merge_masks
from ..state.serialization import get_masks
from . import input_nodes
from .foreign_images import get_composite_nodes
from .input_nodes import Node
from .result import SceneResult
from .segments import GEOMETRY_PARAMETER, add_segmentation
from .source_visibility import hide_permanently

_CANVAS = "canvas"  # an empty volume for a mask without a CT: Segment Editor requires a source volume
_EDITOR_NODE_CLASS, _EDITOR_SINGLETON_TAG = "vtkMRMLSegmentEditorNode", "SegmentEditor"


def prepare_editing(result: SceneResult) -> None:
    """Give the study a segmentation with segments named by level and a source volume, and select both for editing.

    A label map or a segmentation with unnamed segments stays unchanged, and a named copy becomes the study's input.

    Raises:
        InputError: A copy is needed, but the input has changed since it was analyzed.
    """
    masks = get_masks(result.study)
    if not _get_segment_ids(result.source).keys() >= {mask.level for mask in masks}:
        _replace_source_with_copy(result)
    if not result.ct:
        _create_canvas(result)
    _set_editor_inputs(result)
    select_segment(result)


def select_segment(result: SceneResult) -> None:
    """Select the selected vertebra's segment in Segment Editor, which selects the first segment when it opens."""
    level = result.study.vertebrae[result.selected or 0].level
    editor_node = slicer.mrmlScene.GetSingletonNode(_EDITOR_SINGLETON_TAG, _EDITOR_NODE_CLASS)
    editor_node.SetSelectedSegmentID(_get_segment_ids(result.source).get(level, ""))


def select_study_in_editor(result: SceneResult) -> None:
    """Make Segment Editor open the study's segmentation and CT. By itself it pairs any mask with any volume."""
    if _is_segmentation(result.source) and not _is_editing_other_structures(result):
        _set_editor_inputs(result)


def select_label_map_in_editor(result: SceneResult) -> None:
    """Give Segment Editor, which is about to open and cannot edit a label map, a copy of the study's label map.

    If the label map has changed since the analysis, the editor gets an empty segmentation on the study's CT.
    """
    if _is_segmentation(result.source) or _is_editing_other_structures(result):
        return
    if result.stale:
        _set_editor_inputs(result, slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode"))
    else:
        prepare_editing(result)


def remove_canvas(result: SceneResult) -> None:
    """Remove the empty volume that `prepare_editing` may have added."""
    if not (canvas := result.get_part(_CANVAS)):
        return
    # A selector whose node is removed selects any other volume, which may be another patient's.
    editor_node = slicer.mrmlScene.GetSingletonNode(_EDITOR_SINGLETON_TAG, _EDITOR_NODE_CLASS)
    if editor_node and editor_node.GetSourceVolumeNode() is canvas:
        editor_node.SetAndObserveSourceVolumeNode(None)
    for layers in get_composite_nodes():
        if layers.GetBackgroundVolumeID() == canvas.GetID():
            layers.SetBackgroundVolumeID(None)
    result.remove_parts([("", _CANVAS)])


def _is_segmentation(node: Node | None) -> bool:
    return bool(node and node.IsA("vtkMRMLSegmentationNode"))


def _is_editing_other_structures(result: SceneResult) -> bool:
    """Return whether Segment Editor holds a segmentation on the study's CT that is no study's input."""
    editor_node = slicer.mrmlScene.GetSingletonNode(_EDITOR_SINGLETON_TAG, _EDITOR_NODE_CLASS)
    segmentation = editor_node and editor_node.GetSegmentationNode()
    is_on_study_ct = segmentation and result.ct and editor_node.GetSourceVolumeNode() is result.ct
    return bool(is_on_study_ct and not SceneResult.find_by_source(segmentation))


def _set_editor_inputs(result: SceneResult, segmentation: Node | None = None) -> None:
    editor_node = slicer.mrmlScene.GetSingletonNode(_EDITOR_SINGLETON_TAG, _EDITOR_NODE_CLASS)
    if editor_node is None:
        editor_node = slicer.vtkMRMLSegmentEditorNode()
        editor_node.SetSingletonTag(_EDITOR_SINGLETON_TAG)
        editor_node = slicer.mrmlScene.AddNode(editor_node)
    # First and on its own, because the widget then resets the volume.
    editor_node.SetAndObserveSegmentationNode(segmentation or result.source)
    editor_node.SetAndObserveSourceVolumeNode(result.ct or result.get_part(_CANVAS))


def _get_segment_ids(source: Node | None) -> dict[str | None, str]:
    """Return the segment IDs by the level in the segment's name."""
    if not (source and source.IsA("vtkMRMLSegmentationNode")):
        return {}
    segmentation = source.GetSegmentation()
    return {
        parse_level(segmentation.GetSegment(segment_id).GetName()): segment_id
        for segment_id in segmentation.GetSegmentIDs()
    }


def _replace_source_with_copy(result: SceneResult) -> None:
    if result.stale:
        raise InputError("the input has changed since it was analysed; press Apply first")
    masks, original, stored = get_masks(result.study), result.source, result.stored
    labels = merge_masks(masks)
    grid = compute_edit_grid(labels, result.ct and input_nodes.read_ct(result.ct))
    name = slicer.mrmlScene.GenerateUniqueName(f"{result.name} mended")
    copy = add_segmentation(result.ct, labels, [mask.level for mask in masks], name, grid)
    fingerprint = run_to_completion(compute_fingerprint(input_nodes.read_source(copy)))
    fingerprint |= {key: value for key, value in stored.fingerprint.items() if key == CT_CORNERS_KEY}
    result.stored = replace(stored, fingerprint=fingerprint)
    result.node.SetNodeReferenceID("source", copy.GetID())
    if _is_segmentation(original):
        hide_permanently(original)


def _create_canvas(result: SceneResult) -> None:
    assert result.source
    segmentation, image = result.source.GetSegmentation(), slicer.vtkOrientedImageData()
    geometry = segmentation.GetConversionParameter(GEOMETRY_PARAMETER) or segmentation.DetermineCommonLabelmapGeometry()
    slicer.vtkSegmentationConverter.DeserializeImageGeometry(geometry, image, True, vtk.VTK_UNSIGNED_CHAR)
    image.GetPointData().GetScalars().Fill(0)
    canvas = result.ensure_part("vtkMRMLScalarVolumeNode", _CANVAS)
    slicer.vtkSlicerSegmentationsModuleLogic.CopyOrientedImageDataToVolumeNode(image, canvas)
    canvas.SetAndObserveTransformNodeID(result.source.GetTransformNodeID())
    canvas.GetDisplayNode().AutoWindowLevelOff()
    canvas.GetDisplayNode().SetWindowLevel(2.0, 1.0)
