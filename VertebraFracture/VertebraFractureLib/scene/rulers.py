"""The reader's rulers: markups lines that start on the model's heights and can be dragged in the sagittal view."""

import json
from typing import get_args

import numpy as np
import slicer

from vertebra_fracture.core import MM, Frame, HeightSite

from ..state.measurement_lines import compute_section
from ..state.reader_rulers import ReaderRuler, compute_reader_rulers
from .input_nodes import Node
from .labels import ensure_markups_node
from .layout import SAGITTAL_VIEW_ID
from .result import SceneResult

_PARTS: dict[HeightSite, str] = {site: f"{site} ruler" for site in get_args(HeightSite)}
_MEASURING_ATTRIBUTE = "VertebraFracture.Measuring"  # JSON: a level, and its rulers' offset to the right in mm
_MOVED_COLOR, _UNMOVED_COLOR = (1.0, 0.85, 0.1), (0.3, 0.85, 1.0)


def get_ruler_nodes(result: SceneResult) -> dict[HeightSite, Node]:
    """Return the existing ruler nodes, whether they are visible or not."""
    nodes = result.get_parts()
    return {site: nodes["", part] for site, part in _PARTS.items() if ("", part) in nodes}


def compute_rulers(result: SceneResult) -> dict[HeightSite, ReaderRuler]:
    """Return the rulers of the selected vertebra."""
    finding, line_mode = result.study.vertebrae[result.selected or 0], result.appearance.lines
    section, initial_frame = compute_section(finding, result.study, line_mode), None
    level, right_mm = json.loads(result.node.GetAttribute(_MEASURING_ATTRIBUTE) or '["", 0]')
    if level == finding.level:
        initial_frame = Frame(section.frame.to_ras(np.array([right_mm, 0.0, 0.0])), section.frame.axes_ras)
    return compute_reader_rulers(finding, section, line_mode, initial_frame)


def start_measuring(result: SceneResult) -> None:
    """Give the selected vertebra rulers on the displayed sagittal slice, even if the model has measured nothing."""
    finding, view = result.study.vertebrae[result.selected or 0], slicer.mrmlScene.GetNodeByID(SAGITTAL_VIEW_ID)
    frame = compute_section(finding, result.study, result.appearance.lines).frame
    right_mm = frame.to_local(slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS())[:3, 3])[0]
    result.node.SetAttribute(_MEASURING_ATTRIBUTE, json.dumps([finding.level, float(right_mm)]))


def stop_measuring(result: SceneResult) -> None:
    """Undo `start_measuring`."""
    result.node.RemoveAttribute(_MEASURING_ATTRIBUTE)


def update_rulers(result: SceneResult) -> None:
    """Show the rulers of the selected vertebra, and hide the others."""
    rulers, nodes = compute_rulers(result), get_ruler_nodes(result)
    for site in nodes.keys() - rulers.keys():
        nodes[site].GetDisplayNode().SetVisibility(False)
    is_assessed = not result.study.vertebrae[result.selected or 0].reason
    for site, ruler in rulers.items():
        node = nodes.get(site) or _add_ruler_node(result, site)
        with slicer.util.NodeModify(node):
            slicer.util.updateMarkupsControlPointsFromArray(node, ruler.ends_ras)
            node.SetFixedNumberOfControlPoints(True)
            _set_label(node, site, _format_length(node) if ruler.is_moved else "" if is_assessed else site)
        with slicer.util.NodeModify(node.GetDisplayNode()) as display:
            display.SetSelectedColor(*(_MOVED_COLOR if ruler.is_moved else _UNMOVED_COLOR))
            display.SetLineThickness(0.01 if is_assessed and not ruler.is_moved else 0.25)  # the model's line shows
            display.SetSliceProjection(ruler.is_moved)
            display.SetVisibility(True)


def show_length(node: Node, site: HeightSite) -> None:
    """Label the ruler `node` with its current length, while it is dragged."""
    node.GetDisplayNode().SetLineThickness(0.25)
    _set_label(node, site, _format_length(node))


def _format_length(node: Node) -> str:
    return MM.format_number(float(np.linalg.norm(np.subtract(*slicer.util.arrayFromMarkupsControlPoints(node)))))


def _set_label(node: Node, site: HeightSite, text: str) -> None:
    """Label the upper end, or the lower end where it would overlap the adjacent ruler's label."""
    labels = (text, "") if site in ("reference", "middle") else ("", text)
    for index, label in enumerate(labels):
        if node.GetNthControlPointLabel(index) != label:
            node.SetNthControlPointLabel(index, label)


def _add_ruler_node(result: SceneResult, site: HeightSite) -> Node:
    node = ensure_markups_node(result, "vtkMRMLMarkupsLineNode", _PARTS[site])
    with slicer.util.NodeModify(node.GetDisplayNode()) as display:
        display.SetViewNodeIDs([SAGITTAL_VIEW_ID])
        display.SetGlyphType(display.Circle2D)
        display.SetGlyphScale(1.5)
        display.SetTextScale(3.0)
        display.SetPropertiesLabelVisibility(False)
        display.SetPointLabelsVisibility(True)
        display.SetSliceProjectionOpacity(0.6)
        display.GetTextProperty().ShadowOn()
    return node
