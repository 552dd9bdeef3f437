"""The paper's graph encoder, a DGCNN, computed without materializing edge features."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from .decoders import PAPER_EMBEDDING_SIZE

GRAPH_NEIGHBOR_COUNT = 20
NEGATIVE_SLOPE = 0.2
GROUP_SIZE = 8  # columns of the distance matrix that are pruned together
CHUNK_ROW_COUNT = 256  # rows of a distance matrix in memory at once


class GraphEncoder(nn.Module):
    """Four edge convolutions, the maximum and the mean over the points, and an MLP."""

    def __init__(self, channel_divisor: int = 1) -> None:
        super().__init__()
        widths = [3] + [channels // channel_divisor for channels in (64, 64, 128, 256)]
        total_channels = sum(widths[1:])
        self.edges = nn.ModuleList(EdgeConv(*channels) for channels in pairwise(widths))
        self.join = nn.Sequential(*_build_linear_block(total_channels, total_channels, bias=False))
        self.head = nn.Sequential(
            *_build_linear_block(2 * total_channels, 2 * total_channels, bias=False),
            nn.Dropout(0.5),
            *_build_linear_block(2 * total_channels, 2 * total_channels, bias=True),
            nn.Dropout(0.5),
            nn.Linear(2 * total_channels, PAPER_EMBEDDING_SIZE),
        )

    def forward(self, points_unit: Tensor) -> Tensor:
        """Encode points (B, N, 3) as embeddings (B, 2048)."""
        stages = [points_unit]
        for edge in self.edges:
            stages.append(edge(stages[-1], find_nearest_neighbors(stages[-1])))
        point_features = self.join(torch.cat(stages[1:], dim=2).flatten(0, 1)).unflatten(0, points_unit.shape[:2])
        return self.head(torch.cat([point_features.max(dim=1).values, point_features.mean(dim=1)], dim=1))


class EdgeConv(nn.Module):
    """The maximum over neighbors j of leaky_relu(batch_norm(W [x_j - x_i, x_i])).

    An edge's value is a_j + b_i with a and b linear in x. So the norm's statistics follow from sums over neighbors,
    and the maximum from the largest a_j, or the smallest where the norm's gain is negative.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.linear = nn.Linear(2 * in_channels, out_channels, bias=False)
        self.norm = nn.BatchNorm1d(out_channels)

    def forward(self, features: Tensor, neighbors: Tensor) -> Tensor:
        """Map features (B, N, C) and neighbor indices (B, N, k) to features (B, N, C')."""
        batch_size, point_count, _ = features.shape
        batch_offsets = point_count * torch.arange(batch_size, device=neighbors.device)
        rows = (neighbors + batch_offsets[:, None, None]).flatten(0, 1)
        difference_weight, center_weight = self.linear.weight.chunk(2, dim=1)
        nodes = features.flatten(0, 1)
        if self.training:
            mean, variance = self._compute_edge_statistics(nodes, rows)
        else:
            mean, variance = self.norm.get_buffer("running_mean"), self.norm.get_buffer("running_var")
        gain = self.norm.weight * (variance + self.norm.eps).rsqrt()

        # With the gain folded into the weights, the maximum is the right extremum for either sign.
        neighbor_terms = functional.linear(nodes, difference_weight * gain[:, None]).to(nodes.dtype)  # full precision
        max_terms = functional.embedding_bag(rows, neighbor_terms, mode="max")
        bias = self.norm.bias - mean * gain
        center_terms = functional.linear(nodes, (center_weight - difference_weight) * gain[:, None], bias)
        return functional.leaky_relu_(center_terms + max_terms, NEGATIVE_SLOPE).unflatten(0, (batch_size, point_count))

    def _compute_edge_statistics(self, nodes: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and variance (C',) of all edges from the moments of [x_j, x_i]; update the running ones."""
        with torch.autocast(nodes.device.type, enabled=False):
            center = nodes.mean(dim=0)
            centered = nodes - center
            edge_weights = nodes.new_full((1,), 1 / rows.numel()).expand(rows.numel())
            weighted = centered * nodes.new_zeros(len(nodes)).scatter_add_(0, rows.flatten(), edge_weights)[:, None]
            shift = weighted.sum(dim=0)
            cross_moments = functional.embedding_bag(rows, centered, mode="sum").T @ centered / rows.numel()
            neighbor_weight, center_weight = self.linear.weight.chunk(2, dim=1)
            self_weight = center_weight - neighbor_weight
            mean = neighbor_weight @ shift + center_weight @ center
            variance = (
                (neighbor_weight @ (weighted.T @ centered - shift.outer(shift)) * neighbor_weight)
                + 2 * (neighbor_weight @ cross_moments * self_weight)
                + (self_weight @ (centered.T @ centered / len(centered)) * self_weight)
            ).sum(dim=1).clamp(min=0)  # fmt: skip
        with torch.no_grad():
            self.norm.get_buffer("running_mean").lerp_(mean, 0.1)
            self.norm.get_buffer("running_var").lerp_(variance * rows.numel() / (rows.numel() - 1), 0.1)
        return mean, variance


@torch.no_grad()
def find_nearest_neighbors(features: Tensor) -> Tensor:
    """Return the unsorted indices (B, N, 20) of the nearest neighbors of `features` (B, N, C), each point included."""
    batch_size, point_count, _ = features.shape
    group_count = max(-(-point_count // GROUP_SIZE), GRAPH_NEIGHBOR_COUNT)
    padding = group_count * GROUP_SIZE - point_count
    columns = functional.pad(features, (0, 0, 0, padding)).mT
    offsets = functional.pad(-features.square().sum(dim=2) / 2, (0, padding), value=-torch.inf)[:, None]
    member_offsets = group_count * torch.arange(GROUP_SIZE, device=features.device)
    index_chunks = []
    for rows in features.split(CHUNK_ROW_COUNT, dim=1):
        with torch.autocast(features.device.type, enabled=False):
            similarities = torch.baddbmm(offsets, rows, columns).flatten(0, 1)
        # The k best columns lie in the k groups with the best single column.
        group_maxima = similarities.view(-1, GROUP_SIZE, group_count).amax(dim=1)
        best_groups = group_maxima.topk(GRAPH_NEIGHBOR_COUNT, sorted=False).indices
        candidates = (best_groups[:, None] + member_offsets[:, None]).flatten(1)
        best = candidates.gather(1, similarities.gather(1, candidates).topk(GRAPH_NEIGHBOR_COUNT, sorted=False).indices)
        index_chunks.append(best.view(batch_size, -1, GRAPH_NEIGHBOR_COUNT))
    return torch.cat(index_chunks, dim=1)


def _build_linear_block(in_channels: int, out_channels: int, bias: bool) -> list[nn.Module]:
    linear = nn.Linear(in_channels, out_channels, bias=bias)
    return [linear, nn.BatchNorm1d(out_channels), nn.LeakyReLU(NEGATIVE_SLOPE, inplace=True)]
