"""A finer and faster template pair, whose anchors also encode the local rotation and stretch of the surface."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from .. import template
from ..architecture import Architecture
from ..clouds import compute_cell_means
from ..inputs import NetworkInputs
from ..template import (
    ANCHOR_COUNT,
    ANCHOR_FEATURE_COUNT,
    KERNEL_WIDTHS_MM,
    KEY_POINT_COUNT,
    SHIFT_UNIT_MM,
    blend_anchor_values,
    build_residual_mlp,
    compute_anchor_features,
)

DETAIL_COUNT = 9  # values per anchor, initially a 3x3 matrix
SHAPE_EMBEDDING_SIZE = template.TEMPLATE_EMBEDDING_SIZE + DETAIL_COUNT * ANCHOR_COUNT
POINT_STRIDE = 3  # the encoder takes one in this many surface points
COARSE_CELL_SIZE_MM = 6.5  # for all refinement steps but the last
_ANCHOR_EMBEDDING_SIZE = 16


class ReconstructionNetwork(template.TemplateNetwork):
    """The branch of the restoring pair that reconstructs the current shape."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture, DetailedEncoder(), DetailedKeyPoints())

    def compute_embeddings(self, inputs: NetworkInputs) -> Tensor:
        """Embed every POINT_STRIDE-th point. Training inputs are shuffled and complete, for the loss."""
        points_mm, counts = inputs.points_mm[:, ::POINT_STRIDE], (inputs.counts / POINT_STRIDE).ceil()
        return super().compute_embeddings(replace(inputs, points_mm=points_mm, counts=counts))


def subsample_by_position(points_mm: np.ndarray) -> np.ndarray:
    """Return about one in POINT_STRIDE points, selected by position so that their order does not matter."""
    right_mm, anterior_mm, superior_mm = points_mm.T
    slab_indices = (3.7 * right_mm + 5.3 * anterior_mm + 7.1 * superior_mm).astype(np.int32)
    return points_mm.compress(slab_indices % POINT_STRIDE == 1, axis=0)


class DetailedEncoder(template.TemplateEncoder):
    """Estimates each anchor's shift and local deformation."""

    def __init__(self) -> None:
        super().__init__()
        self.identity = nn.Parameter(0.5 * torch.randn(ANCHOR_COUNT, _ANCHOR_EMBEDDING_SIZE))
        self.describe = nn.Sequential(nn.Linear(ANCHOR_FEATURE_COUNT + 12 + 3 + _ANCHOR_EMBEDDING_SIZE, 48), nn.GELU())
        self.details = build_residual_mlp(2 * 48, 48, 3 + DETAIL_COUNT)

    def forward(self, inputs: NetworkInputs) -> Tensor:
        """Return embeddings (B, SHAPE_EMBEDDING_SIZE)."""
        cells = compute_cell_means(inputs.points_mm, inputs.point_weights)
        coarse = compute_cell_means(cells[:, :3].mT, cells[:, 3], COARSE_CELL_SIZE_MM)
        shifts = self.guess(self._pool_features(coarse)).view(-1, ANCHOR_COUNT, 3)
        for refine, kernel_width_mm in zip(self.rounds, KERNEL_WIDTHS_MM, strict=True):
            is_last = refine is self.rounds[-1]
            # Gradients flow through the anchor features; otherwise the initial estimate drifts in a long run.
            anchors_mm = self.anchors_mm + SHIFT_UNIT_MM * shifts
            features = compute_anchor_features(anchors_mm, cells if is_last else coarse, kernel_width_mm, is_last)
            step = refine(features[..., :ANCHOR_FEATURE_COUNT], shifts, self.around)
            shifts = shifts + step
        identities = self.identity.expand(len(features), -1, -1)
        descriptors = self.describe(torch.cat([features, 5 * step.detach(), identities], dim=2))
        context = torch.cat([descriptors, blend_anchor_values(self.around, descriptors)], dim=2)
        residuals, details = self.details(context).split([3, DETAIL_COUNT], dim=2)
        return torch.cat([(shifts + 0.1 * residuals).flatten(1), details.flatten(1)], dim=1)


class DetailedKeyPoints(template.TemplateKeyPoints):
    """Key points that also follow the local deformations of nearby anchors."""

    def __init__(self) -> None:
        super().__init__()
        self.levers = nn.Parameter(torch.zeros(3, DETAIL_COUNT, KEY_POINT_COUNT))  # millimeters per unit of each detail

    def initialize_template(self, key_points_mm: Tensor, anchors_mm: Tensor) -> None:
        super().initialize_template(key_points_mm, anchors_mm)
        offsets_mm = key_points_mm - self.follows @ anchors_mm
        self.levers.data.copy_(0.5 * torch.einsum("ij,kl->ijlk", torch.eye(3), offsets_mm).flatten(1, 2))

    def decode_points_mm(self, embeddings: Tensor) -> Tensor:
        shifts = embeddings[:, : template.TEMPLATE_EMBEDDING_SIZE]
        details = embeddings[:, template.TEMPLATE_EMBEDDING_SIZE : SHAPE_EMBEDDING_SIZE]
        with torch.autocast(embeddings.device.type, enabled=False):
            blended = blend_anchor_values(self.follows, details.unflatten(1, (ANCHOR_COUNT, DETAIL_COUNT))).mT
            return super().decode_points_mm(shifts.contiguous()) + (blended[:, None] * self.levers).sum(dim=2).mT
