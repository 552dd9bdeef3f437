"""The paper's three decoders."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .grid import PatchGrid
from .patch import convert_mm_to_unit, convert_unit_to_mm
from .splat import render_cropped_patch, render_patches

PAPER_EMBEDDING_SIZE = 2048


class Decoder(nn.Module):
    """Decodes embeddings (B, E) to points, a patch or both. The base class, for end-to-end networks, gives neither."""

    def decode_points_mm(self, embeddings: Tensor) -> Tensor | None:
        """Return points (B, K, 3) in the body frame, or None if the decoder has none."""
        return None

    @property
    def values(self) -> Tensor | None:
        """The value (K,) that each point contributes to the patch, or None."""
        return None


class PatchDecoder(Decoder):
    """A decoder that reconstructs a voxel patch."""

    def __init__(self, grid: PatchGrid) -> None:
        super().__init__()
        self.grid = grid

    def decode_patches(self, embeddings: Tensor) -> Tensor:
        """Return patches (B, D, H, W) with values in [0, 1]."""
        raise NotImplementedError

    def decode_cropped_patch(self, embedding: Tensor, points_mm: Tensor | None) -> tuple[Tensor, list[int]]:
        """Return a crop that contains all nonzero voxels, and its first voxel's index.

        Args:
            embedding: One embedding (1, E).
            points_mm: Its result (K, 3) of `decode_points_mm`, which is faster for a whole batch.
        """
        return self.decode_patches(embedding)[0], [0, 0, 0]


class ConvDecoder(PatchDecoder):
    """Convolutions and pixel shuffles from 4^3 to 64^3 or, for a small patch, to 32^3."""

    def __init__(self, grid: PatchGrid) -> None:
        super().__init__(grid)
        # Per stage: input channels, output channels, kernel size.
        full_shapes = ((32, 256, 1), (32, 256, 1), (32, 128, 3), (16, 64, 3))
        stage_shapes = full_shapes if max(grid.shape) > 32 else ((32, 128, 1), (16, 64, 3), (8, 16, 3))
        self.stages = nn.ModuleList(nn.Conv3d(*stage, padding=stage[2] // 2) for stage in stage_shapes)
        self.last = nn.Conv3d(stage_shapes[-1][1] // 8, 1, 1)
        nn.init.constant_(self.last.get_parameter("bias"), -2.0)  # most of a patch is empty

    def decode_patches(self, embeddings: Tensor) -> Tensor:
        volumes = embeddings.view(-1, 32, 4, 4, 4)
        for stage in self.stages:
            volumes = functional.instance_norm(_shuffle_pixels(stage(volumes))).relu()
        logits = self.last(volumes).float()
        if logits.shape[2:] != self.grid.shape:
            logits = functional.interpolate(logits, self.grid.shape, mode="trilinear")
        return logits[:, 0].sigmoid()


class PointDecoder(Decoder):
    """Each stage reshapes channels into points: 30, 120, 480, and so on up to `point_count`."""

    def __init__(self, grid: PatchGrid, point_count: int) -> None:
        super().__init__()
        self.grid = grid
        # Per stage: input channels, depthwise multiplier, channels after reshaping.
        extra_multipliers = {480: (), 960: (2,), 1920: (4,), 3840: (4, 2)}[point_count]
        stage_shapes = [(64, 2, 32), (32, 2, 16), *((16, multiplier, 16) for multiplier in extra_multipliers)]
        self.output_channels = [64] + [channels for _, _, channels in stage_shapes]
        depthwise = [nn.Conv1d(width, width * multiplier, 1, groups=width) for width, multiplier, _ in stage_shapes]
        self.stages = nn.ModuleList([nn.Conv1d(256, 240, 1), *depthwise])
        self.last = nn.Conv1d(16, 3, 1)

    def decode_points_mm(self, embeddings: Tensor) -> Tensor:
        with torch.autocast(embeddings.device.type, enabled=False):  # bfloat16 is too coarse for coordinates
            features = embeddings.view(-1, 256, 8)
            for stage, channels in zip(self.stages, self.output_channels, strict=True):
                features = functional.instance_norm(stage(features).reshape(len(features), channels, -1)).relu()
            return convert_unit_to_mm(self.last(features).tanh().transpose(1, 2), self.grid)


class ShapeDecoder(PatchDecoder):
    """pbShape: key points, each with a learned value that all vertebrae share, splatted into the patch."""

    def __init__(self, grid: PatchGrid, key_points: Decoder, logits: Tensor, floor: float = 0.001, gain: float = 1.0):
        super().__init__(grid)
        self.key_points = key_points
        self.logits = nn.Parameter(logits)
        self.floor = floor
        self.gain = gain  # speeds up the learning of the values in a short run

    def decode_points_mm(self, embeddings: Tensor) -> Tensor:
        points_mm = self.key_points.decode_points_mm(embeddings)
        assert points_mm is not None
        return points_mm

    @property
    def values(self) -> Tensor:
        return (self.gain * self.logits).sigmoid()

    def decode_patches(self, embeddings: Tensor) -> Tensor:
        with torch.autocast(embeddings.device.type, enabled=False):
            points_unit = convert_mm_to_unit(self.decode_points_mm(embeddings), self.grid)
            return render_patches(points_unit, self.values, self.grid.shape, self.floor)

    def decode_cropped_patch(self, embedding: Tensor, points_mm: Tensor | None) -> tuple[Tensor, list[int]]:
        assert points_mm is not None
        return render_cropped_patch(convert_mm_to_unit(points_mm, self.grid), self.values, self.grid.shape, self.floor)


def _shuffle_pixels(volumes: Tensor) -> Tensor:
    """Rearrange (B, 8C, D, H, W) to (B, C, 2D, 2H, 2W)."""
    batch_size, _, depth, height, width = volumes.shape
    blocks = volumes.reshape(batch_size, -1, 2, 2, 2, depth, height, width).permute(0, 1, 5, 2, 6, 3, 7, 4)
    return blocks.reshape(batch_size, -1, 2 * depth, 2 * height, 2 * width)
