"""Show the prior scan in its own slice view, linked to the sagittal view by the selected vertebra's rigid transform."""

import functools
import json
from typing import Any

import numpy as np
import slicer

from vertebra_fracture.core import parse_json

from . import captions, layout, overlay, view_nodes, view_text
from .input_nodes import Node
from .result import SceneResult

_TRANSFORM_ATTRIBUTE = "VertebraFracture.PriorToToday"  # set on the prior view while it is linked
_PRIOR_VIEW_LABEL = "Pre"  # Slicer truncates longer labels
_PRIOR_VIEW_GROUP = 7461  # views in a group jump together, but the scans have different coordinates
_views_being_updated: set[Node] = set()  # re-entrancy guard for `_synchronize_views`


def get_prior_to_current_transform(result: SceneResult) -> np.ndarray | None:
    """Return the (4, 4) prior-to-current RAS matrix of the matched vertebra nearest the selection."""
    changes = enumerate(finding.change for finding in result.study.vertebrae)
    transforms = {index: change.prior_to_today for index, change in changes if change and change.prior_to_today}
    if not (result.prior and transforms):
        return None
    return np.array(transforms[min(transforms, key=lambda index: abs(index - (result.selected or 0)))])


def is_enabled(result: SceneResult) -> bool:
    """Return whether side-by-side display is switched on and the scans share a matched vertebra."""
    return result.appearance.side_by_side and get_prior_to_current_transform(result) is not None


def link_views(result: SceneResult) -> None:
    """Link the prior view to the sagittal view, or unlink it if side-by-side display is not enabled."""
    current_view, prior_view = _get_view_nodes()
    if not (result.prior and layout.is_side_by_side() and is_enabled(result)):
        return unlink_views()
    _observe_views(current_view, prior_view)
    overlay.set_layers(result.prior, [prior_view], is_prior=True)
    captions.update_captions(result)
    _views_being_updated.add(prior_view)
    with slicer.util.NodeModify(prior_view):
        prior_view.SetAttribute(
            _TRANSFORM_ATTRIBUTE, json.dumps(np.asarray(get_prior_to_current_transform(result)).tolist())
        )
        prior_view.SetViewGroup(_PRIOR_VIEW_GROUP)
        prior_view.SetLayoutLabel(_PRIOR_VIEW_LABEL)
    _views_being_updated.clear()
    return _synchronize_views(current_view)


def unlink_views(*_: Any) -> None:
    """Restore the prior view to Slicer's defaults, so that it cannot be mistaken for the current scan."""
    current_view, prior_view = _get_view_nodes()
    if slicer.mrmlScene.IsClosing() or not (
        prior_view
        and (prior_view.GetAttribute(_TRANSFORM_ATTRIBUTE) or prior_view.GetLayoutLabel() == _PRIOR_VIEW_LABEL)
    ):
        return
    with slicer.util.NodeModify(prior_view):
        prior_view.RemoveAttribute(_TRANSFORM_ATTRIBUTE)
        prior_view.SetViewGroup(current_view.GetViewGroup())
        prior_view.SetLayoutLabel(prior_view.GetLayoutName()[0])
        prior_view.SetOrientationToCoronal()
        prior_view.JumpSliceByCentering(*_get_slice_to_ras(current_view)[:3, 3])
    view_nodes.hide_model(overlay.PRIOR_OUTLINES)
    view_text.set_texts(layout.PRIOR_VIEW_ID, captions.CAPTION, [])
    if current_layers := overlay.get_composite_node(current_view):
        overlay.set_background(prior_view, current_layers.GetNodeReference("backgroundVolume"))


@functools.cache
def _observe_views(current_view: Node, prior_view: Node) -> None:
    for view in (current_view, prior_view):
        view.AddObserver("ModifiedEvent", _synchronize_views)
    layout.get_layout_node().AddObserver(
        "ModifiedEvent", lambda *_: None if layout.is_side_by_side() else unlink_views()
    )
    slicer.mrmlScene.AddObserver(slicer.mrmlScene.EndCloseEvent, unlink_views)


def _synchronize_views(moved_view: Node, *_: Any) -> None:
    current_view, prior_view = _get_view_nodes()
    if (
        _views_being_updated
        or slicer.mrmlScene.IsBatchProcessing()
        or not (transform_json := prior_view.GetAttribute(_TRANSFORM_ATTRIBUTE))
    ):
        return
    prior_to_current = np.array(parse_json(transform_json))
    other_view, to_other = (
        (current_view, prior_to_current) if moved_view is prior_view else (prior_view, np.linalg.inv(prior_to_current))
    )
    pixel_mm = moved_view.GetFieldOfView()[1] / other_view.GetDimensions()[1]  # Slicer preserves height on resize
    _views_being_updated.add(other_view)
    with slicer.util.NodeModify(other_view):
        slicer.util.updateVTKMatrixFromArray(other_view.GetSliceToRAS(), to_other @ _get_slice_to_ras(moved_view))
        other_view.SetFieldOfView(
            *(pixel_mm * np.array(other_view.GetDimensions()[:2])), other_view.GetFieldOfView()[2]
        )
        other_view.SetXYZOrigin(*moved_view.GetXYZOrigin())
        other_view.UpdateMatrices()
    _views_being_updated.clear()


def _get_slice_to_ras(view: Node) -> np.ndarray:
    return slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS())


def _get_view_nodes() -> tuple[Node, Node]:
    return slicer.mrmlScene.GetNodeByID(layout.SAGITTAL_VIEW_ID), slicer.mrmlScene.GetNodeByID(layout.PRIOR_VIEW_ID)
