"""Simulated wedge, biconcave and crush collapses, pure and mixed."""

import numpy as np

from vertebra_fracture.models import CELL_X, CELL_Y

from .columns import BatchRandomSampler, ColumnBatch

MAX_HEIGHT_LOSS = 0.85
MAX_COLLAPSE_PROBABILITY = 0.6  # per vertebra; sampled for each window, since fractures cluster
MAX_WIDENING = 0.45  # the footprint grows by up to this fraction of the height loss


def simulate_collapses(
    columns: ColumnBatch, intact: np.ndarray, sampler: BatchRandomSampler
) -> tuple[ColumnBatch, np.ndarray]:
    """Collapse some of the `intact` bodies (B, W), and return the batch and the lost heights (B, W, 2, cells)."""
    selected = intact & sampler.sample_bernoulli(sampler.sample_uniform(0, MAX_COLLAPSE_PROBABILITY), per_vertebra=True)
    fractions = np.zeros_like(columns.pillars)
    fractions[selected] = sample_height_losses(sampler.rng, int(selected.sum()))
    widening = 1 + sampler.sample_uniform(0, MAX_WIDENING, per_vertebra=True) * fractions.sum(axis=2).mean(axis=2)
    lost_height = fractions * columns.lengths / widening[..., None, None]
    return columns.reduce_heights(fractions).scale_footprint(widening), lost_height


def sample_height_losses(rng: np.random.Generator, count: int) -> np.ndarray:
    """Return the fractions (count, 2, cells) of each pillar's height that its top and its bottom lose."""

    def sample_uniform(low: float, high: float, *shape: int) -> np.ndarray:
        return rng.uniform(low, high, (count, *shape, 1)).astype(np.float32)

    def sample_normal(std: float, *shape: int) -> np.ndarray:
        return rng.normal(0, std, (count, *shape, 1)).astype(np.float32)

    angle = sample_normal(0.3)
    angle *= np.where(sample_uniform(0, 1) < 0.15, 4, 1).astype(np.float32)  # some wedges are lateral
    hinge = sample_uniform(-1.1, 0.1)
    wedge = ((CELL_Y * np.cos(angle) + CELL_X * np.sin(angle) - hinge) / (sample_uniform(0.5, 1.1) - hinge)).clip(0, 1)
    x = (CELL_X - sample_normal(0.17, 2)) / sample_uniform(0.55, 1.2, 2)
    y = (CELL_Y - 0.08 - sample_normal(0.17, 2)) / sample_uniform(0.55, 1.05, 2)
    concavities = 1 / (1 + (1.5 * (x**2 + y**2)) ** sample_uniform(1.3, 3, 2))

    type_weights = rng.dirichlet([0.6, 0.8, 0.4], count).astype(np.float32).T[..., None, None]
    type_weights[:2] *= sample_uniform(0, 1, 1) > 0.08  # some collapses are uniform
    upper_fraction = rng.beta(1.6, 0.7, (3, count, 1, 1)).astype(np.float32)  # the upper endplate fails more often
    endplate_weights = np.concatenate([upper_fraction, 1 - upper_fraction], axis=2) * (type_weights + 1e-6)
    losses = endplate_weights[0] * wedge[:, None] + endplate_weights[1] * concavities + endplate_weights[2]
    max_loss = np.minimum(0.03 + rng.gamma(1.6, 0.14, (count, 1, 1)), MAX_HEIGHT_LOSS).astype(np.float32)
    return losses * max_loss / losses.sum(axis=1, keepdims=True).max(axis=2, keepdims=True)
