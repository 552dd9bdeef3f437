"""Unoptimized implementations that follow the paper: the tests' references and the benchmark's baseline."""

import torch
from torch.nn import functional

from vertebra_fracture.models.networks.graph_encoder import GRAPH_NEIGHBOR_COUNT, NEGATIVE_SLOPE
from vertebra_fracture.models.networks.grid import VERTEBRA_GRID
from vertebra_fracture.models.networks.patch import convert_mm_to_unit


def splat_values(points_unit, values, shape):
    """Splat values (B, C, K) at points (B, K, 3) into (B, C, *shape), as the gradient of `grid_sample`."""
    return _SampleGradient.apply(points_unit.flip(-1)[:, :, None, None], values[..., None, None], shape)


class _SampleGradient(torch.autograd.Function):
    """`grid_sample` has no second derivative, but that of its adjoint is `grid_sample` again."""

    @staticmethod
    def forward(context, grid, values, shape):
        context.save_for_backward(grid, values)
        with torch.enable_grad():
            volume = values.new_zeros(*values.shape[:2], *shape, requires_grad=True)
            sampled = functional.grid_sample(volume, grid.detach(), align_corners=False)
            return torch.autograd.grad(sampled, volume, values)[0]

    @staticmethod
    def backward(context, gradient):
        grid, values = context.saved_tensors
        with torch.enable_grad():
            grid = grid.detach().requires_grad_()
            sampled = functional.grid_sample(gradient, grid, align_corners=False)
            return torch.autograd.grad(sampled, grid, values)[0], sampled.detach(), None


def apply_box_filter(volumes, pass_count):
    for _ in range(pass_count):
        volumes = functional.avg_pool3d(volumes, 3, stride=1, padding=1)
    return volumes


def render_patches(points_unit, values, shape, floor):
    """Render values (K,) at points (B, K, 3) as patches (B, *shape)."""
    values = values.expand(len(points_unit), 1, -1)
    numerator = apply_box_filter(splat_values(points_unit, values, shape), 3)
    weight = apply_box_filter(splat_values(points_unit, torch.ones_like(values), shape), 3)
    return (numerator / (weight + floor))[:, 0]


def run_shape_decoder(decoder, embeddings):
    return render_patches(
        convert_mm_to_unit(decoder.points_mm(embeddings), VERTEBRA_GRID),
        decoder.values,
        VERTEBRA_GRID.shape,
        decoder.floor,
    )


def compute_target_patches(surface_patches):
    return (3 * apply_box_filter(surface_patches[:, None], 1)[:, 0]).tanh()


def compute_smooth_l1_loss(patches, targets):
    return functional.smooth_l1_loss(4 * patches, 4 * targets)


def compute_squared_distances(points, neighbor_features):
    """Return the dense matrix (..., N, M)."""
    return (
        points.square().sum(-1)[..., None]
        + neighbor_features.square().sum(-1)[..., None, :]
        - 2 * points @ neighbor_features.mT
    )


def compute_chamfer_loss(points, target):
    squares = compute_squared_distances(points, target)
    return squares.min(dim=-1).values.mean() + squares.min(dim=-2).values.mean()


def sample_farthest_points(points, count):
    """Sample `count` points, starting at the first."""
    nearest = torch.full((len(points),), torch.inf)
    indices = []
    for _ in range(count):
        indices.append(nearest.argmax())
        nearest = torch.minimum(nearest, (points - points[indices[-1]]).square().sum(dim=1))
    return points[torch.stack(indices)]


def run_point_encoder(encoder, points_unit):
    features = points_unit.transpose(1, 2)
    for layer in encoder.per_point:
        features = functional.instance_norm(functional.conv1d(features, layer.weight[..., None])).relu()
    return encoder.head(features.max(dim=2).values)


def find_nearest_neighbors(features):
    return compute_squared_distances(features, features).topk(GRAPH_NEIGHBOR_COUNT, largest=False).indices


def run_edge_conv(edge, features, neighbors):
    neighbor_features = features[torch.arange(len(features))[:, None, None], neighbors]
    center_features = features[:, :, None].expand_as(neighbor_features)
    edges = (
        torch.cat([neighbor_features - center_features, center_features], dim=3).permute(0, 3, 1, 2).contiguous()
    )  # (B, 2C, N, k)
    norm = edge.norm
    edges = functional.conv2d(edges, edge.linear.weight[..., None, None])
    edges = functional.batch_norm(edges, norm.running_mean, norm.running_var, norm.weight, norm.bias, edge.training)
    return functional.leaky_relu(edges, NEGATIVE_SLOPE).max(dim=3).values.transpose(1, 2)


def run_graph_encoder(encoder, points_unit):
    stages = [points_unit]
    for edge in encoder.edges:
        stages.append(run_edge_conv(edge, stages[-1], find_nearest_neighbors(stages[-1].detach())))
    joined = encoder.join(torch.cat(stages[1:], dim=2).flatten(0, 1)).unflatten(0, points_unit.shape[:2])
    return encoder.head(torch.cat([joined.max(dim=1).values, joined.mean(dim=1)], dim=1))


def sample_patch_points(patch, count):
    """Return random voxels above a threshold, in unit coordinates."""
    voxels = (patch > 0.25).nonzero()
    indices = torch.randperm(len(voxels))[torch.arange(count) % len(voxels)]
    return (2 * voxels[indices] + 1) / voxels.new_tensor(patch.shape) - 1
