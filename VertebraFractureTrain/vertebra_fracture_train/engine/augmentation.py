"""Batch augmentation. Points are transformed on their device; only CT patches are resampled."""

from collections.abc import Sequence
from dataclasses import replace
from functools import singledispatch

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vertebra_fracture.models import ImageInputs, Network, NetworkInputs, PatchGrid, create_tensor, get_constant
from vertebra_fracture.morphometry import Sample

from .batches import Example

AFFINE_NOISE_STD = 0.025
WAVE_COUNT = 8  # sinusoids in one smooth deformation
COLLAPSE_PROBABILITY = 0.3  # per vertebra, in the anatomical augmentation


def build_augmented_inputs(network: Network, examples: Sequence[Example], augmentation: str) -> NetworkInputs:
    """Return the augmented inputs of a batch on the network's device, in one transfer."""
    rngs = [example.rng for example in examples]
    is_anatomical = augmentation == "anatomical"
    samples = [example.sample for example in examples]
    if is_anatomical:
        samples = list(map(crop_arch_randomly, samples, rngs))
    inputs = network.build_inputs(samples, [example.ct for example in examples], shuffled=True)
    if is_anatomical:
        parameters = zip(*((sample_collapse(rng), *_sample_deformation(rng)) for rng in rngs), strict=True)
        inputs, (collapses, *deformations) = inputs.transfer_with(network.device, *map(create_tensor, parameters))
        return replace(inputs, points_mm=_deform_points(apply_collapses(inputs, collapses), *deformations))
    if augmentation == "affine":
        inputs, (affines,) = inputs.transfer_with(network.device, create_tensor([sample_affine(rng) for rng in rngs]))
        return apply_affines(inputs, affines, network.region.grid)
    return inputs.to(network.device)


def sample_affine(rng: np.random.Generator) -> np.ndarray:
    """Return the paper's random affine (4, 4), in unit coordinates."""
    return np.eye(4) + np.vstack([rng.normal(0, AFFINE_NOISE_STD, (3, 4)), np.zeros(4)])


@singledispatch
def apply_affines(inputs: NetworkInputs, affines: Tensor, grid: PatchGrid) -> NetworkInputs:
    """Return `inputs` transformed by affines (B, 4, 4) in the grid's unit coordinates."""
    mm_to_unit = get_constant(np.linalg.inv(grid.unit_to_mm), affines)
    affines_mm = (get_constant(grid.unit_to_mm[:3], affines) @ affines @ mm_to_unit).mT
    return replace(inputs, points_mm=torch.baddbmm(affines_mm[:, 3:], inputs.points_mm, affines_mm[:, :3]))


@apply_affines.register
def _resample_patches(inputs: ImageInputs, affines: Tensor, grid: PatchGrid) -> NetworkInputs:
    """Resample the patches. Here an affine maps output to input voxels, last axis first, which is equally random."""
    patches = inputs.patches_hu[:, None]
    sample_grid = functional.affine_grid(affines[:, :3], list(patches.shape), align_corners=False)
    resampled = functional.grid_sample(patches, sample_grid, padding_mode="border", align_corners=False)
    return replace(inputs, patches_hu=resampled[:, 0])


def crop_arch_randomly(sample: Sample, rng: np.random.Generator) -> Sample:
    """Return the sample without its arch (6%), with cropped transverse processes (6%), or unchanged."""
    right_mm, anterior_mm, _ = sample.points_mm.T
    variate = rng.random()
    if variate < 0.06:
        mask = anterior_mm > -sample.body.depth_mm / 2 - rng.uniform(1, 3)
    elif variate < 0.12:
        mask = np.abs(right_mm) < sample.body.width_mm / 2 + rng.uniform(2, 15)
    else:
        return sample
    return replace(sample, points_mm=sample.points_mm[mask])


def sample_collapse(rng: np.random.Generator, probability: float = COLLAPSE_PROBABILITY) -> np.ndarray:
    """Return the parameters (6,) of a wedge, biconcave and crush mix that loses up to 70%, mostly at one endplate."""
    losses = rng.dirichlet([0.7, 0.7, 0.4]) * rng.uniform(0.15, 0.7) * (rng.random() < probability)
    return np.array([*losses, *rng.normal(0, 0.2, 2), rng.uniform(-0.4, 0.2)])


def apply_collapses(inputs: NetworkInputs, collapses: Tensor) -> Tensor:
    """Return the input points (B, N, 3) after collapses (B, 6) from `sample_collapse`."""
    wedge, biconcave, crush, center_x, center_y, pivot = collapses[:, None].unbind(dim=2)
    width_mm, depth_mm, height_mm = inputs.bodies_mm[:, None].unbind(dim=2)
    right_mm, anterior_mm, superior_mm = inputs.points_mm.unbind(dim=2)
    x, y = right_mm / (width_mm / 2), anterior_mm / (depth_mm / 2)
    depression = (-(x - center_x).square() / 0.6 - (y - center_y).square() / 0.5).clamp(min=-20).exp()
    body_weight = ((y + 1.6) / 0.6).clamp(0, 1)  # fades out along the pedicles
    loss = body_weight * (wedge * ((y + 1) / 2).clamp(0, 1) + biconcave * depression + crush)
    pivot_mm = pivot * height_mm
    # The frame of a real collapsed body is centered on the remaining bone.
    recenter_mm = (wedge / 2 + biconcave / 2 + crush) * pivot_mm
    return torch.stack([right_mm, anterior_mm, superior_mm - loss * (superior_mm - pivot_mm) - recenter_mm], dim=2)


def _sample_deformation(rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    linear = np.diag(np.exp(rng.normal(0, 0.07) + rng.normal(0, 0.06, 3))) + rng.normal(0, 0.035, (3, 3))
    linear[0] *= rng.choice([-1, 1])
    frequencies = rng.normal(0, 1, (3, WAVE_COUNT)) / np.geomspace(25, 7, WAVE_COUNT)  # per millimeter
    amplitudes_mm = rng.normal(0, 1, (WAVE_COUNT, 3)) * np.geomspace(1.2, 0.35, WAVE_COUNT)[:, None]
    shift_mm, phases = rng.normal(0, 0.7, (1, 3)), rng.uniform(0, 2 * np.pi, (1, WAVE_COUNT))
    return linear, shift_mm, frequencies, phases, amplitudes_mm


def _deform_points(
    points_mm: Tensor, linear: Tensor, shift_mm: Tensor, frequencies: Tensor, phases: Tensor, amplitudes_mm: Tensor
) -> Tensor:
    """Mirror, scale, shear and bend the points. Bending is strongest at the processes, which vary most anatomically."""
    bend_mm = torch.baddbmm(phases, points_mm, frequencies).sin_() @ amplitudes_mm
    bend_weight = (points_mm.norm(dim=2, keepdim=True) / 40).clamp(0.5, 1.5)
    return torch.baddbmm(shift_mm, points_mm + bend_weight * bend_mm, linear)
