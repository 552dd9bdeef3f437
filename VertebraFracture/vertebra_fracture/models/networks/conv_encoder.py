"""The paper's convolutional encoder."""

import math

import torch
from torch import Tensor, nn

from .decoders import PAPER_EMBEDDING_SIZE


class ConvEncoder(nn.Module):
    """A 3D CNN. A small patch skips the last pooling, which would leave only eight voxels to normalize."""

    def __init__(self, shape: tuple[int, int, int], channel_divisor: int = 1) -> None:
        super().__init__()
        c1, c2, c3, c4, c5 = (channels // channel_divisor for channels in (16, 32, 64, 128, 256))
        last_pool = 2 if max(shape) > 32 else 1
        self.layers = nn.Sequential(
            *_build_conv_block(1, c1, stride=2), *_build_conv_block(c1, c2), nn.MaxPool3d(2),
            *_build_conv_block(c2, c3), *_build_conv_block(c3, c4), nn.MaxPool3d(2),
            *_build_conv_block(c4, c5), *_build_conv_block(c5, c5), nn.MaxPool3d(last_pool),
            *_build_conv_block(c5, c5, kernel_size=1), *_build_conv_block(c5, 16 // channel_divisor, kernel_size=1),
        )  # fmt: skip
        voxel_count = math.prod(size // (8 * last_pool) for size in shape)
        self.last = nn.Linear(16 // channel_divisor * voxel_count, PAPER_EMBEDDING_SIZE)

    def forward(self, patches: Tensor) -> Tensor:
        """Encode patches (B, D, H, W) as embeddings (B, 2048)."""
        return self.last(self.layers(patches[:, None].to(memory_format=torch.channels_last_3d)).flatten(1))


def _build_conv_block(in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> list[nn.Module]:
    # Unlike InstanceNorm3d, GroupNorm preserves the channels-last layout.
    instance_norm = nn.GroupNorm(out_channels, out_channels, affine=False)
    convolution = nn.Conv3d(in_channels, out_channels, kernel_size, stride, kernel_size // 2)
    return [convolution, instance_norm, nn.ReLU(inplace=True)]
