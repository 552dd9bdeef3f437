"""Position and zoom the slice views."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import slicer

from vertebra_fracture.core import Finding, Frame

from ..state.measurement_lines import AnnotatedSection
from ..state.sections import Framing, compute_median_axes_ras, compute_upright_axes_ras, measure_extent_mm
from . import overlay
from .input_nodes import Node, read_ct
from .layout import AXIAL_VIEW_ID, SAGITTAL_VIEW_ID
from .result import SceneResult

_MIN_SAGITTAL_SIZE_MM, _MIN_SIZE_MM = (105.0, 105.0), (110.0, 110.0)  # width, height
_CENTER_MARGIN_MM = (40.0, 28.0)  # a body with its rulers and labels
_AXIAL_CENTER_OFFSET_MM = 15.0  # posterior to the body's center, to include the arch


@dataclass(frozen=True)
class _ZoomState:
    framing: Framing
    size_px: tuple[int, ...]
    field_of_view_mm: tuple[float, ...]


_zoom_states: dict[Node, _ZoomState] = {}  # only views that the user has not zoomed since


def align_slice_views(result: SceneResult, selected: Finding, section: AnnotatedSection, zoom: bool) -> None:
    """Show `section` upright in the sagittal view, and a plane parallel to the endplates in the axial view.

    The other views of their group are centered. Unless `zoom` is true, a view that the user has zoomed keeps its scale.
    """
    sagittal_view, image = slicer.mrmlScene.GetNodeByID(SAGITTAL_VIEW_ID), read_ct(overlay.get_image(result))
    patient_axes_ras = compute_median_axes_ras(result.study.vertebrae)
    for view in slicer.util.getNodesByClass("vtkMRMLSliceNode"):
        if sagittal_view and view.GetViewGroup() != sagittal_view.GetViewGroup():
            continue
        center_ras, min_size_mm = section.frame.center_ras, _MIN_SIZE_MM
        axes_ras = slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS())[:3, :3].T
        if view is sagittal_view:
            right, anterior, superior = compute_upright_axes_ras(section.frame.axes_ras[0], patient_axes_ras[2])
            axes_ras = np.array([-anterior, superior, -right])  # Slicer's sagittal convention
            min_size_mm = _MIN_SAGITTAL_SIZE_MM[0], max(_MIN_SAGITTAL_SIZE_MM[1], section.min_view_height_mm)
        elif view.GetID() == AXIAL_VIEW_ID:
            frame = selected.body.frame if selected.body else Frame(np.array(selected.center_ras), patient_axes_ras)
            center_ras = frame.to_ras(np.array([0, -_AXIAL_CENTER_OFFSET_MM, 0]))
            axes_ras = frame.axes_ras * [[-1], [1], [1]]  # Slicer's axial convention
        can_fill = bool(result.ct) and not section.min_view_height_mm
        with slicer.util.NodeModify(view):
            set_plane(view, Frame(center_ras, axes_ras))
            if zoom or view in _zoom_states:
                set_framing(
                    view,
                    Framing(
                        min_size_mm, measure_extent_mm(image, center_ras, axes_ras[:2]), can_fill, _CENTER_MARGIN_MM
                    ),
                )
            else:
                view.SetXYZOrigin(0, 0, 0)


def set_plane(view: Node, frame: Frame) -> None:
    """Center `view` on `frame`, whose axes are the screen's right, the screen's up and the normal."""
    slicer.util.updateVTKMatrixFromArray(view.GetSliceToRAS(), frame.local_to_ras)
    view.UpdateMatrices()


def set_framing(view: Node, framing: Framing) -> None:
    """Zoom and pan `view`, now and whenever it is resized, until the user zooms it."""
    size_mm, shift_mm = framing.compute_field_of_view_mm(view.GetDimensions()[:2])
    field_of_view_mm = (*size_mm.tolist(), view.GetFieldOfView()[2])
    _zoom_states[view] = _ZoomState(framing, view.GetDimensions(), field_of_view_mm)
    with slicer.util.NodeModify(view):
        view.SetFieldOfView(*field_of_view_mm)
        view.SetXYZOrigin(*shift_mm.tolist(), 0)
    _observe_view_size(view)


def get_xy_to_ras(view: Node) -> np.ndarray:
    """Return the (4, 4) matrix from the pixels of a slice view, counted from its lower left corner, to RAS."""
    return slicer.util.arrayFromVTKMatrix(view.GetXYToRAS())


def compute_plane_distances_mm(view: Node, points_ras: np.ndarray) -> np.ndarray:
    """Return the distances (N,) of points (N, 3) from the plane of a slice view."""
    normal_ras, origin_ras = slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS())[:3, 2:].T
    return np.abs((points_ras - origin_ras) @ normal_ras)


@functools.cache
def _observe_view_size(view: Node) -> None:
    def on_modified(*_: Any) -> None:
        if (zoom := _zoom_states.get(view)) and zoom.size_px != view.GetDimensions():
            set_framing(view, zoom.framing)
        elif zoom and not np.allclose(zoom.field_of_view_mm[:2], view.GetFieldOfView()[:2]):
            del _zoom_states[view]

    view.AddObserver("ModifiedEvent", on_modified, 1.0)  # first, so that other observers see the new field of view
