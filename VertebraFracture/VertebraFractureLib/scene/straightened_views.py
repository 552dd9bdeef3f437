"""The straightened sagittal and coronal views of the whole spine, with its levels and findings."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import slicer

from vertebra_fracture.core import Frame
from vertebra_fracture.outputs import Rgb

from ..state.grade_display import format_status
from ..state.sections import Framing
from ..state.straightening import CORONAL_AXIS, SAGITTAL_AXIS, StraightenedSpine
from . import overlay, slices, view_nodes, view_text
from .input_nodes import Node, read_ct
from .layout import STRAIGHTENED_CORONAL_VIEW_ID, STRAIGHTENED_SAGITTAL_VIEW_ID
from .result import SceneResult
from .view_text import ViewText

LABELS = "levels"
_VIEWS = {  # the volume's name (curved planar reformation), its normal, and the axes of the screen
    STRAIGHTENED_SAGITTAL_VIEW_ID: ("Sagittal CPR", SAGITTAL_AXIS, [(0, -1, 0), (0, 0, 1), (-1, 0, 0)]),
    STRAIGHTENED_CORONAL_VIEW_ID: ("Coronal CPR", CORONAL_AXIS, [(-1, 0, 0), (0, 0, 1), (0, 1, 0)]),
}
_VIEW_GROUP = 7462  # views in a group jump together, but these have their own coordinates
_CENTER_ONLY_ATTRIBUTE = "VertebraFracture.CenterOnly"  # on a volume that repeats its central section
_MIN_WIDTH_MM = 74.0  # a lumbar body with its label and its canal
_OUTSIDE_HU = -1024
_CAPTION_FRACTION = 0.04  # of the spine's length: room for the texts at the top and the bottom
_LABEL_MARGIN_PX = 4
_MAX_SINGLE_LINE_SPACING_PX = 45  # between levels; with more, the finding gets a line of its own


@dataclass(frozen=True)
class _Label:
    z_mm: float
    name: str
    status: str
    color: Rgb
    is_selected: bool


_labels: list[_Label] = []  # of the displayed study, to redraw them when a view moves
_window_observer_tags: dict[Node, int] = {}  # by the display nodes that share one window and level


def update_images(result: SceneResult) -> None:
    """Show the study's resampled image in those of the two views that exist.

    Only the central section is resampled until the user scrolls the view.
    """
    image_node, vertebrae = overlay.get_image(result), result.study.vertebrae
    image, displays = read_ct(image_node), [image_node.GetDisplayNode()]
    content_key = image_node.GetImageData().GetMTime(), image.ijk_to_ras.tobytes(), *(f.center_ras for f in vertebrae)
    for view in _get_views():
        name, normal_axis, _ = _VIEWS[view.GetID()]
        volume, outside = view_nodes.ensure_volume(name), _OUTSIDE_HU if result.ct else 0
        if view_nodes.update_content_key(volume, *content_key) or _lacks_displayed_section(view):
            center_only = not _is_scrolled(view)
            volume.SetAttribute(_CENTER_ONLY_ATTRIBUTE, "true" if center_only else None)
            slab = StraightenedSpine(vertebrae).resample_slab(image, normal_axis, outside, center_only)
            view_nodes.set_voxels(volume, slab)
        if composite_node := overlay.get_composite_node(view):
            composite_node.SetDoPropagateVolumeSelection(False)
        overlay.set_background(view, volume)
        displays.append(volume.GetDisplayNode())
    _link_windows(displays)


def fit_views(result: SceneResult) -> None:
    """Fit the whole spine into the views, at their central sections."""
    bottom_mm, top_mm = StraightenedSpine(result.study.vertebrae).compute_extent_mm(result.ct and read_ct(result.ct))
    framing = Framing((_MIN_WIDTH_MM, (1 + 2 * _CAPTION_FRACTION) * (top_mm - bottom_mm)), np.zeros((2, 2)))
    for view in _get_views():
        view.SetViewGroup(_VIEW_GROUP)
        slices.set_plane(view, Frame(np.array([0, 0, (bottom_mm + top_mm) / 2]), np.array(_VIEWS[view.GetID()][2])))
        _observe_view(view)
    if sagittal_view := slicer.mrmlScene.GetNodeByID(STRAIGHTENED_SAGITTAL_VIEW_ID):
        slices.set_framing(sagittal_view, framing)
        _on_view_modified(sagittal_view)


def update_labels(result: SceneResult) -> None:
    """Label each level with its name and finding, in the finding's color."""
    study, appearance = result.study, result.appearance
    _labels.clear()
    for index, z_mm in enumerate(StraightenedSpine(study.vertebrae).level_positions_mm if appearance.overlays else ()):
        finding = study.vertebrae[index]
        status = format_status(finding)
        color = overlay.brighten_color(appearance.get_color(finding, study))
        _labels.append(_Label(z_mm, finding.name, status, color, index == result.selected))
    _draw_labels()


def _get_views() -> list[Node]:
    return list(filter(None, map(slicer.mrmlScene.GetNodeByID, _VIEWS)))


def _is_scrolled(view: Node) -> bool:
    return bool(abs(view.GetSliceToRAS().GetElement(_VIEWS[view.GetID()][1], 3)) > 0.1)


def _lacks_displayed_section(view: Node) -> bool:
    volume = view_nodes.get_node("vtkMRMLScalarVolumeNode", _VIEWS[view.GetID()][0])
    return bool(volume and volume.GetAttribute(_CENTER_ONLY_ATTRIBUTE) and _is_scrolled(view))


def _draw_labels() -> None:
    if not view_nodes.get_node("vtkMRMLScalarVolumeNode", _VIEWS[STRAIGHTENED_SAGITTAL_VIEW_ID][0]):
        _labels.clear()  # their study is no longer displayed
    for view in _get_views():
        view_id = view.GetID()
        points_mm = np.array([(0, 0, label.z_mm, 1) for label in _labels]).reshape(-1, 4)
        rows_px = np.linalg.solve(slices.get_xy_to_ras(view), points_mm.T)[1]
        has_room = len(rows_px) < 2 or np.abs(np.diff(rows_px)).min() > _MAX_SINGLE_LINE_SPACING_PX
        separator, has_status = "\n" if has_room else " ", view_id == STRAIGHTENED_SAGITTAL_VIEW_ID
        texts = [
            ViewText(
                label.name + (separator + label.status if has_status and label.status else ""),
                (_LABEL_MARGIN_PX, row_px),
                label.color,
                label.is_selected,
            )
            for row_px, label in zip(rows_px, _labels, strict=True)
            if row_px >= 0
        ]
        view_text.set_texts(view_id, LABELS, texts)


@functools.cache
def _observe_view(view: Node) -> None:
    view.AddObserver("ModifiedEvent", _on_view_modified)


def _on_view_modified(view: Node, *_: Any) -> None:
    if _lacks_displayed_section(view) and (result := SceneResult.find_displayed()):
        update_images(result)
    if view.GetID() == STRAIGHTENED_SAGITTAL_VIEW_ID and len(views := _get_views()) == len(_VIEWS):
        _follow_sagittal_view(*views)
    _draw_labels()


def _follow_sagittal_view(sagittal_view: Node, coronal_view: Node) -> None:
    """Give the coronal view the vertical range of the sagittal view, so that their levels line up."""
    height_mm = sagittal_view.GetFieldOfView()[1]
    center_mm = sagittal_view.GetXYZOrigin()[1] + sagittal_view.GetSliceToRAS().GetElement(2, 3)
    shift_mm = center_mm - coronal_view.GetSliceToRAS().GetElement(2, 3)
    slices.set_framing(coronal_view, Framing((0.0, height_mm), np.array([(0.0, shift_mm)] * 2)))


def _link_windows(displays: list[Node]) -> None:
    """Give all `displays` the window and level of the first, and from now on those of the last one modified."""
    for display in list(_window_observer_tags):
        display.RemoveObserver(_window_observer_tags.pop(display))
    for display in displays:
        display.SetWindowLevel(displays[0].GetWindow(), displays[0].GetLevel())
    _window_observer_tags.update({display: display.AddObserver("ModifiedEvent", _copy_window) for display in displays})


def _copy_window(source: Node, *_: Any) -> None:
    for display in _window_observer_tags:
        if display.GetScene() and (display.GetWindow(), display.GetLevel()) != (source.GetWindow(), source.GetLevel()):
            display.SetWindowLevel(source.GetWindow(), source.GetLevel())
