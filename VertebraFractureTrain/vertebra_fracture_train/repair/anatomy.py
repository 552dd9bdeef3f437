"""Correct masks of varied anatomy: templates in random poses, with simulated collapses and scan borders."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from .random_fields import Coordinates, FieldSampler, blur_field, to_occupancy
from .templates import FULL_SCALE, TEMPLATE_CENTER_MM, TEMPLATE_SIZE, TEMPLATE_VOXEL_MM, Templates

COLLAPSE_PROBABILITY = 0.4
MAX_INTACT_LOSS = 0.22  # a template with a larger height loss gets no simulated collapse
SOFT_TISSUE = 0.44  # as `normalize_ct` gives it
DISC_MM = 5.0  # the layer beyond each endplate that absorbs the difference between its motion and the neighbor's


@dataclass(frozen=True)
class Anatomy:
    """Occupancies (B, *GRID_SHAPE) and scalars (B, 1, 1, 1)."""

    own: Tensor
    above: Tensor
    below: Tensor
    ct: Tensor
    has_ct: Tensor  # whether `ct` shows this anatomy
    body_column: Tensor  # the prism through the body's footprint, which excludes the arch
    in_scan: Tensor
    sizes_mm: Tensor  # (B, 3, 1, 1, 1): the body's width, depth and height before any collapse
    height_loss: Tensor
    truncated_fraction: Tensor  # of the body's volume


def draw_anatomy(templates: Templates) -> Anatomy:
    """Draw one example from each of `templates`."""
    sampler = FieldSampler(len(templates.volumes), templates.volumes.device)
    sizes_mm, real_loss = templates.sizes_mm[..., None, None, None], templates.height_losses[:, None, None, None]
    scales = torch.stack([sampler.draw_normal(deviation).exp() for deviation in (0.06, 0.06, 0.07)], dim=1)
    scales = scales * sampler.draw_uniform(0.82, 1.18)[:, None]
    has_collapse = sampler.draw_flag(COLLAPSE_PROBABILITY) * (real_loss < MAX_INTACT_LOSS)
    positions_mm, simulated_loss = _draw_collapse(sampler, _draw_pose(sampler, scales), sizes_mm, has_collapse)
    x, y, z = _draw_degeneration(sampler, positions_mm, sizes_mm)

    half_extent_mm = (TEMPLATE_SIZE - 1) / 2 * TEMPLATE_VOXEL_MM
    grid = torch.stack([z, y - TEMPLATE_CENTER_MM[1], x], dim=-1) / half_extent_mm
    volumes = functional.grid_sample(templates.volumes.float(), grid, padding_mode="border", align_corners=True)
    volumes = volumes / FULL_SCALE
    own, above, below = ((volumes[:, :3] - 0.5) * sampler.draw_uniform(1, 1.8)[:, None] + 0.5).clamp(0, 1).unbind(1)

    width_mm, depth_mm, height_mm = sizes_mm.unbind(1)
    radius = (x / (width_mm / 2 + 5)).square().square() + (y.clamp(max=0) / (depth_mm / 2 + 2)).square().square()
    body_column = to_occupancy((1 - radius) * 6)
    retained = torch.maximum(body_column, sampler.draw_flag(0.88))  # some segmenters label no arches
    in_scan = _draw_scan_extent(sampler, sizes_mm * scales)
    body = own * body_column
    truncated_fraction = 1 - sum_voxels(body * in_scan) / sum_voxels(body).clamp(min=1)
    retained = retained * in_scan
    ct, has_ct = _draw_ct(sampler, volumes[:, 3], own, own + above + below)
    is_alone = sampler.draw_flag(0.06)
    above, below = (side * retained * sampler.draw_flag(0.85) * (1 - is_alone) for side in (above, below))
    height_loss = torch.maximum(real_loss, 1 - (1 - real_loss.clamp(max=0.1)) * (1 - simulated_loss))
    intact_height_mm = height_mm / (1 - 0.7 * (real_loss - 0.1).clamp(min=0))
    intact_sizes_mm = torch.stack([width_mm, depth_mm, intact_height_mm], dim=1) * scales
    fields = own * retained, above, below, ct * in_scan
    return Anatomy(*fields, has_ct, body_column, in_scan, intact_sizes_mm, height_loss, truncated_fraction)


def sum_voxels(field: Tensor) -> Tensor:
    """Sum fields (B, X, Y, Z) to scalars (B, 1, 1, 1)."""
    return field.sum((1, 2, 3), keepdim=True)


def _draw_pose(sampler: FieldSampler, scales: Tensor) -> Coordinates:
    """Return each voxel's position in the body's frame, with thick slices and an elastic deformation."""
    slice_axis = sampler.draw_uniform(0, 5).floor()  # 0 is sagittal, 2 is axial, and other values give thin slices
    positions_mm = []
    for axis, axis_mm in enumerate(sampler.coordinates_mm):
        thickness_mm, phase = 2 + 3 * sampler.draw_uniform(0, 1) ** 2, sampler.draw_uniform(0, 1)
        quantized_mm = ((axis_mm / thickness_mm + phase).round() - phase) * thickness_mm
        is_thick = (slice_axis == axis) & (axis != 1)
        positions_mm.append(
            torch.where(is_thick, quantized_mm, axis_mm) + sampler.draw_normal(2.0 if axis == 2 else 3.0)
        )

    pitch, roll, yaw = (sampler.draw_normal(deviation).flatten() for deviation in (0.28, 0.12, 0.14))
    pitch = pitch + (sampler.draw_flag(0.2) * sampler.draw_uniform(0.2, 0.7)).flatten()  # L5 and T1 slope forward
    zero = torch.zeros_like(pitch)
    generator = torch.stack([zero, -yaw, roll, yaw, zero, -pitch, -roll, pitch, zero], dim=1).reshape(-1, 3, 3)
    matrix = torch.linalg.matrix_exp(generator)[..., None, None, None] / scales[:, :, None]
    x, y, z = (
        row[:, 0] * positions_mm[0] + row[:, 1] * positions_mm[1] + row[:, 2] * positions_mm[2]
        + sampler.draw_uniform(0, amplitude_mm) * sampler.draw_noise(22)
        for row, amplitude_mm in zip(matrix.unbind(1), (1.8, 1.8, 1.0), strict=True)
    )  # fmt: skip
    return x * sampler.draw_sign(), y, z


def _draw_collapse(
    sampler: FieldSampler, positions_mm: Coordinates, sizes_mm: Tensor, has_collapse: Tensor
) -> tuple[Coordinates, Tensor]:
    """Map positions in a collapsed body to those in the intact template, and return the largest height loss.

    A collapse mixes a wedge, an even crush and a central depression. The neighbors follow the first two.
    """
    (x, y, z), (width_mm, depth_mm, height_mm) = positions_mm, sizes_mm.unbind(1)
    severity = has_collapse * (0.1 + 0.75 * sampler.draw_uniform(0, 1) ** 1.3)
    shares = torch.stack([sampler.draw_uniform(0.02, high) ** 2 for high in (1, 0.75, 1)])
    wedge, crush, depression = shares / shares.sum(0)
    anteriority = (y / depth_mm + 0.5).clamp(0, 1)
    in_body = ((y + depth_mm / 2 + 8) / 6).clamp(0, 1)
    lateral_slope = sampler.draw_normal(0.3) + sampler.draw_flag(0.25) * sampler.draw_normal(1.5)
    lateral = (1 + lateral_slope * (x / width_mm).clamp(-0.5, 0.5)).clamp(min=0) / (1 + 0.3 * lateral_slope.abs())
    planar = (wedge * anteriority + crush * (0.4 + 0.6 * in_body)) * lateral
    radius = (x / width_mm - sampler.draw_normal(0.08)).square() + (y / depth_mm - sampler.draw_normal(0.1)).square()
    bowl = (1 - (radius / sampler.draw_uniform(0.1, 0.3)) ** sampler.draw_uniform(1, 2)).clamp(min=0)
    peak = crush + torch.maximum(0.9 * wedge, 0.55 * wedge + depression)
    roughness = 1 + sampler.draw_uniform(0, 0.2) * sampler.draw_noise(9, 9, 40)
    loss = (severity / peak * (planar + depression * bowl) * roughness).clamp(0, 0.9)

    upper_share = sampler.draw_uniform(0.2, 1.2).clamp(max=1)
    half_mm = 0.55 * height_mm + 1.5  # includes the rims
    upper_mm, lower_mm = half_mm * (1 - 2 * loss * upper_share), -half_mm * (1 - 2 * loss * (1 - upper_share))
    z = z + half_mm * severity * (1 - 2 * upper_share) * 0.7  # keeps the collapsed body near the origin
    source_z = ((z - lower_mm) / (upper_mm - lower_mm)).clamp(0, 1) * 2 * half_mm - half_mm
    for sign, plate_mm, share in ((1, upper_mm, upper_share), (-1, lower_mm, 1 - upper_share)):
        followed = (severity / peak * planar * sampler.draw_uniform(0.6, 1.1)).clamp(max=0.9)
        narrowing_mm = sampler.draw_uniform(-4, 3) * sampler.draw_flag(0.6)
        disc_mm = (DISC_MM - narrowing_mm + 2 * half_mm * share * (loss - followed)).clamp(min=0.7)
        beyond_mm = (sign * (z - plate_mm)).clamp(min=0)
        neighbor_loss = sampler.draw_flag(0.12) * (
            sampler.draw_uniform(0, 0.4) + sampler.draw_uniform(0, 0.3) * anteriority
        )
        in_neighbor_mm = (beyond_mm - disc_mm).clamp(min=0) / (1 - neighbor_loss * in_body)
        source_z = source_z + sign * (DISC_MM * (beyond_mm / disc_mm).clamp(max=1) + in_neighbor_mm)

    bulge = severity * (1 - (source_z / (half_mm + DISC_MM)).square().square()).clamp(min=0) * in_body
    x, y = (axis_mm / (1 + bulge * sampler.draw_uniform(0, high)) for axis_mm, high in ((x, 0.25), (y, 0.4)))
    return (x, y, source_z), severity


def _draw_degeneration(sampler: FieldSampler, positions_mm: Coordinates, sizes_mm: Tensor) -> Coordinates:
    """Add osteophytes at the rims and uneven endplates, which are no errors of a mask."""
    (x, y, z), (_, depth_mm, height_mm) = positions_mm, sizes_mm.unbind(1)
    near_disc = torch.exp(-((z.abs() - height_mm / 2 - 3) / sampler.draw_uniform(4, 7)).square())
    near_disc = near_disc * ((y + depth_mm / 2) / depth_mm).clamp(0, 1)
    flaring = sampler.draw_flag(0.4) * sampler.draw_uniform(0, 0.3) * (0.5 + sampler.draw_noise(14, 14, 24)).clamp(0, 2)
    unevenness_mm = sampler.draw_flag(0.6) * sampler.draw_uniform(0, 0.9) * sampler.draw_noise(10)
    return x / (1 + flaring * near_disc), y / (1 + flaring * near_disc), z + unevenness_mm


def _draw_scan_extent(sampler: FieldSampler, sizes_mm: Tensor) -> Tensor:
    """Return the occupancy of the scanned region, which sometimes ends in or near the body."""
    (x, y, z), (width_mm, _, height_mm) = sampler.coordinates_mm, sizes_mm.unbind(1)
    tilt_mm = sampler.draw_flag(0.3) * (sampler.draw_normal(0.15) * y + sampler.draw_normal(0.05) * x)
    fraying_mm = sampler.draw_flag(0.6) * sampler.draw_uniform(0, 2.5) * sampler.draw_noise(6, 6, 40).clamp(min=0)
    axial_mm = sampler.draw_sign() * z + tilt_mm + fraying_mm
    axial_depth_mm = height_mm * sampler.draw_uniform(-0.1, 0.75) - axial_mm + 1e3 * sampler.draw_flag(0.78)
    lateral_depth_mm = width_mm * sampler.draw_uniform(0.55, 1) - x.abs() + 1e3 * sampler.draw_flag(0.8)
    return to_occupancy(torch.minimum(axial_depth_mm, lateral_depth_mm))


def _draw_ct(sampler: FieldSampler, real_ct: Tensor, own: Tensor, bone: Tensor) -> tuple[Tensor, Tensor]:
    """Return a CT with varied contrast, noise and cement, and whether (B, 1, 1, 1) it shows this anatomy.

    It is the real one, a synthetic one, none, or another example's.
    """
    has_real_ct = (real_ct.amax((1, 2, 3), keepdim=True) > 0.2).float()
    ct = torch.lerp(_synthesize_ct(sampler, bone.clamp(max=1)), real_ct, has_real_ct)
    has_ct = torch.lerp(sampler.draw_flag(0.2), sampler.draw_flag(0.6), has_real_ct)
    is_present = (ct > 0.2) * has_ct
    ct = SOFT_TISSUE + (ct - SOFT_TISSUE) * sampler.draw_uniform(0.5, 1.5) + sampler.draw_normal(0.02)
    center_mm = sampler.draw_normal(5), sampler.draw_normal(5), sampler.draw_normal(3)
    cement = to_occupancy(sampler.draw_ellipsoid_depth(center_mm, sampler.draw_uniform(4, 12))) * own
    ct = ct + cement * sampler.draw_flag(0.08) + sampler.draw_uniform(0, 0.04) * torch.randn_like(ct)
    ct, is_swapped = ct.clamp(0.25, 1.25) * is_present, sampler.draw_flag(0.05)
    return torch.lerp(ct, ct.roll(1, 0), is_swapped), has_ct * (1 - is_swapped)


def _synthesize_ct(sampler: FieldSampler, bone: Tensor) -> Tensor:
    """Return soft tissue and fat around marrow with a cortex."""
    cortex = ((1 - blur_field(bone, 1.5)) * 3).clamp(max=1) * sampler.draw_uniform(0, 0.35)
    marrow = sampler.draw_uniform(0.03, 0.25) + 0.02 * sampler.draw_noise(9)
    fat = to_occupancy(4 * sampler.draw_noise(16)) * sampler.draw_uniform(0, 0.1)
    return SOFT_TISSUE + torch.lerp(-fat, marrow + cortex, bone)
