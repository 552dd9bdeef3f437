"""Encodes the pillars of a body and its neighbors, and decodes the height that the body lost."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ....morphometry import KNOT_RANKS, NEIGHBORS_PER_SIDE
from .pillars import ARCH_FEATURE_COUNT, BODY_CELL_MASK, CELL_X, CELL_Y, PILLAR_GRID_SIZE, WINDOW_SIZE, ColumnFeatures

COLUMN_EMBEDDING_SIZE = 32
VERTEBRA_CODE_SIZE = 48  # of the per-vertebra code that attention exchanges
BODY_CELL_COUNT = int(BODY_CELL_MASK.sum())
MIN_PILLAR_FRACTION = 0.55  # of the tallest adjacent pillar; a lower one contains only a rim or a fragment


def compute_gaussian_weights(width: float) -> np.ndarray:
    """Return the Gaussian weights (cells, cells) between grid cells. `width` is in half widths of the body."""
    squares = (CELL_X[:, None] - CELL_X) ** 2 + (CELL_Y[:, None] - CELL_Y) ** 2
    return np.exp(-np.minimum(squares / (2 * width**2), 30))


class HeightMapNormalizer(nn.Module):
    """Fills holes in the pillars and removes the tilt and offset of the body frame. It has no parameters."""

    interpolation: Tensor
    detrending: Tensor
    body_selection: Tensor

    def __init__(self) -> None:
        super().__init__()
        plane = np.stack([np.ones(BODY_CELL_COUNT), CELL_X[BODY_CELL_MASK], CELL_Y[BODY_CELL_MASK]], axis=1)
        constants = {
            "interpolation": (compute_gaussian_weights(0.14) + 1e-6) * BODY_CELL_MASK[:, None],
            "detrending": np.eye(BODY_CELL_COUNT) - plane @ np.linalg.pinv(plane),
            "body_selection": np.eye(PILLAR_GRID_SIZE * PILLAR_GRID_SIZE)[:, BODY_CELL_MASK],
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values.tolist()), persistent=False)

    def fill_holes(self, pillars: Tensor) -> Tensor:
        """Return pillars (..., 2, cells) with empty and partial cells interpolated from their neighbors."""
        heights = pillars.sum(dim=-2, keepdim=True)
        height_maps = heights.reshape(1, -1, PILLAR_GRID_SIZE, PILLAR_GRID_SIZE)
        tallest = functional.max_pool2d(height_maps, 3, 1, 1).view_as(heights)
        validity = (heights / tallest.clamp(min=0.01) - MIN_PILLAR_FRACTION).mul(5).clamp(0, 1) + 1e-9
        weighted = validity * pillars.clamp(min=-1)
        return weighted + (1 - validity) * (weighted @ self.interpolation) / (validity @ self.interpolation)

    def forward(self, pillars: Tensor) -> Tensor:
        """Map pillars (..., 2, cells) to features (..., 2 * BODY_CELL_COUNT + 1): mean height, profile and warp."""
        superior, inferior = (self.fill_holes(pillars) @ self.body_selection).unbind(dim=-2)
        heights = (superior + inferior).clamp(min=0.02)
        mean = heights.mean(dim=-1, keepdim=True)
        profile, warp = heights / mean - 1, (superior - inferior) @ self.detrending / mean
        return torch.cat([8 * (mean / 0.7).log(), 4 * profile.clamp(max=1), 2 * warp.clamp(-1, 1)], dim=-1)


def decode_severity(embeddings: Tensor) -> tuple[Tensor, Tensor]:
    """Return the Genant height loss that a clean mask would give, and its standard error, from the first two values."""
    return 0.15 + 0.1 * embeddings[..., 0], 0.02 * embeddings[..., 1].exp()


class ColumnEncoder(nn.Module):
    """Encodes each vertebra separately, then applies attention over its neighbors."""

    knots: Tensor
    offsets: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.normalizer = HeightMapNormalizer()
        self.register_buffer("knots", torch.tensor(KNOT_RANKS, dtype=torch.float32), persistent=False)
        positions = torch.arange(float(WINDOW_SIZE))
        self.register_buffer("offsets", positions - positions[:, None], persistent=False)
        self.shape = nn.Linear(2 * BODY_CELL_COUNT, 96)
        self.facts = nn.Linear(2 + ARCH_FEATURE_COUNT + len(KNOT_RANKS), 96)  # projects the scalar features
        # The per-vertebra MLP.
        self.own = nn.Sequential(nn.GELU(), nn.Linear(96, 96), nn.GELU(), nn.Linear(96, VERTEBRA_CODE_SIZE))
        self.asks = nn.Linear(VERTEBRA_CODE_SIZE, 32)  # the attention's query projection
        self.answers = nn.Linear(VERTEBRA_CODE_SIZE, 32)  # its key projection
        self.apart = nn.Linear(4, 32)  # its relative position encoding
        self.pair = nn.Sequential(nn.GELU(), nn.Linear(32, 1 + 16))
        # The output MLP.
        self.together = nn.Sequential(
            nn.Linear(VERTEBRA_CODE_SIZE + 16, 96), nn.GELU(), nn.Linear(96, COLUMN_EMBEDDING_SIZE)
        )

    def forward(self, column: ColumnFeatures) -> Tensor:
        """Return embeddings (B, W, COLUMN_EMBEDDING_SIZE). Only the center one has all neighbors on both sides."""
        height_features = self.normalizer(column.pillars)
        coarseness = 8 * column.slice_mm / column.size_mm
        level = (-((column.rank[..., None] - self.knots) / 2).square()).clamp(min=-20).exp()
        scalar_features = torch.cat([height_features[..., :1], coarseness[..., None], 5 * column.arch, level], dim=-1)
        codes = self.own(self.shape(height_features[..., 1:]) + self.facts(scalar_features))

        log_size = 8 * column.size_mm.log()
        size_ratios, height_ratios, rank_offsets = (
            x[:, None] - x[:, :, None] for x in (log_size, log_size + height_features[..., 0], column.rank)
        )
        offsets = self.offsets.expand_as(size_ratios)
        relations = [size_ratios, height_ratios, rank_offsets.clamp(-5, 5) / 2, offsets.abs() / 2]
        pair_features = torch.stack(relations, dim=-1)
        pairs = self.pair(self.asks(codes)[:, :, None] + self.answers(codes)[:, None] + self.apart(pair_features))
        attention_mask = column.present[:, None] * (offsets != 0) * (offsets.abs() <= NEIGHBORS_PER_SIDE)
        weights = attention_mask[..., None] * functional.softplus(2 * pairs[..., :1])
        context = (weights * pairs[..., 1:]).sum(dim=2) / (weights.sum(dim=2) + 0.3)
        return self.together(torch.cat([codes, context], dim=-1))


class HeightLossDecoder(nn.Module):
    """Decodes the depression of each pillar's top and bottom, in units of the body's size."""

    basis: Tensor

    def __init__(self) -> None:
        super().__init__()
        # A smooth basis: Gaussian interpolation of values at every second cell.
        node_count = PILLAR_GRID_SIZE // 2
        weights = compute_gaussian_weights(0.2).reshape(node_count, 2, node_count, 2, -1).sum((1, 3))
        weights = weights.reshape(-1, PILLAR_GRID_SIZE * PILLAR_GRID_SIZE)
        weights = np.where(weights > 1e-6, weights / weights.sum(0), 0)
        self.register_buffer("basis", torch.tensor(weights.tolist()), persistent=False)
        self.values = nn.Sequential(nn.Linear(COLUMN_EMBEDDING_SIZE, 64), nn.GELU(), nn.Linear(64, 2 * len(weights)))

    def forward(self, embeddings: Tensor) -> Tensor:
        """Map embeddings (..., COLUMN_EMBEDDING_SIZE) to depressions (..., 2, cells)."""
        return 0.1 * self.values(embeddings).unflatten(-1, (2, -1)) @ self.basis
