"""Simulated collapses and narrowed discs, as maps from output positions to source positions."""

import numpy as np
import torch
from torch import Tensor

from .cases import TrainingCase
from .patch import RandomSource

DISC_HEIGHT_MM = 7.0
MAXIMUM_HEIGHT_LOSS = 0.75


def to_local(positions_mm: Tensor, center_mm: np.ndarray, axes: np.ndarray, random: RandomSource) -> Tensor:
    """Express positions (3, X, Y, Z) in the frame with the origin `center_mm` and the rows of `axes`."""
    offsets_mm = positions_mm.flatten(1) - random.to_device(center_mm[:, None])
    return (random.to_device(axes) @ offsets_mm).view_as(positions_mm)


def collapse_body(positions_mm: Tensor, case: TrainingCase, index: int, random: RandomSource) -> Tensor:
    """Deform positions (3, X, Y, Z) so that body `index` shows a mix of wedge, crush and endplate depression."""
    half_width_mm, half_depth_mm, half_height_mm = case.half_sizes_mm[index].tolist()
    right_mm, anterior_mm, superior_mm = to_local(positions_mm, case.centers_mm[index], case.axes[index], random)
    right, anterior = right_mm / half_width_mm, anterior_mm / half_depth_mm
    wedge, crush, depression = (random.host.dirichlet([1, 0.5, 1]) * random.draw_uniform(0.2, 1.2)).tolist()

    # A wedge or a crush displaces the rest of the column.
    profile = wedge * (anterior.clamp(-1, 1) + 1) / 2 + crush * (anterior / 2 + 1.6).clamp(0.3, 1)
    loss = (profile * (1 + random.draw_uniform(-0.3, 0.3) * right.clamp(-1, 1))).clamp(0, MAXIMUM_HEIGHT_LOSS)
    source_mm = _compress_slab(superior_mm, half_height_mm, loss)

    # A depressed endplate enlarges the disc and leaves the adjacent body where it is.
    radius = random.draw_uniform(0.55, 1.15)
    squared_distance = (right - random.draw_uniform(-0.2, 0.2)) ** 2 + (anterior - random.draw_uniform(-0.2, 0.4)) ** 2
    irregularity = 1 + 0.15 * random.draw_field(right.shape, 5)
    loss = (depression * (1 - squared_distance / radius**2).clamp(min=0) * irregularity).clamp(0, MAXIMUM_HEIGHT_LOSS)
    upper_fraction = random.draw_uniform(0.3, 1.0)
    upper_mm = half_height_mm * (1 - 2 * upper_fraction * loss)
    lower_mm = -half_height_mm * (1 - 2 * (1 - upper_fraction) * loss)
    limit_mm = half_height_mm + DISC_HEIGHT_MM
    source_mm = (
        source_mm
        - source_mm.clamp(-limit_mm, limit_mm)
        - limit_mm
        + DISC_HEIGHT_MM * ((source_mm + limit_mm) / (lower_mm + limit_mm)).clamp(0, 1)
        + 2 * half_height_mm * ((source_mm - lower_mm) / (upper_mm - lower_mm)).clamp(0, 1)
        + DISC_HEIGHT_MM * ((source_mm - upper_mm) / (limit_mm - upper_mm)).clamp(0, 1)
    )

    # The walls bulge as the body loses height.
    bulge = random.draw_uniform(0, 0.3) * (wedge + crush) * torch.exp(-((source_mm / half_height_mm) ** 2))
    bulge = bulge * torch.exp(-(right**2 + anterior**2) / 6)
    shifts_mm = torch.stack([-bulge * right_mm, -bulge * anterior_mm, source_mm - superior_mm])
    return positions_mm + (random.to_device(case.axes[index].T) @ shifts_mm.flatten(1)).view_as(positions_mm)


def narrow_disc(positions_mm: Tensor, case: TrainingCase, index: int, random: RandomSource) -> Tensor:
    """Deform positions (3, X, Y, Z) so that the disc below body `index` loses up to 80% of its height."""
    upper_mm = case.centers_mm[index] - case.axes[index, 2] * case.half_sizes_mm[index, 2]
    lower_mm = case.centers_mm[index + 1] + case.axes[index + 1, 2] * case.half_sizes_mm[index + 1, 2]
    half_height_mm = float(np.clip((upper_mm - lower_mm) @ case.axes[index, 2] / 2, 1.5, 6))
    axes = case.axes[index : index + 2].mean(0)
    superior_mm = to_local(positions_mm, (upper_mm + lower_mm) / 2, axes, random)[2]
    shift_mm = _compress_slab(superior_mm, half_height_mm, random.draw_uniform(0.3, 0.8)) - superior_mm
    return positions_mm + random.to_device(axes[2]).view(3, 1, 1, 1) * shift_mm


def _compress_slab(height_mm: Tensor, half_height_mm: float, loss: Tensor | float) -> Tensor:
    """Return the source heights that compress the slab within `half_height_mm` by the fraction `loss`."""
    return height_mm + (height_mm / (1 - loss)).clamp(-half_height_mm, half_height_mm) * loss
