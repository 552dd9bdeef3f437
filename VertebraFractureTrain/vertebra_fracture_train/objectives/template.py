"""Pre-training of the template pair."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from vertebra_fracture.models import Network, NetworkInputs, TemplateNetwork, create_tensor, stack_clouds
from vertebra_fracture.morphometry import Sample

from ..common import Settings
from ..data import Dataset
from ..engine import ProcessGroup, TrainingStage, compute_chamfer_loss, compute_squared_distances
from .reconstruction import AutoencoderObjective, compute_patch_loss, create_reconstruction_stages, read_spaced_samples

VOLUME_LOSS_INTERVAL = 10  # in steps
VOLUME_WEIGHT = 10.0


def create_template_stages(
    network: Network, dataset: Dataset, settings: Settings, processes: ProcessGroup
) -> list[TrainingStage]:
    """Initialize the template from the medoid of some training vertebrae, and return the training stage."""
    assert isinstance(network, TemplateNetwork)
    network.initialize_template(_find_medoid_surface(read_spaced_samples(dataset, 20)))
    return create_reconstruction_stages(compute_template_loss, network, dataset, settings, processes)


def compute_template_loss(
    objective: AutoencoderObjective, embeddings: Tensor, inputs: NetworkInputs, step: int
) -> Tensor:
    """Return the surface loss, and periodically the volume loss too, which is costlier and has only local gradients."""
    key_points_mm = objective.network.decoder.decode_points_mm(embeddings)
    assert key_points_mm is not None
    loss = compute_surface_loss(key_points_mm, inputs, step)
    if step % VOLUME_LOSS_INTERVAL == 0:
        loss = loss + VOLUME_WEIGHT * compute_patch_loss(objective, embeddings, inputs, step)
    return loss


def compute_surface_loss(key_points_mm: Tensor, inputs: NetworkInputs, step: int) -> Tensor:
    """Return a Chamfer distance in millimeters on subsets of the points, with the body weighted above the arch.

    The input points are in random order. Each step uses a different third of the key points (B, K, 3).
    """
    target_mm = inputs.take_points(1024)
    to_surface = compute_squared_distances(key_points_mm[:, step % 3 :: 3], inputs.take_points(4096))
    to_key_points = compute_squared_distances(target_mm, key_points_mm)
    weights = 1 + 0.5 * (target_mm[..., 1] > -inputs.bodies_mm[:, 1:2] / 2)
    coverage_loss = (_compute_distance_cost(to_key_points) * weights).sum(dim=1) / weights.sum(dim=1)
    return _compute_distance_cost(to_surface).mean() + coverage_loss.mean()


def _compute_distance_cost(squared_mm2: Tensor) -> Tensor:
    """Return the distance plus a small quadratic term, so that distant processes are still fitted."""
    return (squared_mm2 + 0.1).sqrt() + 0.05 * squared_mm2


def _find_medoid_surface(samples: Sequence[Sample]) -> Tensor:
    """Return the surface (N, 3) with the smallest Chamfer distance to the others."""
    subsampled = stack_clouds([np.random.default_rng(0).permutation(sample.points_mm)[:300] for sample in samples])
    distances = [compute_chamfer_loss(cloud.expand_as(subsampled), subsampled).item() for cloud in subsampled]
    return create_tensor(samples[int(np.argmin(distances))].points_mm)
