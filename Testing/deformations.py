"""Deformations of known size, for validating the canal and alignment measurements."""

import numpy as np
from scipy.spatial.transform import Rotation

from mask_edits import build_mask, get_voxels_ras, measure_by_level, transform_masks
from vertebra_fracture.core.body import MIDLINE
from vertebra_fracture.morphometry.measuring import build_findings
from vertebra_fracture.quality import measure_spine


def measure_findings(masks):
    """Return the ungraded findings of `masks`, by level."""
    return {finding.level: finding for finding in build_findings(measure_spine(masks).vertebrae)}


def _replace_points(masks, level, points_ras):
    return [build_mask(level, points_ras, mask.volume) if mask.level == level else mask for mask in masks]


def simulate_retropulsion(masks, level, distance_mm):
    """Displace the center of the posterior wall of `level` by `distance_mm` into the canal."""
    vertebra = measure_by_level(masks)[level]
    body, points_ras = vertebra.sample.body, get_voxels_ras(vertebra.mask)
    right_mm, front_mm, _ = body.frame.to_local(points_ras).T
    wall_mm = min(body.upper_mm[MIDLINE, -1, 1], body.lower_mm[MIDLINE, -1, 1])
    wall_ras = points_ras[(np.abs(right_mm) < 5) & (front_mm < 0) & (front_mm > wall_mm - 4)]
    swept_ras = [
        wall_ras - step_mm * body.frame.axes_ras[1] for step_mm in np.linspace(0, distance_mm, 3 * distance_mm)
    ]
    return _replace_points(masks, level, np.concatenate([points_ras, *swept_ras]))


def simulate_wedge(masks, level, degrees):
    """Compress `level` anteriorly by about `degrees`. Return the masks and the exact change of the wedge angle."""
    vertebra = measure_by_level(masks)[level]
    body, points_ras = vertebra.sample.body, get_voxels_ras(vertebra.mask)
    points_mm = body.frame.to_local(points_ras)

    def compress_points(points_mm):
        scale = (
            1 - np.tan(np.radians(degrees)) * (points_mm[..., 1] + body.depth_mm / 2).clip(0) / body.heights_mm.mean()
        )
        return points_mm * np.stack([np.ones_like(scale)] * 2 + [scale.clip(0.1)], axis=-1)

    def compute_angle(plates_mm):
        _, front_mm, up_mm = (plates_mm[:, MIDLINE, 0] - plates_mm[:, MIDLINE, -1]).T
        return float(np.diff(np.degrees(np.arctan2(up_mm, front_mm)))[0])

    plates_mm = np.stack([body.upper_mm, body.lower_mm])
    return _replace_points(masks, level, body.frame.to_ras(compress_points(points_mm))), compute_angle(
        compress_points(plates_mm)
    ) - compute_angle(plates_mm)


def bend_spine(masks, level, axis_ras, degrees):
    """Rotate `level` and all levels above it by `degrees` about `axis_ras` through the disc below it."""
    body = measure_by_level(masks)[level].sample.body
    pivot_ras, matrix = body.frame.to_ras(body.lower_mm[MIDLINE, 5] - (0, 0, 3)), np.eye(4)
    matrix[:3, :3] = Rotation.from_rotvec(np.multiply(axis_ras, degrees), degrees=True).as_matrix()
    matrix[:3, 3] = pivot_ras - matrix[:3, :3] @ pivot_ras
    count = [mask.level for mask in masks].index(level) + 1
    return [*transform_masks(masks[:count], matrix), *masks[count:]]
