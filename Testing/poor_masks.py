"""Simulations of common mask defects."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull, KDTree

from mask_edits import (
    build_mask,
    get_body_voxels_ras,
    get_voxels_ras,
    measure_by_level,
    remove_arches,
    resample_masks,
    transform_masks,
)
from vertebra_fracture.core.levels import THORACOLUMBAR, TRANSITIONAL_LEVELS
from vertebra_fracture.core.volume import VertebraMask

STANDARD_LEVELS = [level for level in THORACOLUMBAR if level not in TRANSITIONAL_LEVELS]


def scale_masks(masks, factor):
    return transform_masks(masks, np.diag([factor, factor, factor, 1]))


def shift_level_names(levels, step):
    """Map each level to the name `step` levels caudal to it. Levels that would leave T1 to L6 are omitted."""
    names = [*STANDARD_LEVELS, "L6"]
    first = names.index(levels[0]) if levels[0] in names else names.index("L1")
    return {level: names[index] for index, level in enumerate(levels, first + step) if 0 <= index < len(names)}


def rename_levels(masks, names):
    return [replace(mask, level=names[mask.level]) for mask in masks if mask.level in names]


def compress_heights(masks, levels, fraction):
    """Scale the vertebrae in `levels` along their own axis so that every height loses `fraction`."""
    vertebrae, result = measure_by_level(masks), []
    for mask in masks:
        matrix = np.eye(4)
        if mask.level in levels and (sample := vertebrae[mask.level].sample):
            to_ras = sample.body.frame.local_to_ras
            matrix = to_ras @ np.diag([1, 1, 1 - fraction, 1]) @ np.linalg.inv(to_ras)
        result += transform_masks([mask], matrix)
    return result


def roughen_surfaces(masks, amplitude_mm=1.0, seed=0):
    """Displace each surface by smooth noise with a standard deviation of about `amplitude_mm`."""
    rng, result = np.random.default_rng(seed), []
    for mask in masks:
        volume = mask.volume.with_voxels_at(np.pad(mask.volume.voxels, 2), np.full(3, -2))
        sigmas = 2.0 / volume.spacing_mm
        occupancy = ndimage.gaussian_filter(volume.voxels.astype(np.float32), sigmas, truncate=2.5)
        noise = ndimage.gaussian_filter(rng.standard_normal(occupancy.shape, np.float32), sigmas, truncate=2.5)
        slope = 1 / (2.0 * np.sqrt(2 * np.pi))  # of the fill across the surface, per millimetre
        noisy = occupancy + (slope * amplitude_mm * noise / noise.std()).clip(-0.45, 0.45) > 0.5
        boxes = ndimage.find_objects(noisy.view(np.uint8))
        result += [VertebraMask(mask.level, replace(volume, voxels=noisy).crop(box)) for box in boxes]
    return result


def add_holes(masks, radius_mm=4.0, seed=0):
    """Remove a ball from each assessed body, at a random position between its center and an endplate."""
    rng, vertebrae, result = np.random.default_rng(seed), measure_by_level(masks), []
    for mask in masks:
        voxels = mask.volume.voxels.copy()
        if sample := vertebrae[mask.level].sample:
            body = sample.body
            half_mm = np.array([body.width_mm / 2, body.depth_mm / 2, body.heights_mm.mean()]) / 2
            center_ras = body.frame.to_ras(rng.uniform(-1, 1, 3) * half_mm)
            voxels[mask.volume.voxels] = (
                np.linalg.norm(mask.volume.get_foreground_points_ras() - center_ras, axis=1) > radius_mm
            )
        result.append(replace(mask, volume=replace(mask.volume, voxels=voxels)))
    return result


def fuse_discs(masks, shell_mm=np.inf):
    """Simulate ankylosis: fill each disc, or its outer `shell_mm`, with the label of the nearer endplate."""
    vertebrae = list(measure_by_level(masks).values())
    points_ras = {mask.level: [get_voxels_ras(mask)] for mask in masks}
    for above, below in pairwise(vertebrae):
        if not (above.sample and below.sample):
            continue
        pair = above, below
        bodies_ras = [get_body_voxels_ras(vertebra) for vertebra in pair]
        hull, grid = ConvexHull(np.concatenate(bodies_ras)), above.mask.volume
        corners_ijk = grid.to_ijk(hull.points[hull.vertices]).round().astype(int)
        box_ras = grid.to_ras(np.mgrid[tuple(map(slice, corners_ijk.min(0), corners_ijk.max(0)))].reshape(3, -1).T)
        box_ras = box_ras[~np.any([vertebra.mask.volume.contains(box_ras) for vertebra in pair], axis=0)]
        up = above.sample.body.frame.axes_ras[2]
        heights_mm, (top_mm, bottom_mm) = box_ras @ up, np.array([above.center_ras, below.center_ras]) @ up
        box_ras = box_ras[(bottom_mm + 4 < heights_mm) & (heights_mm < top_mm - 4)]
        depths_mm = -(box_ras @ hull.equations[:, :3].T + hull.equations[:, 3]).max(1)
        disc_ras = box_ras[(depths_mm > 1) & (depths_mm < 1 + shell_mm)]
        nearer = np.argmin([KDTree(body_ras).query(disc_ras)[0] for body_ras in bodies_ras], axis=0)
        for index, vertebra in enumerate(pair):
            points_ras[vertebra.mask.level].append(disc_ras[nearer == index])
    return [build_mask(mask.level, np.concatenate(points_ras[mask.level]), mask.volume) for mask in masks]


def _make_edit_variant(edit):
    def generate_variant(masks):
        yield edit(masks), {mask.level: mask.level for mask in masks}

    return generate_variant


def _make_shift_variant(step):
    def generate_variant(masks):
        names = shift_level_names([mask.level for mask in masks], step)
        yield rename_levels(masks, names), names

    return generate_variant


def _isolate_vertebrae(masks):
    for mask in masks:
        yield [mask], {mask.level: mask.level}


def _compress_every_third(masks):
    for first in range(min(3, len(masks))):
        levels = [mask.level for mask in masks[first::3]]
        yield compress_heights(masks, levels, 0.15), {level: level for level in levels}


COMPRESSED_VARIANT = "All heights 15% lower"
# Each variant yields pairs of edited masks and a map from the scored levels to their new names.
VARIANTS = {
    "Clean": _make_edit_variant(list),
    "3 mm slices": _make_edit_variant(partial(resample_masks, spacing_mm=(1, 1, 3))),
    "5 mm slices": _make_edit_variant(partial(resample_masks, spacing_mm=(1, 1, 5))),
    "3 mm voxels": _make_edit_variant(partial(resample_masks, spacing_mm=3)),
    "Rough edges": _make_edit_variant(roughen_surfaces),
    "Holes": _make_edit_variant(add_holes),
    "Bridged discs": _make_edit_variant(partial(fuse_discs, shell_mm=4)),
    "Fused discs": _make_edit_variant(fuse_discs),
    "No arches": _make_edit_variant(remove_arches),
    "Scaled by 0.8": _make_edit_variant(partial(scale_masks, factor=0.8)),
    "Scaled by 1.2": _make_edit_variant(partial(scale_masks, factor=1.2)),
    "Named a level too high": _make_shift_variant(-1),
    "Named a level too low": _make_shift_variant(1),
    "One vertebra alone": _isolate_vertebrae,
    COMPRESSED_VARIANT: _compress_every_third,
}
