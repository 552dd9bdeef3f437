"""Position the 3D view's camera."""

import functools
from bisect import bisect_left
from contextlib import suppress
from typing import Any

import numpy as np
import slicer
import vtk

from vertebra_fracture.core import Finding, InputError
from vertebra_fracture.outputs import get_points

from ..state.parts import KEY_POINTS, SURFACE
from . import legends
from .input_nodes import Node
from .layout import THREE_D_VIEW_ID, get_view, get_view_widget
from .level_labels import compute_label_positions_ras, format_caption
from .result import SceneResult

_CHARACTER_WIDTH_PX = 8
_MARGIN_PX, _CAPTION_HEIGHT_PX = 14, 40
_DISTANCES_MM = np.geomspace(100, 10_000, 400).tolist()  # of the camera
_SAMPLE_COUNT = 200  # per vertebra
_FITTED_POSITION_ATTRIBUTE = "VertebraFracture.Framed"  # view attribute: the camera position set by `fit_camera`
_HEADLESS_VIEW_SIZE_PX = (400, 700)  # used when Slicer has no main window


def fit_camera(result: SceneResult) -> None:
    """View the spine and its labels, or else the vertebrae that are inspected, from the patient's left."""
    if not (camera := _get_camera()):
        return
    view = slicer.mrmlScene.GetNodeByID(THREE_D_VIEW_ID)
    with slicer.util.NodeModify(view):
        view.SetBoxVisible(False)
        view.SetAxisLabelsVisible(False)
        view.SetBackgroundColor(0.07, 0.08, 0.10)
        view.SetBackgroundColor2(0.17, 0.19, 0.24)
    legends.resize_legends(result, *_get_view_size_px())
    findings = _get_inspected_findings(result) if _is_close_up(result) else result.study.vertebrae
    selected_body = result.study.vertebrae[result.selected or 0].body
    axes_ras = selected_body.frame.axes_ras if selected_body and _is_close_up(result) else np.eye(3)
    labels = [] if result.appearance.alone else [format_caption(finding, result.appearance) for finding in findings]
    label_positions_ras = compute_label_positions_ras(findings)[: len(labels)]
    points_ras = np.concatenate([label_positions_ras, *(_sample_surface_ras(result, finding) for finding in findings)])
    _fit_to_points(camera, points_ras, labels, axes_ras)
    fit_clipping_range()
    if widget := get_view_widget(THREE_D_VIEW_ID):
        _observe_window_size(widget.threeDView().renderWindow())
        view.SetAttribute(_FITTED_POSITION_ATTRIBUTE, str(camera.GetPosition()))


def center_on_selection(result: SceneResult) -> None:
    """Center the selected vertebra in a close-up or if it is out of view, keeping direction and zoom."""
    camera, finding = _get_camera(), result.study.vertebrae[result.selected or 0]
    if camera and (_is_close_up(result) or not _is_in_view(camera, finding)):
        center_ras = _sample_surface_ras(result, finding).mean(axis=0)
        with slicer.util.NodeModify(camera):
            camera.SetPosition(*(camera.GetPosition() + center_ras - camera.GetFocalPoint()))
            camera.SetFocalPoint(*center_ras)
        fit_clipping_range()


def fit_clipping_range() -> None:
    """Fit the clipping range to the visible nodes. Call this after every change of visibility."""
    if camera := _get_camera():
        camera.ResetClippingRange()


def project_to_pixels(points_ras: np.ndarray) -> np.ndarray:
    """Return (N, 3): the column, the row from the bottom, and the relative depth of points (N, 3) in the 3D view."""
    projected = np.column_stack([points_ras, np.ones(len(points_ras))]) @ _get_ras_to_pixels().T
    return np.asarray(projected[:, :3] / projected[:, 3:])


def compute_ray_ras(position_px: tuple[float, float]) -> tuple[np.ndarray, np.ndarray]:
    """Return the start and the unit direction of the line of sight through a pixel of the 3D view."""
    ends = np.linalg.solve(_get_ras_to_pixels(), np.transpose([(*position_px, -1, 1), (*position_px, 1, 1)]))
    near_ras, far_ras = (ends[:3] / ends[3]).T
    return near_ras, (far_ras - near_ras) / np.linalg.norm(far_ras - near_ras)


def _get_ras_to_pixels() -> np.ndarray:
    view, camera = get_view(THREE_D_VIEW_ID), _get_camera()
    assert camera
    width_px, height_px = view.renderWindow().GetSize() if view else _HEADLESS_VIEW_SIZE_PX
    to_view = camera.GetCamera().GetCompositeProjectionTransformMatrix(width_px / height_px, -1, 1)
    view_to_pixels = np.diag([width_px / 2, height_px / 2, 1, 1])
    view_to_pixels[:2, 3] = width_px / 2, height_px / 2
    return np.asarray(view_to_pixels @ slicer.util.arrayFromVTKMatrix(to_view))


def _is_close_up(result: SceneResult) -> bool:
    return result.appearance.alone or KEY_POINTS in result.appearance.shown


def _get_inspected_findings(result: SceneResult) -> tuple[Finding, ...]:
    """Return the selected vertebra and, unless it is shown alone, its neighbors."""
    index, reach = result.selected or 0, 0 if result.appearance.alone else 1
    return result.study.vertebrae[max(index - reach, 0) : index + reach + 1]


@functools.cache
def _observe_window_size(window: vtk.vtkRenderWindow) -> None:
    """Refit the camera when `window` is resized, unless the user has moved the camera."""

    def on_resized(*_: Any) -> None:
        camera, view, result = (
            _get_camera(),
            slicer.mrmlScene.GetNodeByID(THREE_D_VIEW_ID),
            SceneResult.find_displayed(),
        )
        if camera and result and view.GetAttribute(_FITTED_POSITION_ATTRIBUTE) == str(camera.GetPosition()):
            with suppress(InputError):  # the panel reports unreadable studies
                fit_camera(result)
        elif result:
            legends.resize_legends(result, *_get_view_size_px())

    window.AddObserver("WindowResizeEvent", on_resized)


def _get_camera() -> Node | None:
    view = slicer.mrmlScene.GetNodeByID(THREE_D_VIEW_ID)
    cameras = getattr(slicer.modules, "cameras", None)  # on quitting, views are resized after it is unloaded
    return view and cameras and cameras.logic().GetViewActiveCameraNode(view)


def _get_view_size_px() -> tuple[int, int]:
    widget = get_view_widget(THREE_D_VIEW_ID)
    return (
        (max(widget.threeDView().width, 200), max(widget.threeDView().height, 200))
        if widget
        else _HEADLESS_VIEW_SIZE_PX
    )


def _sample_surface_ras(result: SceneResult, finding: Finding) -> np.ndarray:
    """Return points (N, 3) on the vertebra's surface, or its center if it has none."""
    model = result.get_part(SURFACE, finding.level)
    points_ras = get_points(model.GetPolyData()) if model and model.GetPolyData() else np.empty((0, 3))
    return np.concatenate([[finding.center_ras], points_ras[:: 1 + len(points_ras) // _SAMPLE_COUNT]])


def _is_in_view(camera: Node, finding: Finding) -> bool:
    width_px, height_px = _get_view_size_px()
    to_view: vtk.vtkMatrix4x4 = camera.GetCamera().GetCompositeProjectionTransformMatrix(width_px / height_px, -1, 1)
    x, y, _, w = to_view.MultiplyDoublePoint([*finding.center_ras, 1.0])
    return max(abs(x), abs(y)) < 0.97 * w


def _fit_to_points(camera: Node, points_ras: np.ndarray, labels: list[str], axes_ras: np.ndarray) -> None:
    """Move `camera` to the smallest distance at which all `points_ras` (N, 3) are in view.

    Space is reserved for the caption and the legend, and for `labels` to the left of the first points.
    `axes_ras` (3, 3) holds the right, anterior and superior directions.
    """
    right, anterior, superior = axes_ras
    screen_axes_ras = np.array([-anterior, superior, right])  # screen right, screen up, view direction
    points_mm = points_ras @ screen_axes_ras.T
    half_size_px = np.array(_get_view_size_px()) / 2
    lower_bounds_px = np.tile(-half_size_px + (_MARGIN_PX, legends.LEGEND_HEIGHT_PX), (len(points_mm), 1))
    lower_bounds_px[: len(labels), 0] += [_CHARACTER_WIDTH_PX * len(label) for label in labels]
    focal_length_px = half_size_px[1] / np.tan(np.radians(camera.GetViewAngle() / 2))
    depth_mm = points_mm[:, 2].mean()

    def compute_center_bounds_mm(distance_mm: float) -> tuple[np.ndarray, np.ndarray]:
        pixel_mm = (distance_mm + points_mm[:, 2:] - depth_mm) / focal_length_px
        min_center_mm = (points_mm[:, :2] - (half_size_px - (_MARGIN_PX, _CAPTION_HEIGHT_PX)) * pixel_mm).max(axis=0)
        return min_center_mm, (points_mm[:, :2] - lower_bounds_px * pixel_mm).min(axis=0)

    def has_valid_center(distance_mm: float) -> bool:
        return bool(np.less_equal(*compute_center_bounds_mm(distance_mm)).all())

    distance_mm = _DISTANCES_MM[bisect_left(_DISTANCES_MM[:-1], True, key=has_valid_center)]
    min_center_mm, max_center_mm = compute_center_bounds_mm(distance_mm)
    center_ras = np.array([*(min_center_mm + max_center_mm) / 2, depth_mm]) @ screen_axes_ras
    with slicer.util.NodeModify(camera):
        camera.SetFocalPoint(*center_ras)
        camera.SetPosition(*(center_ras - distance_mm * right))
        camera.SetViewUp(*superior)
        camera.SetParallelScale(distance_mm * half_size_px[1] / focal_length_px)
