"""The level labels in the sagittal view and in the 3D view."""

from collections.abc import Sequence

import numpy as np

from vertebra_fracture.core import Finding

from ..state.grade_display import format_status
from ..state.parts import KEY_POINTS, Appearance
from .labels import ensure_labels_node, set_labels
from .layout import SAGITTAL_VIEW_ID, THREE_D_VIEW_ID
from .result import SceneResult

SLICE_LABELS, SPINE_LABELS = "levels in slices", "levels in 3D"
_LIGHT_GRAY = (0.80, 0.82, 0.86)
_LABEL_OFFSET_MM = 11.0


def format_caption(finding: Finding, appearance: Appearance) -> str:
    """Return the 3D label: the level name, followed by any finding unless key points need the room."""
    if KEY_POINTS in appearance.shown:
        return finding.name
    return f"{finding.name}  {format_status(finding, appearance.get_probability(finding))}".strip()


def compute_label_positions_ras(vertebrae: Sequence[Finding]) -> np.ndarray:
    """Return (N, 3) label positions anterior to the bodies.

    An unmeasured vertebra uses the direction and depth of the nearest measured body.
    """
    bodies = [finding.body for finding in vertebrae if finding.body]
    points_ras = np.array([finding.center_ras for finding in vertebrae])
    for point_ras in points_ras:
        body = min(bodies, key=lambda body: float(np.linalg.norm(body.frame.center_ras - point_ras)), default=None)
        anterior_ras, half_depth_mm = (body.frame.axes_ras[1], body.depth_mm / 2) if body else (np.eye(3)[1], 15)
        point_ras += (half_depth_mm + _LABEL_OFFSET_MM) * anterior_ras
    return points_ras


def add_level_labels(result: SceneResult) -> None:
    """Create the label nodes, which `update_level_labels` fills."""
    ensure_labels_node(result, SLICE_LABELS, _LIGHT_GRAY, SAGITTAL_VIEW_ID).GetDisplayNode().SetSliceProjection(True)
    ensure_labels_node(result, SPINE_LABELS, _LIGHT_GRAY, THREE_D_VIEW_ID)


def update_level_labels(result: SceneResult, selected: Finding) -> None:
    """Update the labels from the level names, the findings and the selection."""
    vertebrae, appearance = result.study.vertebrae, result.appearance
    is_selected = [finding is selected for finding in vertebrae]
    # Slice labels lie on the bodies, to be visible with them. The selected one is offset to clear the rulers.
    points_ras = [
        _compute_selected_position_ras(finding) if finding is selected else np.array(finding.center_ras)
        for finding in vertebrae
    ]
    set_labels(result.get_part(SLICE_LABELS), points_ras, [finding.name for finding in vertebrae], is_selected)
    captions = [format_caption(finding, appearance) for finding in vertebrae]
    positions_ras = list(compute_label_positions_ras(vertebrae))
    set_labels(result.get_part(SPINE_LABELS), positions_ras, captions, is_selected, align_right=True)
    for part, is_visible in ((SLICE_LABELS, True), (SPINE_LABELS, appearance.overlays and not appearance.alone)):
        if node := result.get_part(part):
            node.GetDisplayNode().SetVisibility(is_visible)


def _compute_selected_position_ras(finding: Finding) -> np.ndarray:
    if (body := finding.body) is None:
        return np.array(finding.center_ras)
    return body.frame.to_ras(np.array([0, body.depth_mm / 2 + _LABEL_OFFSET_MM, _LABEL_OFFSET_MM]))
