"""The paper's point encoder, a PointNet."""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .decoders import PAPER_EMBEDDING_SIZE
from .transfer import split_for_cache

EPSILON = 1e-5
MIN_CONV_BATCH_SIZE = 16  # on one thread, torch dispatches a 1x1 convolution to oneDNN only from this batch size


class PointEncoder(nn.Module):
    """Layers with instance norm on each point, the maximum over the points, and an MLP."""

    def __init__(self, channel_divisor: int = 1) -> None:
        super().__init__()
        widths = [3] + [channels // channel_divisor for channels in (64, 64, 64, 128, 256, 512)]
        hidden = 1024 // channel_divisor
        self.per_point = nn.ModuleList(nn.Linear(*channels, bias=False) for channels in pairwise(widths))
        self.head = nn.Sequential(
            nn.Linear(widths[-1], hidden, bias=False),
            nn.LayerNorm(hidden, elementwise_affine=False),
            nn.ReLU(),
            nn.Dropout(0.5),
            nn.Linear(hidden, PAPER_EMBEDDING_SIZE),
        )

    def forward(self, points_unit: Tensor) -> Tensor:
        """Encode points (B, N, 3) as embeddings (B, 2048)."""
        parts = (self._pool_features(part.transpose(0, 1).contiguous()) for part in split_for_cache(points_unit))
        return self.head(torch.cat(list(parts)))

    def _pool_features(self, features: Tensor) -> Tensor:
        """Map points (N, B, 3) to max-pooled features (B, 512)."""
        *hidden_weights, weight = (layer.get_parameter("weight") for layer in self.per_point)
        for layer in hidden_weights:
            features = _HiddenLayer.apply(features, layer)
        max_values, variance = _MaximumAndVariance.apply(features, weight)
        return (max_values * (variance.clamp(min=0) + EPSILON).rsqrt()).relu()


def find_argmax_rows(features: Tensor) -> Tensor:
    """Return the argmax (B, C) over axis 0 of (N, B, C). Unlike `argmax`, pooling is vectorized across channels."""
    image = features.flatten(1)[None, :, None].permute(0, 3, 1, 2)
    return functional.max_pool2d(image, (len(features), 1), return_indices=True)[1].view(features.shape[1:])


def _apply_linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None, groups: int = 1) -> Tensor:
    """Apply a linear layer to rows (R, C) as a convolution, which is twice as fast on an AMD CPU with AVX-512."""
    images = rows.view(math.gcd(len(rows), MIN_CONV_BATCH_SIZE), -1, 1, rows.shape[1]).permute(0, 3, 1, 2)
    products = functional.conv2d(images, weight[..., None, None], bias, groups=groups)
    return products.permute(0, 2, 3, 1).contiguous().flatten(0, 2)


class _HiddenLayer(torch.autograd.Function):
    """Applies a weight (K, C), instance norm and ReLU to features (N, B, C).

    On the CPU, this backward pass is twice as fast as those of `conv2d` and `batch_norm`.
    """

    @staticmethod
    def forward(context: Any, features: Tensor, weight: Tensor) -> Tensor:
        centered = _apply_linear(features.flatten(0, 1), weight).view(len(features), -1)
        output = centered.sub_(centered.mean(dim=0)) * centered
        scale = output.mean(dim=0).add_(EPSILON).rsqrt_()
        output = torch.mul(centered, scale, out=output).relu_().view(*features.shape[:2], -1)
        context.save_for_backward(features, weight, centered, scale)
        return output

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        features, weight, centered, scale = context.saved_tensors
        gradient = torch.ops.aten.threshold_backward(gradient.flatten(1), centered, 0)
        slope = scale.square() * (gradient * centered).mean(dim=0)
        gradient.sub_(gradient.mean(dim=0)).addcmul_(centered, slope, value=-1).mul_(scale)
        rows = gradient.view(-1, len(weight))
        features_gradient = _apply_linear(rows, weight.T.to(rows.dtype).contiguous()).view_as(features)
        return features_gradient, rows.T @ features.flatten(0, 1).to(rows.dtype)


class _MaximumAndVariance(torch.autograd.Function):
    """Applies a weight (K, C) to features (N, B, C), and returns each channel's centered maximum and variance (B, K).

    The norm and ReLU are monotonic, so the last layer needs gradients only at each channel's maximum, and its
    variance follows from the covariance of its input.
    """

    @staticmethod
    def forward(context: Any, features: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        point_count, batch_size, _ = features.shape
        rows, mean = features.flatten(0, 1), features.mean(dim=0)
        max_indices = find_argmax_rows(_apply_linear(rows, weight).view(point_count, batch_size, -1))
        max_indices = (batch_size * max_indices + torch.arange(batch_size, device=rows.device)[:, None]).flatten()
        max_rows = rows.index_select(0, max_indices).view(batch_size, *weight.shape).sub_(mean[:, None])
        covariance = _compute_gram(features.transpose(0, 1)).div_(point_count) - mean[:, :, None] * mean[:, None]
        projected = weight @ covariance
        context.save_for_backward(features, weight, mean, max_indices, max_rows, projected)
        return (max_rows * weight).sum(dim=2), (projected * weight).sum(dim=2)

    @staticmethod
    def backward(context: Any, max_gradient: Tensor, variance_gradient: Tensor) -> tuple[Tensor, Tensor]:
        features, weight, mean, max_indices, max_rows, projected = context.saved_tensors
        point_count, batch_size, _ = features.shape
        max_gradient, variance_gradient = max_gradient[..., None], 2 * variance_gradient[..., None]
        rows_gradient, matrix = max_gradient * weight, (variance_gradient / point_count * weight).mT @ weight
        bias = -rows_gradient.sum(dim=1) / point_count - (matrix * mean[:, None]).sum(dim=2)
        matrix, bias, rows_gradient = (value.to(features.dtype) for value in (matrix, bias, rows_gradient))  # autocast
        gradient = _apply_linear(features.flatten(1), matrix.flatten(0, 1), bias.flatten(), groups=batch_size)
        gradient.view(-1, weight.shape[1]).index_add_(0, max_indices, rows_gradient.flatten(0, 1))
        return gradient.view_as(features), (max_gradient * max_rows).addcmul_(variance_gradient, projected).sum(dim=0)


def _compute_gram(clouds: Tensor) -> Tensor:
    """Return clouds.mT @ clouds for clouds (B, N, C). The result is symmetric, so a quarter of it is copied."""
    half = clouds.shape[2] // 2
    upper, corner = clouds[..., :half].mT @ clouds, clouds[..., half:].mT @ clouds[..., half:]
    return torch.cat([upper, torch.cat([upper[..., half:].mT, corner], dim=2)], dim=1)
