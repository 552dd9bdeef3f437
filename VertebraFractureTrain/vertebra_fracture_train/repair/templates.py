"""Clean vertebrae in their bodies' frames: the source of every training example."""

from dataclasses import dataclass, fields

from torch import Tensor

TEMPLATE_VOXEL_MM = 1.5
TEMPLATE_SIZE = 72
TEMPLATE_CENTER_MM = (0.0, -8.0, 0.0)  # in the body's frame
FULL_SCALE = 63  # the stored value of an occupancy, or a normalized CT value, of 1


@dataclass(frozen=True)
class Templates:
    """N vertebrae. The spatial axes are right, anterior and superior."""

    volumes: Tensor  # (N, 4, 72, 72, 72) uint8: the vertebra, those above, those below, and the CT or 0
    sizes_mm: Tensor  # (N, 3): the body's width, depth and mean height
    height_losses: Tensor  # (N,)
    sampling_weights: Tensor  # (N,)

    def select(self, indices: Tensor) -> "Templates":
        """Return the vertebrae at `indices`."""
        return Templates(*(getattr(self, field.name)[indices] for field in fields(self)))

    def to_device(self, device: str) -> "Templates":
        """Return the same vertebrae on `device`."""
        return Templates(*(getattr(self, field.name).to(device) for field in fields(self)))
