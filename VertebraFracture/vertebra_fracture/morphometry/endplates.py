"""Refine a body's frame from its corners and side walls, then trace both endplates by ray casting."""

from statistics import median  # much faster than numpy's for a few values

import numpy as np
from scipy import ndimage

from ..core import MIDLINE, SECTION_FRACTIONS, SITE_FRACTIONS, Body, Frame
from .pose import align_to_symmetry_plane
from .section import MAX_BODY_RADIUS_MM, SECTION_MARGIN_MM, extract_outline, find_corners
from .solid import Solid, compute_lengths, normalize_vectors, select_rows

TYPICAL_DEPTH_MM = 30
RAY_START_MM, RAY_END_MM = 2, 5  # a ray's margins beyond the opposite endplate's chord, and beyond its own
MAX_MISSED_RAY_FRACTION = 0.4  # of an endplate's rays
MAX_ENDPLATE_SLOPE = 1.5  # a steeper drop toward the rim means that the ray has left the endplate
MAX_RIM_DROP_MM = 1.5  # of a rounded corner below its endplate
MIN_HEIGHT_MM = 1.0
OUTWARD_SIGNS = np.array([1, -1])[:, None, None]  # along z, for the upper and the lower endplate

_AXIS_MM = np.arange(-MAX_BODY_RADIUS_MM, MAX_BODY_RADIUS_MM + 1.0)
# Left-right rays (9, steps, 3) anterior to the pedicles, with y as a fraction of the depth.
_WALL_RAYS = np.array([[(x, y, z) for x in _AXIS_MM] for y in (0.08, 0.15, 0.22) for z in (-4, -1, 2)], order="F")
_WALL_NARROWING = 0.95  # the relative width of an elliptic body at those rays
_WALL_CURVATURE = 1 - np.sqrt(1 - (2 * SECTION_FRACTIONS[:, None]) ** 2)  # off the midline, the walls curve inwards
_CHORD_FRACTIONS = _WALL_CURVATURE * 0.5 + SITE_FRACTIONS * (1 - _WALL_CURVATURE * 0.7)
_RAY_FRACTIONS = np.linspace(0, 1, 32)
_EXTRAPOLATION_WEIGHTS = np.array([4, 1, -2]) / 3  # linear, one step beyond the three outermost rays


def fit_body(solid: Solid, frame: Frame) -> Body | None:
    """Refine the initial `frame` and measure the body in it. Return None if no body can be traced."""
    frame = align_to_symmetry_plane(solid, frame, TYPICAL_DEPTH_MM)
    cloud_mm = frame.to_local(solid.cloud[0])
    extent_mm = select_rows(cloud_mm, np.abs(cloud_mm[:, 0]) < SECTION_MARGIN_MM)[:, 1:]
    for _ in range(2):
        outline_mm = extract_outline(solid, frame, extent_mm)
        if outline_mm is None:
            return None
        corners_mm = find_corners(outline_mm)
        corners_ras = frame.center_ras + corners_mm @ frame.axes_ras[1:]
        chords_mm, middle_mm = corners_mm[:, 0] - corners_mm[:, 1], corners_mm.sum((0, 1)) / 4
        y, z = normalize_vectors(normalize_vectors(chords_mm).sum(0))  # midway between the endplates' slopes
        rotation, depth_mm = np.array([[1, 0, 0], [0, y, z], [0, -z, y]]), float(compute_lengths(chords_mm).sum() / 2)
        frame = Frame(frame.center_ras + middle_mm @ frame.axes_ras[1:], rotation @ frame.axes_ras)
        frame = align_to_symmetry_plane(solid, _center_between_side_walls(solid, frame, depth_mm)[0], depth_mm)
        extent_mm = (rotation[1:, 1:] @ (outline_mm - middle_mm).T).T
    frame, width_mm = _center_between_side_walls(solid, frame, depth_mm)
    endplates_mm = _trace_endplates(solid, frame, frame.to_local(corners_ras)[..., 1:], width_mm)
    return None if endplates_mm is None else Body(frame, endplates_mm[0], endplates_mm[1], width_mm, depth_mm)


def enforce_min_height(plate_z_mm: np.ndarray) -> np.ndarray:
    """Separate the endplates' z coordinates (2, ACROSS, ALONG) wherever they are closer than MIN_HEIGHT_MM."""
    return plate_z_mm + OUTWARD_SIGNS * np.maximum(MIN_HEIGHT_MM - (plate_z_mm[0] - plate_z_mm[1]), 0) / 2


def _find_ray_exits(occupancy: np.ndarray, steps_mm: np.ndarray) -> np.ndarray:
    """Return where each ray (..., steps) last leaves the solid, so that holes are ignored. NaN for a miss."""
    rays = occupancy.reshape(-1, len(steps_mm))
    ray_indices, last_indices = np.arange(len(rays)), len(steps_mm) - 2 - (rays[:, -2::-1] > 0.5).argmax(1)
    before, after = rays[ray_indices, last_indices], rays[ray_indices, last_indices + 1]
    step_fractions = np.minimum((before - 0.5) / np.maximum(before - after, 1e-6), 1)
    exits_mm = steps_mm[last_indices] + step_fractions * (steps_mm[1] - steps_mm[0])
    return np.where(before > 0.5, exits_mm, np.nan).reshape(occupancy.shape[:-1])


def _center_between_side_walls(solid: Solid, frame: Frame, depth_mm: float) -> tuple[Frame, float]:
    """Return `frame` centered between the side walls anterior to the pedicles, and the body's width in mm."""
    occupancy = solid.sample_occupancy(frame, _WALL_RAYS * [1, depth_mm, 1])
    right_mm, left_mm = _find_ray_exits(np.array([occupancy, occupancy[:, ::-1]]), _AXIS_MM)
    hit = np.isfinite(right_mm + left_mm)
    if not hit.any():
        return frame, 0.0
    shift_mm = median((right_mm - left_mm)[hit].tolist()) / 2
    width_mm = median((right_mm + left_mm)[hit].tolist()) / _WALL_NARROWING
    return Frame(frame.center_ras + shift_mm * frame.axes_ras[0], frame.axes_ras), width_mm


def _trace_endplates(solid: Solid, frame: Frame, corners_mm: np.ndarray, width_mm: float) -> np.ndarray | None:
    """Return the upper and lower endplate grids (2, ACROSS, ALONG, 3), or None if too many rays miss."""
    anterior_mm, posterior_mm = corners_mm[:, None, None, 0], corners_mm[:, None, None, 1]
    endplates_mm = np.empty((2, len(SECTION_FRACTIONS), len(SITE_FRACTIONS), 3))
    endplates_mm[..., 0] = SECTION_FRACTIONS[:, None] * width_mm
    endplates_mm[..., 1:] = anterior_mm + _CHORD_FRACTIONS[..., None] * (posterior_mm - anterior_mm)

    start_mm = endplates_mm[::-1, :, 1:-1, 2] - RAY_START_MM * OUTWARD_SIGNS
    span_mm = endplates_mm[:, :, 1:-1, 2] + RAY_END_MM * OUTWARD_SIGNS - start_mm
    rays_mm = np.repeat(endplates_mm[:, :, 1:-1, None], len(_RAY_FRACTIONS), axis=3)
    rays_mm[..., 2] = start_mm[..., None] + span_mm[..., None] * _RAY_FRACTIONS
    z_mm = start_mm + span_mm * _find_ray_exits(solid.sample_occupancy(frame, rays_mm), _RAY_FRACTIONS)
    missed = np.isnan(z_mm) | _is_beyond_rim(OUTWARD_SIGNS * z_mm, np.ptp(corners_mm[..., 0]) * SITE_FRACTIONS[1])
    if missed.mean((1, 2)).max() > MAX_MISSED_RAY_FRACTION or width_mm <= 0:
        return None
    for plate_mm, holes in zip(z_mm, missed, strict=True):
        if holes.any():
            nearest = ndimage.distance_transform_edt(holes, return_distances=False, return_indices=True)
            plate_mm[:] = plate_mm[tuple(nearest)]

    plate_z_mm = endplates_mm[..., 2]
    plate_z_mm[..., 0] = z_mm[..., :3] @ _EXTRAPOLATION_WEIGHTS
    plate_z_mm[..., -1] = z_mm[..., :-4:-1] @ _EXTRAPOLATION_WEIGHTS
    plate_z_mm[..., 1:-1] = z_mm
    walls_mm = plate_z_mm[..., :: len(SITE_FRACTIONS) - 1]
    overshoot_mm = OUTWARD_SIGNS * (walls_mm[:, MIDLINE, None] - corners_mm[:, None, :, 1])
    walls_mm -= OUTWARD_SIGNS * np.maximum(overshoot_mm - MAX_RIM_DROP_MM, 0)
    plate_z_mm[:] = enforce_min_height(plate_z_mm)
    return endplates_mm


def _is_beyond_rim(plate_z_mm: np.ndarray, step_mm: float) -> np.ndarray:
    """Flag the rays (2, ACROSS, rays) that passed their endplate's rim and hit the opposite endplate."""
    is_beyond = np.zeros(plate_z_mm.shape, bool)
    for end in (slice(3, None, -1), slice(-3, None)):  # from the center outward, anteriorly and then posteriorly
        is_steep = plate_z_mm[..., end][..., :-1] - plate_z_mm[..., end][..., 1:] > 1 + MAX_ENDPLATE_SLOPE * step_mm
        is_beyond[..., end][..., 1:] = np.logical_or.accumulate(is_steep, axis=-1)
    return is_beyond
