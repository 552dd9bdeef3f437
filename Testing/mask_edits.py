"""Sources of vertebra masks, and functions that damage or transform them."""

from functools import cache

import numpy as np
from scipy import ndimage

from shared_data import DATA
from vertebra_fracture.core.body import MIDLINE
from vertebra_fracture.core.volume import VertebraMask, Volume
from vertebra_fracture.inputs import read_vertebrae
from vertebra_fracture.inputs.phantom import make_synthetic_spine
from vertebra_fracture.quality import measure_spine

DEFAULT_LEVELS = ("T12", "L1", "L2", "L3", "L4")
AXES = [*np.eye(3), *-np.eye(3)]
THICK_SPACINGS_MM = [(3, 1, 1), (1, 3, 1), (1, 1, 3), (3, 3, 3), (1, 1, 5)]


@cache
def make_phantom(levels=DEFAULT_LEVELS, spacing_mm=1.0, arches=True, **fractures):
    return read_vertebrae(make_synthetic_spine(levels, fractures, spacing_mm, arches), "verse")


def get_verse_path(number):
    return DATA / f"train/verse/sub-verse{number}_seg-vert_msk.nii.gz"


@cache
def load_verse(number):
    return read_vertebrae(get_verse_path(number))


def measure_by_level(masks):
    return {vertebra.mask.level: vertebra for vertebra in measure_spine(masks).vertebrae}


def get_exclusion_reasons(masks):
    return {level: vertebra.reason for level, vertebra in measure_by_level(masks).items() if vertebra.reason}


def get_voxels_ras(*masks):
    return np.concatenate([mask.volume.get_foreground_points_ras() for mask in masks])


def build_mask(level, points_ras, grid):
    """Return a tightly cropped mask of `points_ras` on the grid of the Volume `grid`."""
    ijk = grid.to_ijk(points_ras).round().astype(int)
    voxels = np.zeros(np.ptp(ijk, axis=0) + 1, bool)
    voxels[tuple((ijk - ijk.min(0)).T)] = True
    return VertebraMask(level, grid.with_voxels_at(voxels, ijk.min(0)))


def filter_voxels(masks, predicate):
    """Keep the voxels for which `predicate(points_ras)` is true, and drop masks that become empty."""
    selections = [(mask, points_ras[predicate(points_ras)]) for mask in masks for points_ras in [get_voxels_ras(mask)]]
    return [build_mask(mask.level, points_ras, mask.volume) for mask, points_ras in selections if len(points_ras)]


def get_body_voxels_ras(vertebra):
    """Return the largest component anterior to a plane 3 mm behind the posterior height line."""
    body, volume = vertebra.sample.body, vertebra.mask.volume
    wall_mm = min(body.upper_mm[MIDLINE, -1, 1], body.lower_mm[MIDLINE, -1, 1]) - 3
    in_front = volume.voxels.copy()
    in_front[volume.voxels] = body.frame.to_local(volume.get_foreground_points_ras())[:, 1] > wall_mm
    labels = ndimage.label(in_front)[0]
    return volume.to_ras(np.argwhere(labels == np.bincount(labels[in_front]).argmax()))


def remove_arches(masks):
    """Return only the bodies of the assessed vertebrae."""
    assessed = (vertebra for vertebra in measure_by_level(masks).values() if vertebra.sample)
    return [
        build_mask(vertebra.mask.level, get_body_voxels_ras(vertebra), vertebra.mask.volume) for vertebra in assessed
    ]


def draw_cuts(seed, count, max_fraction):
    """Return random `direction` and `fraction` arguments for `truncate_masks`.

    Hypothesis is unsuitable: even when derandomized, its examples change with the constants of the imported modules.
    """
    rng = np.random.default_rng(seed)
    return [(rng.normal(size=3), rng.uniform(0.2, max_fraction)) for _ in range(count)]


def truncate_masks(masks, level, direction, fraction):
    """Cut all masks with the plane normal to `direction` that removes `fraction` of the body of `level`."""
    vertebra = measure_by_level(masks)[level]
    points_ras = get_voxels_ras(vertebra.mask)
    edge_mm = np.quantile(points_ras[vertebra.sample.body.contains_points(points_ras)] @ direction, 1 - fraction)
    return filter_voxels(masks, lambda points_ras: points_ras @ direction < edge_mm - 1e-3)


def relabel_region(masks, level, target_level, predicate):
    """Give `target_level` the voxels of the body of `level` where `predicate(x, y, z)` is true in the body's frame."""
    vertebra, masks_by_level = measure_by_level(masks)[level], {mask.level: mask for mask in masks}
    body, grid, points_ras = vertebra.sample.body, vertebra.mask.volume, get_voxels_ras(vertebra.mask)
    is_relabeled = body.contains_points(points_ras) & predicate(*body.frame.to_local(points_ras).T)
    masks_by_level[level] = build_mask(level, points_ras[~is_relabeled], grid)
    masks_by_level[target_level] = build_mask(
        target_level, np.concatenate([get_voxels_ras(masks_by_level[target_level]), points_ras[is_relabeled]]), grid
    )
    return list(masks_by_level.values())


def transform_masks(masks, matrix):
    return [VertebraMask(mask.level, Volume(mask.volume.voxels, matrix @ mask.volume.ijk_to_ras)) for mask in masks]


def resample_masks(masks, spacing_mm, rotation=None):
    """Resample the masks onto vertebra new grid by nearest-neighbor interpolation."""
    ijk_to_ras = np.eye(4)
    ijk_to_ras[:3, :3] = (np.eye(3) if rotation is None else rotation) * spacing_mm
    grid, copies = Volume(np.zeros((1, 1, 1)), ijk_to_ras), []
    for mask in masks:
        ijk = grid.to_ijk(get_voxels_ras(mask))
        first, last = ijk.min(0).astype(int) - 3, ijk.max(0).astype(int) + 4
        points_ras = grid.to_ras(np.moveaxis(np.mgrid[tuple(map(slice, first, last))], 0, -1))
        volume = grid.with_voxels_at(mask.volume.sample(points_ras, order=0) > 0, first)
        copies += [VertebraMask(mask.level, volume.crop(box)) for box in ndimage.find_objects(volume.voxels * 1)]
    return copies
