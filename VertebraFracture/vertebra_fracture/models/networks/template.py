"""The template pair: a point encoder that moves anchors onto the surface, and key points that follow the anchors.

The embedding is each anchor's shift from its position on a template. A narrow PointNet estimates the shifts, and
a few refinement steps correct them from the points around each anchor. A few hundred training vertebrae are
therefore enough to reconstruct an unseen one.
"""

import torch
from torch import Tensor, nn

from .architecture import Architecture
from .clouds import compute_cell_means, sample_farthest_points
from .decoders import Decoder, ShapeDecoder
from .grid import VERTEBRA_GRID
from .inputs import NetworkInputs
from .network import Network

KEY_POINT_COUNT = 1920
ANCHOR_COUNT = 192
TEMPLATE_EMBEDDING_SIZE = 3 * ANCHOR_COUNT
SHIFT_UNIT_MM = 10.0  # one unit of the embedding
KERNEL_WIDTHS_MM = (3.0, 2.0, 1.5)  # one for each refinement step
ANCHOR_FEATURE_COUNT = 7  # per anchor and refinement step
DENSITY_FLOOR = 0.05  # close to the key points' density, so that the rendered patch peaks on the surface


class TemplateNetwork(Network):
    """The template encoder, with key points that follow its anchors and are rendered as in pbShape."""

    encoder: "TemplateEncoder"
    decoder: ShapeDecoder

    def __init__(
        self, architecture: Architecture, encoder: "TemplateEncoder | None" = None, key_points: Decoder | None = None
    ) -> None:
        encoder, key_points = encoder or TemplateEncoder(), key_points or TemplateKeyPoints()
        decoder = ShapeDecoder(VERTEBRA_GRID, key_points, torch.zeros(KEY_POINT_COUNT), DENSITY_FLOOR, gain=10.0)
        super().__init__(architecture, encoder, decoder, TEMPLATE_EMBEDDING_SIZE)

    def initialize_template(self, surface_mm: Tensor) -> None:
        """Before training, distribute the key points and the anchors evenly over one vertebra's surface (N, 3)."""
        assert isinstance(self.decoder.key_points, TemplateKeyPoints)
        sampled_mm = torch.from_numpy(sample_farthest_points(surface_mm.numpy(), KEY_POINT_COUNT))
        sorted_mm = sampled_mm[sampled_mm[:, 1].argsort(stable=True)]
        self.encoder.initialize_anchors(sampled_mm[:ANCHOR_COUNT])
        self.decoder.key_points.initialize_template(sorted_mm, sampled_mm[:ANCHOR_COUNT])

    def compute_embeddings(self, inputs: NetworkInputs) -> Tensor:
        with torch.autocast(self.device.type, enabled=False):  # distances need float32, and the network is small
            return self.encoder(inputs)


class TemplateEncoder(nn.Module):
    """Estimates each anchor's shift."""

    anchors_mm: Tensor
    around: Tensor  # (anchors, anchors): Gaussian weights of each anchor's neighborhood

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("anchors_mm", torch.zeros(ANCHOR_COUNT, 3))
        self.register_buffer("around", torch.zeros(ANCHOR_COUNT, ANCHOR_COUNT))
        self.per_point = nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 48), nn.ReLU())
        self.guess = nn.Sequential(nn.LayerNorm(96), build_residual_mlp(96, 128, TEMPLATE_EMBEDDING_SIZE))
        self.rounds = nn.ModuleList(_RefinementStep() for _ in KERNEL_WIDTHS_MM)

    def initialize_anchors(self, anchors_mm: Tensor) -> None:
        """Set the template positions (192, 3) of the anchors."""
        self.anchors_mm.copy_(anchors_mm)
        self.around.copy_(_compute_blend_weights(anchors_mm, anchors_mm, 7.0))

    def forward(self, inputs: NetworkInputs) -> Tensor:
        """Return embeddings (B, 576)."""
        cells = compute_cell_means(inputs.points_mm, inputs.point_weights)
        shifts = self.guess(self._pool_features(cells)).view(-1, ANCHOR_COUNT, 3)
        for refine, kernel_width_mm in zip(self.rounds, KERNEL_WIDTHS_MM, strict=True):
            anchors_mm = self.anchors_mm + SHIFT_UNIT_MM * shifts.detach()
            features = compute_anchor_features(anchors_mm, cells, kernel_width_mm)
            shifts = shifts + refine(features, shifts, self.around)
        return shifts.flatten(1)

    def _pool_features(self, cells: Tensor) -> Tensor:
        """Map cell means (B, 4, M) to the surface mean and root mean square of each point feature (B, 96)."""
        features, weights = self.per_point(cells[:, :3].mT / 20), cells[:, 3:]
        return torch.cat([weights @ features, (weights @ features.square() + 1e-6).sqrt()], dim=2)[:, 0]


class TemplateKeyPoints(Decoder):
    """Template key points, displaced by the nearby anchors and by a learned residual."""

    follows: Tensor  # (key points, anchors): interpolation weights

    def __init__(self) -> None:
        super().__init__()
        self.template = nn.Parameter(torch.zeros(KEY_POINT_COUNT, 3))  # in units of SHIFT_UNIT_MM
        self.register_buffer("follows", torch.zeros(KEY_POINT_COUNT, ANCHOR_COUNT))
        self.detail = build_residual_mlp(TEMPLATE_EMBEDDING_SIZE, 32, 3 * KEY_POINT_COUNT)

    def initialize_template(self, key_points_mm: Tensor, anchors_mm: Tensor) -> None:
        """Set the template's key points (K, 3), and their interpolation weights from the anchors (192, 3)."""
        self.template.data.copy_(key_points_mm / SHIFT_UNIT_MM)
        self.follows.copy_(_compute_blend_weights(key_points_mm, anchors_mm, 3.0))

    def decode_points_mm(self, embeddings: Tensor) -> Tensor:
        with torch.autocast(embeddings.device.type, enabled=False):
            displacements = blend_anchor_values(self.follows, embeddings.view(-1, ANCHOR_COUNT, 3))
            residuals = 0.1 * self.detail(embeddings).view(-1, KEY_POINT_COUNT, 3)
            return SHIFT_UNIT_MM * (self.template + displacements + residuals)


class _RefinementStep(nn.Module):
    """Corrects the shifts from local and global anchor features."""

    def __init__(self) -> None:
        super().__init__()
        self.identity = nn.Parameter(0.5 * torch.randn(ANCHOR_COUNT, 8))
        self.describe = nn.Sequential(nn.Linear(ANCHOR_FEATURE_COUNT + 3 + 8, 32), nn.GELU())
        self.near = build_residual_mlp(3 * 32, 48, 3)
        self.whole = build_residual_mlp(ANCHOR_COUNT * ANCHOR_FEATURE_COUNT, 64, TEMPLATE_EMBEDDING_SIZE)

    def forward(self, features: Tensor, shifts: Tensor, neighbor_weights: Tensor) -> Tensor:
        """Map features (B, 192, 7), shifts (B, 192, 3) and `neighbor_weights` (192, 192) to corrections (B, 192, 3)."""
        strain = 3 * (shifts - blend_anchor_values(neighbor_weights, shifts))
        descriptors = self.describe(torch.cat([features, strain, self.identity.expand(len(features), -1, -1)], dim=2))
        neighborhood = blend_anchor_values(neighbor_weights, descriptors)
        wide_neighborhood = blend_anchor_values(neighbor_weights, neighborhood)
        local_corrections = self.near(torch.cat([descriptors, neighborhood, wide_neighborhood], dim=2))
        return 0.3 * local_corrections + 0.1 * self.whole(features.flatten(1)).view_as(local_corrections)


def compute_anchor_features(
    anchors_mm: Tensor, cells: Tensor, kernel_width_mm: float, with_covariances: bool = False
) -> Tensor:
    """Return features (B, 192, 7) of the cell means (B, 4, M) around the anchors (B, 192, 3).

    They are the offset to the nearest surface, the offset to the centroid of the surface that is softly assigned
    to the anchor, and the weight of that surface. `with_covariances` appends 12 values: the covariances of both
    point sets.
    """
    ones = torch.ones_like(anchors_mm[..., :1])
    # With the rows [p, 1, |p|^2] of the points, these give 1 + (distance / kernel width)^2.
    squares = anchors_mm.square().sum(dim=2, keepdim=True)
    factors = torch.cat([-2 * anchors_mm, squares + kernel_width_mm**2, ones], dim=2) / kernel_width_mm**2
    points_mm, weights = cells[:, :3], cells[:, 3:]
    rows = torch.cat([points_mm, torch.ones_like(weights), points_mm.square().sum(dim=1, keepdim=True)], dim=1)
    affinity = (factors @ rows).square_().pow_(-2)  # (B, 192, M); unlike a Gaussian, it never underflows
    products = [points_mm.square(), points_mm * points_mm.roll(1, dims=1)] if with_covariances else []
    weighted = torch.cat([rows[:, :4], *products], dim=1) * weights
    moments = torch.cat([weighted, weighted / affinity.sum(dim=1, keepdim=True)], dim=1)
    sums = (affinity @ moments.mT).unflatten(2, (2, -1))
    means_mm = sums[..., :3] / sums[..., 3:4]
    offsets = ((means_mm - anchors_mm[:, :, None]) / 3).flatten(2)
    features = [offsets * (1 + offsets.abs() / 2).rsqrt(), (ANCHOR_COUNT * sums[:, :, 1, 3:4] + 0.2).log()]
    if with_covariances:
        mean_products = torch.cat([means_mm.square(), means_mm * means_mm.roll(1, dims=3)], dim=3)
        covariances = (sums[..., 4:] / sums[..., 3:4] - mean_products).flatten(2) / 3
        features.append(covariances * (1 + covariances.abs()).rsqrt())
    return torch.cat(features, dim=2)


def blend_anchor_values(weights: Tensor, values: Tensor) -> Tensor:
    """Return weights (N, 192) @ values (B, 192, C), computed as one matrix product."""
    return (values.mT.contiguous() @ weights.T).mT


def _compute_blend_weights(points_mm: Tensor, anchors_mm: Tensor, width_mm: float) -> Tensor:
    """Return Gaussian weights (N, 192) whose rows sum to 1. Negligible ones are set to 0, since denormals are slow."""
    weights = (-torch.cdist(points_mm, anchors_mm).square() / (2 * width_mm**2)).softmax(dim=1)
    return weights * (weights > 1e-6)


def build_residual_mlp(input_size: int, hidden_size: int, output_size: int) -> nn.Sequential:
    """Return a two-layer MLP whose output is initially 0."""
    output_layer = nn.Linear(hidden_size, output_size)
    nn.init.zeros_(output_layer.weight)
    nn.init.zeros_(output_layer.bias)
    return nn.Sequential(nn.Linear(input_size, hidden_size), nn.GELU(), output_layer)
