"""Pre-training of the restoring pair: reconstruction, then the reversal of simulated collapses in degraded masks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from vertebra_fracture.models import (
    BODY_CELL_MASK,
    GENANT_FEATURE_WEIGHTS,
    ColumnFeatures,
    Network,
    RestoringNetwork,
    VertebraWindows,
    compute_genant_features,
    create_tensor,
    decode_severity,
    move_to_device,
)

from ..common import Settings
from ..data import Dataset
from ..engine import ProcessGroup, TrainingStage
from ..simulation import (
    BatchRandomSampler,
    ColumnBatch,
    ColumnPool,
    simulate_anatomical_variation,
    simulate_collapses,
    simulate_mask_errors,
)
from .template import create_template_stages

WINDOWS_PER_BATCH = 48
LEARNING_RATE = 0.004
MAX_INTACT_SEVERITY = 0.19  # above this a real body may be collapsed, so its original shape is unknown
MAP_WEIGHT, ERROR_WEIGHT = 1.5, 0.003


def create_restoring_stages(
    network: Network, dataset: Dataset, settings: Settings, processes: ProcessGroup
) -> Iterator[TrainingStage]:
    """Yield one stage for each branch. The branches share no weights."""
    assert isinstance(network, RestoringNetwork)
    yield from create_template_stages(network.get_reconstruction_network(), dataset, settings, processes)
    pool = ColumnPool(VertebraWindows.from_samples(map(dataset.read_sample, range(len(dataset)))))
    batches = SimulatedBatches(pool, settings.pretrain_simulation, WINDOWS_PER_BATCH, settings.seed, processes)
    step_count = settings.pretrain_restoring_steps or settings.pretrain_steps
    yield TrainingStage("restoring", RestorationObjective(network), batches, step_count, LEARNING_RATE)


@dataclass(frozen=True, eq=False)
class TrainingBatch:
    """Simulated windows of W vertebrae with their targets. No grade is used."""

    inputs: list[np.ndarray]  # the fields of ColumnFeatures
    severity: np.ndarray  # (B, W): measured on the clean mask, with all neighbors
    lost_height: np.ndarray  # (B, W, 2, cells)
    loss_mask: np.ndarray  # (B, W, 1, cells): where `lost_height` is valid

    def __len__(self) -> int:
        return len(self.severity)


@dataclass(frozen=True)
class SimulatedBatches:
    """Batches that depend only on the seed and the step."""

    pool: ColumnPool
    simulation: str  # one of SIMULATIONS
    size: int
    seed: int
    processes: ProcessGroup

    def get_batch(self, step: int) -> TrainingBatch:
        sampler = BatchRandomSampler(np.random.default_rng([self.seed, step]), self.size)
        columns = self.pool.sample_batch(sampler)
        intact = _compute_severity(columns) < MAX_INTACT_SEVERITY
        columns = simulate_anatomical_variation(columns, sampler)
        columns, lost_height = simulate_collapses(columns, intact & (self.simulation != "poor-masks"), sampler)
        observed = columns if self.simulation == "collapses" else simulate_mask_errors(columns, sampler)
        loss_mask = intact[..., None, None] & BODY_CELL_MASK & np.isfinite(lost_height[:, :, :1])
        shard = slice(self.processes.rank, None, self.processes.size)
        inputs = [array[shard] for array in observed.get_network_inputs()]
        targets = (_compute_severity(columns), np.nan_to_num(lost_height), loss_mask)
        return TrainingBatch(inputs, *(array[shard] for array in targets))


class RestorationObjective(nn.Module):
    """The loss of severity, lost height and error estimate, over every vertebra of each window."""

    def __init__(self, network: RestoringNetwork) -> None:
        super().__init__()
        # These attribute names are keys in stored checkpoints.
        self.encoder, self.lost = network.encoder.column, network.decoder.lost

    def forward(self, batch: TrainingBatch, step: int) -> Tensor:
        arrays = [*batch.inputs, batch.severity, batch.lost_height, batch.loss_mask]
        tensors = move_to_device(list(map(create_tensor, arrays)), self.lost.basis.device)
        *inputs, target_severity, target_lost_height, loss_mask = tensors
        column = ColumnFeatures(*inputs)
        embeddings = self.encoder(column)
        severity, error = decode_severity(embeddings)
        severity_loss = functional.smooth_l1_loss(severity, target_severity, reduction="none", beta=0.03)
        height_loss = functional.smooth_l1_loss(self.lost(embeddings), target_lost_height, reduction="none", beta=0.02)
        negative_log_likelihood = error.log() + ((severity.detach() - target_severity) / error).square() / 2
        map_loss = (height_loss * loss_mask).mean(dim=(2, 3))
        losses = severity_loss + MAP_WEIGHT * map_loss + ERROR_WEIGHT * negative_log_likelihood
        return (losses * column.present).mean()


def _compute_severity(columns: ColumnBatch) -> np.ndarray:
    features = compute_genant_features(columns.heights_mm, columns.expected_mm)
    return features @ np.array(GENANT_FEATURE_WEIGHTS, np.float32)
