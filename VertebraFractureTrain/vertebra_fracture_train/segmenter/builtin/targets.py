"""Derive a training case from vertebra masks and, if there is one, their CT."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from scipy import ndimage

from vertebra_fracture.core import CERVICAL, LEVELS, SACRAL, THORACIC, InputError, VertebraMask, Volume
from vertebra_fracture.ct.builtin import AIR_HU, FINE_SPACING_MM

from .cases import Layer, Region, TrainingCase, encode_hu

MINIMUM_SPACING_MM = 1.0
MASK_ONLY_MARGIN_MM = 36.0
CORE_DEPTH_FRACTION = 0.5
CONTACT_DISTANCE_MM = 3.1
MINIMUM_BODY_DEPTH_MM = 2.5
MINIMUM_BODY_DENSITY = 0.33  # of the mask blurred by 6 mm; an arch at the border of a scan has less
Box = tuple[slice, ...]


@dataclass(frozen=True, eq=False)
class _Vertebra:
    level: str
    box: Box
    mask: np.ndarray  # bool, of the shape of `box`
    center_mm: np.ndarray
    has_body: bool


def create_case(masks: Sequence[VertebraMask], ct: Volume | None) -> TrainingCase:
    """Resample a scan to an isotropic RAS grid, and compute its training targets.

    C1, which has no body, and the sacrum are background.

    Raises:
        InputError: No mask has a vertebral body.
    """
    masks = sorted(
        (mask for mask in masks if mask.level not in ("C1", *SACRAL)), key=lambda mask: LEVELS.index(mask.level)
    )
    if not masks:
        raise InputError("it has no vertebra from C2 to L6")
    grid = _create_grid(masks, ct)
    spacing_mm, shape = float(grid.spacing_mm[0]), grid.voxels.shape
    vertebrae = [vertebra for mask in masks if (vertebra := _resample_vertebra(mask, grid))]
    layers, regions = np.zeros((len(Layer), *shape), bool), np.zeros(shape, np.uint8)
    _mark_vertebrae(layers, vertebrae, spacing_mm)

    vertebrae = [vertebra for vertebra in vertebrae if vertebra.has_body]
    if not vertebrae:
        raise InputError("no vertebral body of its mask lies inside the scan")
    centers_mm = np.array([vertebra.center_mm for vertebra in vertebrae])
    axes = np.array([_estimate_axes(vertebra, centers_mm, spacing_mm) for vertebra in vertebrae])
    half_sizes_mm = np.zeros_like(centers_mm)
    for index, vertebra in enumerate(vertebrae):
        body, half_sizes_mm[index] = _extract_body(vertebra, axes[index], spacing_mm)
        layers[Layer.BODY][vertebra.box] |= body
        layers[Layer.CORE][vertebra.box] |= _extract_core(body, spacing_mm)
        regions[vertebra.box][body] = _get_region(vertebra.level, is_last=vertebra is vertebrae[-1])
    _mark_soft_tissue(layers, centers_mm, axes, half_sizes_mm, spacing_mm)

    if ct is None:
        ct_codes = np.zeros(0, np.uint8)
        for index in (index for index, vertebra in enumerate(vertebrae) if vertebra.level in THORACIC):
            _mark_ribs(layers, centers_mm[index], axes[index], half_sizes_mm[index], spacing_mm)
    else:
        ct_codes = encode_hu(_resample(ct, grid, AIR_HU))
        if vertebrae[0].level != "C2":
            _mark_unlabelled_end(layers, vertebrae[0], axes[0], 1, spacing_mm)
        if vertebrae[-1].level not in ("L5", "L6"):
            _mark_unlabelled_end(layers, vertebrae[-1], axes[-1], -1, spacing_mm)
    packed_layers = np.zeros(shape, np.uint8)
    for layer in Layer:
        packed_layers |= layers[layer].view(np.uint8) << np.uint8(layer)
    return TrainingCase(spacing_mm, ct_codes, packed_layers, regions, centers_mm, axes, half_sizes_mm)


def _create_grid(masks: Sequence[VertebraMask], ct: Volume | None) -> Volume:
    if ct is None:
        corners_ras = np.concatenate([mask.volume.bounds_ras for mask in masks])
        bounds_ras = np.array([corners_ras.min(0) - MASK_ONLY_MARGIN_MM, corners_ras.max(0) + MASK_ONLY_MARGIN_MM])
    else:
        bounds_ras = ct.bounds_ras
    spacing_mm = np.clip((ct or masks[0].volume).spacing_mm.min(), MINIMUM_SPACING_MM, FINE_SPACING_MM)
    ijk_to_ras = np.diag([spacing_mm, spacing_mm, spacing_mm, 1])
    ijk_to_ras[:3, 3] = bounds_ras[0]
    shape = np.rint((bounds_ras[1] - bounds_ras[0]) / spacing_mm).astype(int) + 1
    return Volume(np.broadcast_to(False, shape), ijk_to_ras)


def _resample(volume: Volume, grid: Volume, fill_value: float) -> np.ndarray:
    matrix = volume.ras_to_ijk @ grid.ijk_to_ras
    voxels = volume.voxels.astype(np.float32)
    return ndimage.affine_transform(voxels, matrix, 0, grid.voxels.shape, None, 1, "grid-constant", fill_value)


def _get_box(points_mm: np.ndarray, margin_mm: float, spacing_mm: float, shape: Sequence[int]) -> Box:
    start = np.floor((points_mm.min(0) - margin_mm) / spacing_mm).astype(int).clip(0, shape)
    stop = (np.ceil((points_mm.max(0) + margin_mm) / spacing_mm).astype(int) + 1).clip(0, shape)
    return tuple(map(slice, start, stop))


def _get_positions_mm(box: Box, spacing_mm: float) -> np.ndarray:
    """Return the positions (X, Y, Z, 3) of the voxels in `box`."""
    return np.moveaxis(np.mgrid[box].astype(np.float32), 0, -1) * np.float32(spacing_mm)


def _resample_vertebra(mask: VertebraMask, grid: Volume) -> _Vertebra | None:
    spacing_mm = float(grid.spacing_mm[0])
    box = _get_box(mask.volume.bounds_ras - grid.ijk_to_ras[:3, 3], 6, spacing_mm, grid.voxels.shape)
    if not grid.voxels[box].size or not (voxels := _resample(mask.volume, grid.crop(box), 0) >= 0.5).any():
        return None
    density = ndimage.gaussian_filter(voxels.astype(np.float32), 6 / spacing_mm, mode="constant", truncate=2.5)
    components, _ = ndimage.label(density > 0.85 * density.max())
    center_index = np.argwhere(components == components.flat[density.argmax()]).mean(0)
    center_mm = (center_index + [side.start for side in box]) * spacing_mm
    return _Vertebra(mask.level, box, voxels, center_mm, density.max() > MINIMUM_BODY_DENSITY)


def _mark_vertebrae(layers: np.ndarray, vertebrae: Sequence[_Vertebra], spacing_mm: float) -> None:
    nearby_counts = np.zeros(layers.shape[1:], np.uint8)
    for vertebra in vertebrae:
        layers[Layer.VERTEBRA][vertebra.box] |= vertebra.mask
        nearby_counts[vertebra.box] += ndimage.distance_transform_edt(~vertebra.mask, spacing_mm) < CONTACT_DISTANCE_MM
    layers[Layer.CONTACT] = nearby_counts > 1


def _estimate_axes(vertebra: _Vertebra, centers_mm: np.ndarray, spacing_mm: float) -> np.ndarray:
    offsets_mm = centers_mm - vertebra.center_mm
    offsets_mm = offsets_mm[np.linalg.norm(offsets_mm, axis=1) < 48]
    superior = (offsets_mm * np.sign(offsets_mm[:, 2:])).sum(0) + np.array([0, 0, 8])
    superior /= np.linalg.norm(superior)
    centroid_mm = _get_positions_mm(vertebra.box, spacing_mm)[vertebra.mask].mean(0)
    anterior = vertebra.center_mm - centroid_mm + np.array([0, 4, 0])
    anterior -= superior * (anterior @ superior)
    anterior /= np.linalg.norm(anterior)
    return np.array([np.cross(anterior, superior), anterior, superior])


def _extract_body(vertebra: _Vertebra, axes: np.ndarray, spacing_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the part of the mask in front of the canal, and its half sizes (3,) along `axes`."""
    local_mm = (_get_positions_mm(vertebra.box, spacing_mm) - vertebra.center_mm) @ axes.T
    is_midline = vertebra.mask & (np.abs(local_mm[..., 0]) < 2.5) & (np.abs(local_mm[..., 2]) < 6)
    depths_mm = np.sort(np.append(-local_mm[..., 1][is_midline], [0, np.inf]))
    wall_mm = depths_mm[np.argmax((np.diff(depths_mm) > 3) & (depths_mm[:-1] >= 0))]
    is_anterior = local_mm[..., 1] > -wall_mm - 2
    body = vertebra.mask & is_anterior & (np.abs(local_mm[..., 0]) < 1.6 * wall_mm + 6)
    if not body.any():
        return body, np.full(3, 5.0)
    is_central = body & (np.hypot(local_mm[..., 0], local_mm[..., 1]) < max(0.8 * wall_mm, 4))
    half_height_mm = np.percentile(np.abs(local_mm[..., 2][is_central if is_central.any() else body]), 95)
    half_width_mm = np.percentile(np.abs(local_mm[..., 0][body]), 96)
    return body, np.maximum([half_width_mm, wall_mm, half_height_mm], 3)


def _extract_core(body: np.ndarray, spacing_mm: float) -> np.ndarray:
    depth_mm = ndimage.distance_transform_edt(body, spacing_mm)
    if depth_mm.max() < MINIMUM_BODY_DEPTH_MM:
        return np.zeros_like(body)
    components, _ = ndimage.label(depth_mm > CORE_DEPTH_FRACTION * depth_mm.max())
    return np.asarray(components == np.bincount(components[components > 0]).argmax())


def _get_region(level: str, is_last: bool) -> Region:
    if level in CERVICAL:
        return Region.CERVICAL
    if level in THORACIC:
        return Region.THORACIC
    return Region.ABOVE_SACRUM if is_last and level in ("L5", "L6") else Region.LUMBAR


def _draw_cylinder(layer: np.ndarray, ends_mm: np.ndarray, radius_mm: float, spacing_mm: float, capped: bool) -> None:
    """Set the voxels within `radius_mm` of the segment `ends_mm` (2, 3). `capped` adds hemispheres at its ends."""
    box = _get_box(ends_mm, radius_mm, spacing_mm, layer.shape)
    offsets_mm, direction_mm = _get_positions_mm(box, spacing_mm) - ends_mm[0], ends_mm[1] - ends_mm[0]
    fraction = offsets_mm @ direction_mm / max(direction_mm @ direction_mm, 1e-6)
    is_inside = np.linalg.norm(offsets_mm - fraction.clip(0, 1)[..., None] * direction_mm, axis=-1) < radius_mm
    layer[box] |= is_inside & (capped | ((fraction >= 0) & (fraction <= 1)))


def _mark_soft_tissue(
    layers: np.ndarray, centers_mm: np.ndarray, axes: np.ndarray, half_sizes_mm: np.ndarray, spacing_mm: float
) -> None:
    """Mark the approximate discs and spinal canal, into which augmentation draws gas and contrast."""
    canal_mm = centers_mm - axes[:, 1] * (half_sizes_mm[:, 1:2] + 7.5)
    for ends_mm in pairwise([canal_mm[0] + 15 * axes[0, 2], *canal_mm, canal_mm[-1] - 25 * axes[-1, 2]]):
        _draw_cylinder(layers[Layer.CANAL], np.array(ends_mm), 8.5, spacing_mm, capped=True)
    for index in range(len(centers_mm) - 1):
        radius_mm = half_sizes_mm[index : index + 2, :2].mean()
        _draw_cylinder(layers[Layer.DISC], centers_mm[index : index + 2], radius_mm, spacing_mm, capped=False)
    layers[Layer.DISC] &= ~(layers[Layer.VERTEBRA] | layers[Layer.CANAL])
    layers[Layer.CANAL] &= ~layers[Layer.VERTEBRA]


def _mark_ribs(
    layers: np.ndarray, center_mm: np.ndarray, axes: np.ndarray, half_size_mm: np.ndarray, spacing_mm: float
) -> None:
    """Draw a pair of ribs from the body's upper posterior corners, past the transverse processes."""
    head_mm = half_size_mm * [1, -0.6, 0.6] + [4, 0, 0]
    path_mm = head_mm + np.array([[0, 0, 0], [10, -10, -1], [22, -17, -3], [38, -21, -8], [62, -16, -16]])
    for side, ends_mm in product((-1, 1), pairwise(path_mm)):
        _draw_cylinder(layers[Layer.RIB], center_mm + (np.array(ends_mm) * [side, 1, 1]) @ axes, 5, spacing_mm, True)
    box = _get_box(center_mm[None], 70, spacing_mm, layers.shape[1:])
    layers[Layer.RIB][box] &= ~ndimage.binary_dilation(layers[Layer.VERTEBRA][box])


def _mark_unlabelled_end(
    layers: np.ndarray, vertebra: _Vertebra, axes: np.ndarray, direction: int, spacing_mm: float
) -> None:
    """Ignore the column beyond `vertebra`, since data sets leave partly visible vertebrae unlabelled."""
    box = _get_box(vertebra.center_mm[None], 130, spacing_mm, layers.shape[1:])
    right_mm, anterior_mm, superior_mm = np.moveaxis(
        (_get_positions_mm(box, spacing_mm) - vertebra.center_mm.astype(np.float32)) @ axes.T.astype(np.float32), -1, 0
    )
    start_mm = np.where(anterior_mm < -20, -18 if direction > 0 else -5, 0)  # adjacent arches overlap
    is_beyond = (direction * superior_mm > start_mm) & (np.abs(right_mm) < 50) & (anterior_mm < 45)
    is_labelled = ndimage.binary_dilation(layers[Layer.VERTEBRA][box], iterations=round(2 / spacing_mm))
    layers[Layer.IGNORED][box] |= is_beyond & ~is_labelled
