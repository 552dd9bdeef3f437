"""A small 3D U-Net with additive skip connections."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval


class ConvBlock(nn.Module):
    """A 3 x 3 x 3 convolution, batch normalization and ReLU."""

    def __init__(self, input_channels: int, output_channels: int, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv3d(input_channels, output_channels, 3, stride, padding=1, bias=False)
        self.norm: nn.Module = nn.BatchNorm3d(output_channels)

    def forward(self, features: Tensor) -> Tensor:
        return torch.relu_(self.norm(self.conv(features)))


class UNet(nn.Module):
    """Map volumes (B, input_channels, X, Y, Z) to logits (B, output_channels, X, Y, Z).

    Args:
        input_channels: Channel count of the input.
        output_channels: Channel count of the logits.
        widths: Channel count at each resolution, finest first. X, Y and Z must be multiples of `size_multiple`.
    """

    def __init__(self, input_channels: int, output_channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.widths = tuple(widths)
        self.size_multiple: int = 2 ** (len(widths) - 1)
        self.stem = ConvBlock(input_channels, widths[0])
        self.encoders = nn.ModuleList(
            nn.Sequential(ConvBlock(fine, coarse, stride=2), ConvBlock(coarse, coarse))
            for fine, coarse in pairwise(widths)
        )
        self.upsamplers = nn.ModuleList(nn.ConvTranspose3d(coarse, fine, 2, 2) for fine, coarse in pairwise(widths))
        self.decoders = nn.ModuleList(ConvBlock(width, width) for width in widths[:-1])
        self.head = nn.Conv3d(widths[0], output_channels, 1)

    def forward(self, volumes: Tensor) -> Tensor:
        skips = [self.stem(volumes.contiguous(memory_format=torch.channels_last_3d))]
        for encoder in self.encoders:
            skips.append(encoder(skips[-1]))
        features = skips.pop()
        for index in reversed(range(len(self.decoders))):
            features = self.decoders[index](self.upsamplers[index](features).add_(skips.pop()))
        logits: Tensor = self.head(features)
        return logits


def fuse_for_inference(network: UNet) -> UNet:
    """Return a channels-last copy in evaluation mode, with batch normalization folded into the convolutions."""
    network = deepcopy(network).eval().requires_grad_(False)
    for block in [module for module in network.modules() if isinstance(module, ConvBlock)]:
        if isinstance(block.norm, nn.BatchNorm3d):
            block.conv, block.norm = fuse_conv_bn_eval(block.conv, block.norm), nn.Identity()
    return network.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]
