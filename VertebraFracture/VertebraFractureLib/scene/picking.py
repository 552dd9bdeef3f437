"""Find the vertebra or the key point at a pixel of a view. Pixels count from the view's lower left corner."""

import numpy as np
import slicer

from vertebra_fracture.core import Finding

from ..state.straightening import StraightenedSpine
from . import camera, key_points, layout, level_labels, plot, slices
from .result import SceneResult

Pixel = tuple[float, float]
_MAX_CENTER_DISTANCE_MM = 25.0  # from a body's center to a click that hits no mask
_LABEL_SIZE_PX = 90, 24
_KEY_POINT_RADIUS_PX = 7
_RAY_STEP_MM = 0.5


def pick_vertebra(result: SceneResult, view_id: str, position_px: Pixel) -> int | None:
    """Return the index of the vertebra at `position_px`, or None if there is none."""
    vertebrae = result.study.vertebrae
    if view_id == layout.PLOT_VIEW_ID:
        return plot.pick_vertebra(result, position_px[0])
    if view_id == layout.THREE_D_VIEW_ID:
        return None if result.appearance.alone else _pick_in_3d_view(result, position_px)
    point_ras = slices.get_xy_to_ras(slicer.mrmlScene.GetNodeByID(view_id)) @ (*position_px, 0, 1)
    if view_id in layout.STRAIGHTENED_VIEW_IDS:
        return StraightenedSpine(vertebrae).find_nearest_level(point_ras[2])
    if view_id == layout.PRIOR_VIEW_ID and layout.is_side_by_side():  # it has the sagittal view's geometry
        return pick_vertebra(result, layout.SAGITTAL_VIEW_ID, position_px)
    if (index := _find_first_hit(vertebrae, point_ras[None, :3])) is not None:
        return index
    distances_mm = np.linalg.norm([finding.center_ras for finding in vertebrae] - point_ras[:3], axis=1)
    return int(distances_mm.argmin()) if distances_mm.min() < _MAX_CENTER_DISTANCE_MM else None


def pick_key_point(result: SceneResult, view_id: str, position_px: Pixel) -> tuple[int, int] | None:
    """Return the indices of the vertebra and of the visible key point nearest to `position_px`, or None."""
    appearance, candidates = result.appearance, []
    for index, group in key_points.read_key_points(result).items():
        if view_id == layout.THREE_D_VIEW_ID:
            points_px = camera.project_to_pixels(group.shown_ras)
            is_visible = np.full(len(points_px), not appearance.alone or index == result.selected)
        elif view_id in (layout.SAGITTAL_VIEW_ID, layout.AXIAL_VIEW_ID) and appearance.overlays:
            view = slicer.mrmlScene.GetNodeByID(view_id)
            ras_to_xy = np.linalg.inv(slices.get_xy_to_ras(view))
            points_px = (group.shown_ras @ ras_to_xy[:3, :3].T + ras_to_xy[:3, 3]) * (1, 1, 0)
            is_visible = slices.compute_plane_distances_mm(view, group.shown_ras) <= key_points.MAX_SECTION_DISTANCE_MM
        else:
            return None
        distances_px = np.linalg.norm(points_px[:, :2] - position_px, axis=1)
        for point in np.flatnonzero(is_visible & (distances_px <= _KEY_POINT_RADIUS_PX)):
            is_indirect = distances_px[point] > _KEY_POINT_RADIUS_PX / 2  # of direct hits, the nearest hides the others
            candidates.append((is_indirect, points_px[point, 2], distances_px[point], index, int(point)))
    return min(candidates)[3:] if candidates else None


def _pick_in_3d_view(result: SceneResult, position_px: Pixel) -> int | None:
    vertebrae = result.study.vertebrae
    origin_ras, direction_ras = camera.compute_ray_ras(position_px)
    depths_mm = (np.array([finding.center_ras for finding in vertebrae]) - origin_ras) @ direction_ras
    steps_mm = np.arange(max(depths_mm.min() - 100, 0), depths_mm.max() + 100, _RAY_STEP_MM)
    if (index := _find_first_hit(vertebrae, origin_ras + np.outer(steps_mm, direction_ras))) is not None:
        return index
    offsets_px = camera.project_to_pixels(level_labels.compute_label_positions_ras(vertebrae))[:, :2] - position_px
    index = int(np.abs(offsets_px[:, 1]).argmin())
    is_on_label = 0 <= offsets_px[index, 0] < _LABEL_SIZE_PX[0] and abs(offsets_px[index, 1]) < _LABEL_SIZE_PX[1] / 2
    return index if is_on_label else None


def _find_first_hit(vertebrae: tuple[Finding, ...], points_ras: np.ndarray) -> int | None:
    """Return the index of the vertebra whose mask contains the earliest of `points_ras` (N, 3)."""
    hits = [
        (int(is_inside.argmax()), index)
        for index, finding in enumerate(vertebrae)
        if finding.mask and (is_inside := finding.mask.volume.contains(points_ras)).any()
    ]
    return min(hits)[1] if hits else None
