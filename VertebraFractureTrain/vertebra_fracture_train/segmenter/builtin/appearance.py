"""Simulated image content: CTs synthesized from masks, bone disease, implants, contrast and acquisition."""

from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vertebra_fracture.ct.builtin import AIR_HU, MAXIMUM_HU

from .cases import Layer
from .patch import Patch, RandomSource, blend_image, blur_volume, threshold_softly

MAXIMUM_SLICE_MM = 5.5


def synthesize_image(patch: Patch, random: RandomSource, is_thoracic: bool) -> None:
    """Draw a CT for a patch that has only a mask: random soft tissue, lungs, discs, ribs, cortex and marrow."""
    shape, layers = patch.image_hu.shape, patch.layers
    uniform = random.draw_uniform
    bone = (layers[Layer.VERTEBRA] + layers[Layer.RIB]).clamp(max=1)
    column = bone + layers[Layer.DISC] + layers[Layer.CANAL]
    proximity = functional.max_pool3d(blur_volume(column)[None], 3, 1, 1)[0]
    is_remote = (1 - 4 * proximity).clamp(0, 1)

    patch.image_hu = uniform(20, 70) + 10 * random.draw_field(shape, 6)
    fat_field = random.draw_field(shape, uniform(5, 14)) + 0.4 * random.draw_field(shape, 3) + uniform(-0.8, 0.6)
    blend_image(patch, uniform(-120, -60), threshold_softly(fat_field, 0.5))
    is_anterior = threshold_softly(patch.local_mm[1] + 10, 10) * is_remote
    for value_hu in (uniform(60, 450), uniform(-1000, 900)):
        organ = threshold_softly(random.draw_field(shape, uniform(6, 16)) - uniform(1, 2), 0.3)
        blend_image(patch, value_hu, organ * is_anterior)
    if is_thoracic and random.draw_bool(0.8):
        lateral_mm = patch.local_mm[0].abs() - float(patch.half_size_mm[0]) + 4 * random.draw_field(shape, 16)
        lung = threshold_softly(torch.minimum(lateral_mm - uniform(0, 6), patch.local_mm[1] + 10 + 0.4 * lateral_mm), 2)
        blend_image(patch, uniform(-900, -650) + 50 * random.draw_field(shape, 2), lung * is_remote)
    blend_image(patch, uniform(0, 45), layers[Layer.CANAL])
    blend_image(patch, uniform(40, 110), layers[Layer.DISC])

    is_arch = (bone - layers[Layer.BODY]).clamp(0, 1)
    shell = ((1 - blur_volume(bone)) * uniform(2, 4)).clamp(0, 1)
    cortex_hu = (uniform(120, 550) + uniform(150, 600) * is_arch) * (1 + 0.3 * random.draw_field(shape, 6)).clamp(0.1)
    marrow_hu = uniform(30, 260) + uniform(20, 150) * is_arch + uniform(8, 35) * random.draw_field(shape, 8)
    blend_image(patch, marrow_hu + shell * cortex_hu + uniform(5, 35) * random.draw_field(shape, 2), bone)


def vary_bone(patch: Patch, random: RandomSource, is_collapsed: bool) -> None:
    """Vary bone density, and add sclerosis, lytic lesions and degenerated discs."""
    shape, layers = patch.image_hu.shape, patch.layers
    uniform = random.draw_uniform
    if random.draw_bool(0.8):
        patch.image_hu = patch.image_hu + (patch.image_hu - 60).clamp(min=0) * uniform(-0.5, 0.5)
    if random.draw_bool(0.5):
        marrow = (2 * blur_volume(layers[Layer.VERTEBRA]) - 1).clamp(0, 1) ** 2
        patch.image_hu = patch.image_hu + marrow * (uniform(-90, 110) + 20 * random.draw_field(shape, 12))
    if random.draw_bool(0.6 if is_collapsed else 0.05):
        sclerosis_hu = uniform(30, 350) * (1 + 0.6 * random.draw_field(shape, uniform(3, 8)))
        patch.image_hu = patch.image_hu + sclerosis_hu * layers[Layer.BODY] * _select_level(patch)
    if random.draw_bool(0.15):
        lesions = threshold_softly(random.draw_field(shape, uniform(4, 10)) - uniform(1, 1.8), 0.6)
        value_hu = uniform(-60, 60) if random.draw_bool(0.4) else uniform(400, 1000)
        blend_image(patch, value_hu, lesions * layers[Layer.VERTEBRA])
    if random.draw_bool(0.3):
        deposits = threshold_softly(random.draw_field(shape, uniform(4, 10)) - uniform(0.3, 1.5))
        value_hu = uniform(-900, -150) if random.draw_bool(0.7) else uniform(200, 700)
        blend_image(patch, value_hu, deposits * (2.5 * blur_volume(layers[Layer.DISC]) - 1.2).clamp(0, 1))


def add_foreign_material(patch: Patch, random: RandomSource, is_collapsed: bool) -> None:
    """Add contrast in the canal or the aorta, cement and pedicle screws, each with its own probability."""
    shape, layers = patch.image_hu.shape, patch.layers
    uniform = random.draw_uniform
    if random.draw_bool(0.12):
        canal = blur_volume(layers[Layer.CANAL]) + 0.08 * random.draw_field(shape, 8)
        contrast = threshold_softly(canal - uniform(0.4, 0.75), 0.35) * (1 - layers[Layer.VERTEBRA])
        value_hu = uniform(250, 1400) * (1 + 0.2 * random.draw_field(shape, uniform(3, 20)))
        blend_image(patch, value_hu, contrast)
    if random.draw_bool(0.2):
        radius_mm, angle = uniform(7, 15), uniform(-1.2, 1.2)
        distance_mm = float(patch.half_size_mm[:2].mean()) + radius_mm + uniform(0, 6)
        axis_mm = np.array([np.sin(angle), np.cos(angle), 0]) * distance_mm
        ends_mm = axis_mm + np.array([[0, 0, -uniform(30, 90)], [0, 0, uniform(30, 90)]])
        depth_mm = radius_mm - _compute_distance_mm(patch, ends_mm, random)
        is_free = (1 - 2 * blur_volume(layers[Layer.VERTEBRA] + layers[Layer.DISC])).clamp(0, 1)
        plaque = threshold_softly(random.draw_field(shape, 4) - uniform(0, 2.5)) * threshold_softly(2 - depth_mm)
        blend_image(patch, uniform(40, 500) + uniform(300, 900) * plaque, threshold_softly(depth_mm, 1.5) * is_free)
    if random.draw_bool(0.15 if is_collapsed else 0.03):
        radii = patch.local_mm / random.to_device(patch.half_size_mm).view(3, 1, 1, 1)
        extent = uniform(0.5, 1) - (radii**2).sum(0).sqrt() + 0.2 * random.draw_field(shape, 4)
        blend_image(patch, uniform(900, 3000), threshold_softly(extent, 0.2) * layers[Layer.BODY])
    if random.draw_bool(0.07):
        _add_screws(patch, random)


def simulate_acquisition(patch: Patch, random: RandomSource) -> None:
    """Vary the calibration, the reconstruction kernel, the noise and the slice thickness."""
    shape, uniform = patch.image_hu.shape, random.draw_uniform
    image_hu = patch.image_hu + uniform(-25, 25) + uniform(0, 20) * random.draw_field(shape, 20)
    if random.draw_bool(0.7):
        image_hu = torch.lerp(image_hu, blur_volume(image_hu), uniform(-1.2, 0.9))  # a negative weight sharpens
    if random.draw_bool(0.7):
        noise = random.draw_noise(shape) if random.draw_bool(0.6) else random.draw_field(shape, uniform(1.2, 2))
        image_hu = image_hu + noise * 75 * uniform(0.2, 1) ** 2
    if random.draw_bool(0.42):
        axis = int(random.host.choice(3, p=[0.14, 0.06, 0.8]))
        slice_shape = list(shape)
        slice_shape[axis] = min(round(shape[axis] * patch.spacing_mm / uniform(2, MAXIMUM_SLICE_MM)), shape[axis])
        slices = _resample_by_area(image_hu, axis, slice_shape[axis], random)
        image_hu = functional.interpolate(slices[None, None], tuple(shape), mode="trilinear")[0, 0]
    patch.image_hu = image_hu


def crop_field_of_view(patch: Patch, random: RandomSource) -> None:
    """Replace the ends of the patch by air and background, as at the border of a scan."""
    for axis, side in product(range(3), range(2)):
        if random.draw_bool(0.12 if axis == 2 else 0.05):
            size = patch.image_hu.shape[axis]
            length = int(size * random.draw_uniform(0.05, 0.4))
            start = side * (size - length)
            patch.image_hu.narrow(axis, start, length).fill_(AIR_HU)
            patch.layers.narrow(axis + 1, start, length).zero_()
            patch.regions.narrow(axis, start, length).zero_()


def _resample_by_area(volume: Tensor, axis: int, slice_count: int, random: RandomSource) -> Tensor:
    """Average `volume` into `slice_count` slices along `axis`, weighting each voxel by its overlap with the slice."""
    size = volume.shape[axis]
    edges = np.linspace(0, size, slice_count + 1)
    weights = np.diff((edges[None] - np.arange(size)[:, None]).clip(0, 1), axis=1) * slice_count / size
    return (volume.movedim(axis, -1) @ random.to_device(weights)).movedim(-1, axis)


def _select_level(patch: Patch) -> Tensor:
    return threshold_softly(float(patch.half_size_mm[2]) + 3 - patch.local_mm[2].abs(), 2)


def _compute_distance_mm(patch: Patch, ends_mm: np.ndarray, random: RandomSource) -> Tensor:
    """Return each voxel's distance (X, Y, Z) from the segment `ends_mm` (2, 3) in the selected body's frame."""
    direction_mm = ends_mm[1] - ends_mm[0]
    offsets_mm = patch.local_mm - random.to_device(ends_mm[0]).view(3, 1, 1, 1)
    direction = random.to_device(direction_mm).view(3, 1, 1, 1)
    fraction = ((offsets_mm * direction).sum(0) / float(direction_mm @ direction_mm)).clamp(0, 1)
    return ((offsets_mm - fraction * direction) ** 2).sum(0).sqrt()


def _add_screws(patch: Patch, random: RandomSource) -> None:
    """Add pedicle screws and rods at one to three levels, with streaks that radiate from the screws' heads."""
    half_width_mm, half_depth_mm, half_height_mm = patch.half_size_mm.tolist()
    pitch_mm, radius_mm = 2 * half_height_mm + 6, random.draw_uniform(2, 3.5)
    heights_mm = (np.arange(random.host.integers(1, 4)) - random.host.integers(2)) * pitch_mm + 0.3 * half_height_mm
    right_mm, anterior_mm, superior_mm = patch.local_mm
    near_screws = sum(threshold_softly(6 - (superior_mm - height_mm).abs(), 6) for height_mm in heights_mm.tolist())
    for side in (-1, 1):
        head_mm = np.array([side * (0.8 * half_width_mm + 5), -half_depth_mm - 28, 0])
        tip_mm = np.array([side * 0.3 * half_width_mm, 0.6 * half_depth_mm, 0])
        offset_mm = (right_mm - float(head_mm[0]), anterior_mm - float(head_mm[1]))
        angle = torch.atan2(*offset_mm)
        streaks = torch.sin(angle * random.draw_uniform(8, 30)) + torch.sin(angle * random.draw_uniform(3, 9) + side)
        amplitude_hu = random.draw_uniform(50, 400) / (1 + torch.hypot(*offset_mm) / 15)
        patch.image_hu = patch.image_hu + streaks * amplitude_hu * near_screws
        segments_mm = [np.array([head_mm, tip_mm]) + np.array([0, 0, height_mm]) for height_mm in heights_mm]
        segments_mm.append(head_mm + np.array([[0, 0, heights_mm[0] - 10], [0, 0, heights_mm[-1] + 10]]))
        for ends_mm in segments_mm:
            distance_mm = _compute_distance_mm(patch, ends_mm, random)
            blend_image(patch, MAXIMUM_HU, threshold_softly(radius_mm - distance_mm, 2))
