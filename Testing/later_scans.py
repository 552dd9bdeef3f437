"""Simulate a follow-up scan: another pose, shifted level names, and a collapse of known depth."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from mask_edits import build_mask, get_voxels_ras, measure_by_level, transform_masks
from vertebra_fracture.core.body import MIDLINE
from vertebra_fracture.core.levels import THORACOLUMBAR, TRANSITIONAL_LEVELS
from vertebra_fracture.core.volume import VertebraMask
from vertebra_fracture.outputs.results import study_from_json, study_to_json

LEVEL_SEQUENCE = [level for level in THORACOLUMBAR if level not in TRANSITIONAL_LEVELS] + ["L6"]
# The fraction of the maximum height loss, by distance from the anterior wall (in depths) and the midline (in widths).
COLLAPSE_PROFILES = {
    "wedge": lambda along, across: (1 - along).clip(0, 1),
    "biconcave": lambda along, across: (1 - ((along - 0.5) / 0.55) ** 2 - (across / 0.6) ** 2).clip(0),
    "crush": lambda along, across: np.ones_like(along),
}


def make_rigid_transform(point_ras, rotation_vector, shift_mm=0):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_rotvec(rotation_vector).as_matrix()
    matrix[:3, 3] = point_ras - matrix[:3, :3] @ point_ras + shift_mm
    return matrix


def bend_spine(masks, degrees):
    """Tilt each vertebra anteriorly by `degrees` relative to the one below."""
    transform, bent_masks = np.eye(4), []
    for mask in masks[::-1]:
        bent_masks += transform_masks([mask], transform)
        transform = transform @ make_rigid_transform(get_voxels_ras(mask).mean(0), np.radians([-degrees, 0, 0]))
    return bent_masks[::-1]


def shift_levels(masks, shift):
    """Renumber the thoracolumbar masks consecutively from the first level plus `shift`, dropping any out of range."""
    masks = [mask for mask in masks if mask.level in THORACOLUMBAR]
    numbered = enumerate(masks, LEVEL_SEQUENCE.index(masks[0].level) + shift)
    return [
        VertebraMask(LEVEL_SEQUENCE[index], mask.volume) for index, mask in numbered if 0 <= index < len(LEVEL_SEQUENCE)
    ]


def collapse_vertebra(masks, level, drop_mm, shape="wedge", body=None):
    """Lower the superior endplate of `level` by up to `drop_mm`, and move the vertebrae above with it."""
    body = body or measure_by_level(masks)[level].sample.body
    index = [mask.level for mask in masks].index(level)
    volume, frame = masks[index].volume, body.frame
    (_, anterior_mm, _), (_, posterior_mm, posterior_top_mm) = body.upper_mm[MIDLINE, [0, -1]]

    points_ras = volume.to_ras(np.argwhere(np.ones(volume.voxels.shape, bool)))
    x, y, z = frame.to_local(points_ras).T
    along = (anterior_mm - y) / (anterior_mm - posterior_mm)
    sites = np.linspace(0, 1, body.heights_mm.shape[1])
    bottom_mm, height_mm = (np.interp(along, sites, mm[MIDLINE]) for mm in (body.lower_mm[..., 2], body.heights_mm))
    loss_mm = (
        drop_mm
        * COLLAPSE_PROFILES[shape](along, x / body.width_mm)
        * np.interp(y, [posterior_mm - 7, posterior_mm - 2], [0, 1])
    )
    source_z = z + (z - bottom_mm).clip(0) * loss_mm / np.maximum(height_mm - loss_mm, 2)
    is_bone = volume.sample(frame.to_ras(np.stack([x, y, source_z], 1))) > 0.5

    hinge_ras, (right, _, superior) = frame.to_ras(np.array([0, posterior_mm, posterior_top_mm])), frame.axes_ras
    tilt = -drop_mm / body.depth_mm * (shape == "wedge")
    upper_transform = make_rigid_transform(hinge_ras, tilt * right, -drop_mm * superior * (shape == "crush"))
    return [
        *transform_masks(masks[:index], upper_transform),
        build_mask(level, points_ras[is_bone], volume),
        *masks[index + 1 :],
    ]


def round_trip_study(study):
    """Serialize a study to JSON and parse it again."""
    return study_from_json(study_to_json(study))


def remove_arches(study):
    """Remove the arches and slice thicknesses, which release 0.1.0's results.json lacks."""
    return replace(study, vertebrae=tuple(finding.with_values(arch=None, slice_mm=None) for finding in study.vertebrae))
