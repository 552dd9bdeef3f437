"""Random scalars and fields on a batch of training grids."""

import torch
from torch import Tensor
from torch.nn import functional

from vertebra_fracture.models.repair_network import BODY_OFFSET_MM, CROP_SIZE, VOXEL_MM

SHIFT_MARGIN = 4  # extra voxels above and below, for centering the crop on the corrupted label
GRID_SHAPE = (CROP_SIZE, CROP_SIZE, CROP_SIZE + 2 * SHIFT_MARGIN)

Coordinates = tuple[Tensor, Tensor, Tensor]


class FieldSampler:
    """Draws from torch's global generator. Scalars are (B, 1, 1, 1), and fields broadcast to (B, *GRID_SHAPE)."""

    def __init__(self, batch_size: int, device: torch.device) -> None:
        self.batch_size, self.device = batch_size, device
        x, y, z = (
            (torch.arange(size, device=device) - (size - 1) / 2) * VOXEL_MM - offset_mm
            for size, offset_mm in zip(GRID_SHAPE, BODY_OFFSET_MM, strict=True)
        )
        self.coordinates_mm: Coordinates = x[None, :, None, None], y[None, None, :, None], z[None, None, None, :]

    def draw_uniform(self, low: float, high: float) -> Tensor:
        return low + (high - low) * torch.rand(self.batch_size, 1, 1, 1, device=self.device)

    def draw_normal(self, deviation: float = 1.0) -> Tensor:
        return deviation * torch.randn(self.batch_size, 1, 1, 1, device=self.device)

    def draw_flag(self, probability: float) -> Tensor:
        """Return 1.0 with `probability`, else 0.0."""
        return (self.draw_uniform(0, 1) < probability).float()

    def draw_sign(self) -> Tensor:
        return 2 * self.draw_flag(0.5) - 1

    def draw_noise(self, *wavelengths_mm: float) -> Tensor:
        """Return smooth noise of about unit variance, with one wavelength for all axes or one for each."""
        lengths_mm = wavelengths_mm * (3 // len(wavelengths_mm))
        shape = [round(size * VOXEL_MM / length) + 1 for size, length in zip(GRID_SHAPE, lengths_mm, strict=True)]
        noise = 1.7 * torch.randn(self.batch_size, *shape, device=self.device)
        for size in GRID_SHAPE:  # separable interpolation is several times faster than the trilinear kernel
            identity = torch.eye(noise.shape[1], device=self.device)[None]
            noise = noise.movedim(1, -1) @ functional.interpolate(identity, size, mode="linear")[0]
        return noise

    def draw_border_noise(self) -> Tensor:
        """Return the displacement in mm of an erroneous region's border, with the axial streaks of real segmenters."""
        lobes, streaks = self.draw_noise(10), self.draw_noise(14, 14, 2.5)
        return self.draw_uniform(0.3, 3) * lobes + self.draw_uniform(0, 1.7) ** 2 * streaks

    def draw_plane_distance(self, point_mm: Coordinates, vertical_bias: Tensor | float = 0.0) -> Tensor:
        """Return the signed distance in mm from a plane through `point_mm`. `vertical_bias` is added to its normal."""
        normal = torch.stack([self.draw_normal(0.6), self.draw_normal(), self.draw_normal() + vertical_bias])
        x, y, z = (
            component * (axis_mm - origin_mm)
            for component, axis_mm, origin_mm in zip(
                functional.normalize(normal, dim=0), self.coordinates_mm, point_mm, strict=True
            )
        )
        return x + y + z

    def draw_ellipsoid_depth(self, center_mm: Coordinates, radius_mm: Tensor) -> Tensor:
        """Return the approximate depth in mm below the surface of an ellipsoid, which is negative outside."""
        x, y, z = (
            ((axis_mm - origin_mm) * self.draw_uniform(0.65, 1.4)).square()
            for axis_mm, origin_mm in zip(self.coordinates_mm, center_mm, strict=True)
        )
        return radius_mm - (x + y + z).sqrt()


def to_occupancy(depth_mm: Tensor) -> Tensor:
    """Convert a signed depth below a surface to the occupancy of voxels."""
    return (depth_mm / VOXEL_MM + 0.5).clamp(0, 1)


def blur_field(field: Tensor, sigma_mm: float) -> Tensor:
    """Apply a Gaussian filter to fields (B, X, Y, Z)."""
    for size in field.shape[1:]:
        positions_mm = torch.arange(size, device=field.device) * VOXEL_MM
        kernel = torch.exp((-(((positions_mm[:, None] - positions_mm) / sigma_mm) ** 2) / 2).clamp(min=-20))
        field = field.movedim(1, -1) @ (kernel / kernel.sum(0))
    return field
