"""The errors of real segmenters, applied to correct masks."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

from .anatomy import Anatomy
from .random_fields import Coordinates, FieldSampler, blur_field, to_occupancy

CLEAN_PROBABILITY = 0.25


@dataclass(frozen=True)
class Labels:
    """A segmenter's output for a batch. Occupancies are (B, *GRID_SHAPE)."""

    own: Tensor
    above: Tensor
    below: Tensor
    sizes_mm: Tensor  # (B, 3, 1, 1, 1): the body's width, depth and height
    has_ct: Tensor  # (B, 1, 1, 1)


def corrupt_labels(anatomy: Anatomy) -> tuple[Tensor, Tensor, Tensor]:
    """Return the vertebra's label, the other labels, and whether (B, 1, 1, 1) the label lies on no body."""
    labels = Labels(anatomy.own.clone(), anatomy.above.clone(), anatomy.below.clone(), anatomy.sizes_mm, anatomy.has_ct)
    batch_size, device = len(labels.own), labels.own.device
    is_corrupted = torch.rand(batch_size) > CLEAN_PROBABILITY
    is_stray = torch.zeros(batch_size, 1, 1, 1, device=device)
    for corrupt, probability in CORRUPTIONS:
        indices = (is_corrupted & (torch.rand(batch_size) < probability)).nonzero()[:, 0].to(device)
        if len(indices):
            selected = Labels(*(getattr(labels, field.name)[indices] for field in fields(labels)))
            result = corrupt(FieldSampler(len(indices), device), selected)
            labels.own[indices], labels.above[indices], labels.below[indices] = result.own, result.above, result.below
            is_stray[indices] += corrupt is replace_with_stray_label
    own = labels.own.clamp(0, 1) * anatomy.in_scan
    return own, torch.minimum((labels.above + labels.below) * anatomy.in_scan, 1 - own), is_stray


def _draw_point(sampler: FieldSampler, labels: Labels, extent: float) -> Coordinates:
    """Return a point within `extent` times the body's size of its center."""
    x, y, z = (size_mm * sampler.draw_uniform(-extent, extent) for size_mm in labels.sizes_mm.unbind(1))
    return x, y, z


def _draw_region(sampler: FieldSampler, labels: Labels, side: Tensor, offset_mm: Tensor | float = 0.0) -> Tensor:
    """Return a ragged half-space or ellipsoid. It tends to lie above (`side` 1) or below (-1) height `offset_mm`."""
    x, y, z = _draw_point(sampler, labels, 0.45)
    point_mm = x, y, z + offset_mm + 0.2 * side * labels.sizes_mm[:, 2]
    half_space_mm = sampler.draw_plane_distance(point_mm, side * sampler.draw_uniform(0, 2) ** 2)
    ellipsoid_mm = sampler.draw_ellipsoid_depth(point_mm, labels.sizes_mm[:, 1] * sampler.draw_uniform(0.15, 0.65))
    return to_occupancy(torch.lerp(ellipsoid_mm, half_space_mm, sampler.draw_flag(0.45)) + sampler.draw_border_noise())


def give_piece_to_neighbor(sampler: FieldSampler, labels: Labels) -> Labels:
    """Put a part of the vertebra under another label, sometimes with an unlabelled seam."""
    region = _draw_region(sampler, labels, sampler.draw_sign())
    seam = sampler.draw_flag(0.3) * (4 * region * (1 - region))
    return replace(
        labels, own=labels.own * (1 - region) * (1 - seam), above=labels.above + labels.own * region * (1 - seam)
    )


def take_piece_of_neighbor(sampler: FieldSampler, labels: Labels) -> Labels:
    """Extend the label over a part of a neighbor, or all of it."""
    is_above = sampler.draw_flag(0.5)
    side = 2 * is_above - 1
    region = _draw_region(sampler, labels, -side, side * (labels.sizes_mm[:, 2] + 4))
    region = torch.maximum(region, sampler.draw_flag(0.25))
    from_above, from_below = labels.above * region * is_above, labels.below * region * (1 - is_above)
    own = labels.own + from_above + from_below
    return replace(labels, own=own, above=labels.above - from_above, below=labels.below - from_below)


def add_bridge(sampler: FieldSampler, labels: Labels) -> Labels:
    """Fill a part of a disc, under this label or under the nearer one."""
    own_density, other_density = blur_field(labels.own, 4), blur_field(labels.above + labels.below, 4)
    between = to_occupancy(40 * ((own_density * other_density).sqrt() - sampler.draw_uniform(0.08, 0.22)))
    side = sampler.draw_sign()
    bridge = between * _draw_region(sampler, labels, side, side * labels.sizes_mm[:, 2] * 0.4)
    return _fill_background(labels, bridge, 10 * (own_density - other_density + sampler.draw_normal(0.4)))


def fuse_discs(sampler: FieldSampler, labels: Labels) -> Labels:
    """Fill both discs, or only their outer layer, with the nearer label, as in an ankylosed spine."""
    own_density, other_density = blur_field(labels.own, 5), blur_field(labels.above + labels.below, 5)
    between = to_occupancy(60 * ((own_density * other_density).sqrt() - sampler.draw_uniform(0.06, 0.11)))
    column_density = blur_field(torch.maximum(labels.own + labels.above + labels.below, between), 3)
    outer_layer = to_occupancy(20 * (sampler.draw_uniform(0.75, 0.95) - column_density))
    bridge = between * torch.maximum(outer_layer, sampler.draw_flag(0.45))
    return _fill_background(labels, bridge, 30 * (own_density - other_density))


def _fill_background(labels: Labels, region: Tensor, own_depth_mm: Tensor) -> Labels:
    """Label the background in `region`: as the vertebra where `own_depth_mm` is positive, else as a neighbor."""
    region, is_own = region * (1 - labels.own - labels.above - labels.below).clamp(min=0), to_occupancy(own_depth_mm)
    return replace(labels, own=labels.own + region * is_own, above=labels.above + region * (1 - is_own))


def add_leak(sampler: FieldSampler, labels: Labels) -> Labels:
    """Add a blob beside the body, such as a calcified aorta or contrast in the canal."""
    depth_mm = sampler.draw_ellipsoid_depth(_draw_point(sampler, labels, 0.75), sampler.draw_uniform(3, 11))
    leak = to_occupancy(depth_mm + sampler.draw_border_noise()) * (1 - labels.above - labels.below).clamp(min=0)
    return replace(labels, own=torch.maximum(labels.own, leak))


def remove_bite(sampler: FieldSampler, labels: Labels) -> Labels:
    """Remove a region of the vertebra, and sometimes of its neighbors too."""
    region = _draw_region(sampler, labels, sampler.draw_sign())
    remaining = 1 - region * sampler.draw_flag(0.25)
    return replace(
        labels, own=labels.own * (1 - region), above=labels.above * remaining, below=labels.below * remaining
    )


def remove_slices(sampler: FieldSampler, labels: Labels) -> Labels:
    """End the label at an axial plane inside the body, as a segmenter does at the end of its range of levels."""
    side, z = sampler.draw_sign(), sampler.coordinates_mm[2]
    fraying_mm = sampler.draw_flag(0.7) * sampler.draw_uniform(0, 3) * sampler.draw_noise(7, 7, 40)
    remaining = to_occupancy(labels.sizes_mm[:, 2] * sampler.draw_uniform(-0.1, 0.45) - side * z + fraying_mm)
    others = torch.maximum(remaining, sampler.draw_flag(0.5))
    return replace(labels, own=labels.own * remaining, above=labels.above * others, below=labels.below * others)


def remove_smooth_layer(sampler: FieldSampler, labels: Labels) -> Labels:
    """Lower an endplate as a collapse would. Only a CT can tell the two apart, so an example without one is kept."""
    (x, y, z), (width_mm, depth_mm, height_mm) = sampler.coordinates_mm, labels.sizes_mm.unbind(1)
    side = 2 * sampler.draw_flag(0.7) - 1
    wedge = sampler.draw_uniform(-0.2, 0.6).clamp(min=0) * (y / depth_mm + 0.5).clamp(0, 1)
    radius = (x / width_mm - sampler.draw_normal(0.1)).square() + (y / depth_mm - sampler.draw_normal(0.15)).square()
    bowl = sampler.draw_uniform(-0.2, 0.5).clamp(min=0) * (1 - radius / sampler.draw_uniform(0.08, 0.3)).clamp(min=0)
    plane_mm = height_mm * (sampler.draw_uniform(0.2, 0.6) - wedge - bowl) + sampler.draw_normal(0.15) * y
    removed = to_occupancy(torch.minimum(side * z - plane_mm, y + depth_mm / 2 + 6))
    return replace(labels, own=labels.own * (1 - removed * labels.has_ct))


def remove_neighbor_bite(sampler: FieldSampler, labels: Labels) -> Labels:
    """Remove a region of the neighbors only."""
    side = sampler.draw_sign()
    remaining = 1 - _draw_region(sampler, labels, -side, side * labels.sizes_mm[:, 2])
    return replace(labels, above=labels.above * remaining, below=labels.below * remaining)


def remove_interior(sampler: FieldSampler, labels: Labels) -> Labels:
    """Remove a cavity, as cement or a cleft causes."""
    radius_mm = labels.sizes_mm[:, 1] * sampler.draw_uniform(0.1, 0.45)
    depth_mm = sampler.draw_ellipsoid_depth(_draw_point(sampler, labels, 0.22), radius_mm)
    return replace(labels, own=labels.own * (1 - to_occupancy(depth_mm + sampler.draw_border_noise())))


def add_pores(sampler: FieldSampler, labels: Labels) -> Labels:
    """Remove many small holes and streaks, as osteoporotic bone causes."""
    noise = torch.lerp(sampler.draw_noise(3.5), sampler.draw_noise(9, 9, 3), sampler.draw_uniform(0, 1))
    noise = noise + sampler.draw_uniform(0.2, 0.8) * sampler.draw_noise(20)
    solid = to_occupancy(4 * (sampler.draw_uniform(0.1, 1.9) - noise))
    remaining = torch.maximum(solid, sampler.draw_flag(0.6))
    return replace(labels, own=labels.own * solid, above=labels.above * remaining, below=labels.below * remaining)


def replace_with_stray_label(sampler: FieldSampler, labels: Labels) -> Labels:
    """Replace all labels with irregular blobs, as a segmenter draws on ribs, the skull or the neck."""
    shear = sampler.draw_plane_distance(_draw_point(sampler, labels, 0.1)).abs() * sampler.draw_uniform(0, 1.5)
    depth_mm = sampler.draw_ellipsoid_depth(_draw_point(sampler, labels, 0.1), sampler.draw_uniform(6, 26)) - shear
    noise_mm = sampler.draw_border_noise() + sampler.draw_uniform(2, 7) * sampler.draw_noise(18)
    own = to_occupancy(depth_mm + noise_mm)
    others = to_occupancy(sampler.draw_uniform(-16, -3) + 6 * sampler.draw_noise(22) + noise_mm)
    return replace(labels, own=own, above=others * sampler.draw_flag(0.7), below=torch.zeros_like(own))


def roughen_surfaces(sampler: FieldSampler, labels: Labels) -> Labels:
    """Displace all surfaces by noise, which also drops thin parts and joins close ones."""
    noise = sampler.draw_uniform(0.02, 0.16) * sampler.draw_noise(3.5) + sampler.draw_normal(0.04)
    noise = noise + sampler.draw_uniform(0, 0.12) * sampler.draw_noise(10, 10, 3)
    noise = (noise + sampler.draw_uniform(0, 0.1) * sampler.draw_noise(10)).clamp(-0.45, 0.38)
    gain, smoothing = sampler.draw_uniform(2, 5), sampler.draw_uniform(0.4, 1)
    own, others = (
        (gain * (torch.lerp(label, blur_field(label, 2), smoothing) + noise - 0.5) + 0.5).clamp(0, 1)
        * (blur_field(label, 1.5) > 0.01)
        for label in (labels.own, labels.above + labels.below)
    )
    return replace(labels, own=own, above=others, below=torch.zeros_like(own))


# In the order of application, each with its probability in an example that is not left clean.
CORRUPTIONS: tuple[tuple[Callable[[FieldSampler, Labels], Labels], float], ...] = (
    (fuse_discs, 0.1),
    (add_bridge, 0.17),
    (take_piece_of_neighbor, 0.22),
    (give_piece_to_neighbor, 0.27),
    (add_leak, 0.12),
    (remove_bite, 0.24),
    (remove_slices, 0.09),
    (remove_smooth_layer, 0.35),
    (remove_neighbor_bite, 0.15),
    (remove_interior, 0.12),
    (add_pores, 0.15),
    (replace_with_stray_label, 0.06),
    (roughen_surfaces, 0.8),
)
