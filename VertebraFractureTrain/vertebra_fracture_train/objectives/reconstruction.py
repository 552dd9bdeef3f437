"""Pre-training by reconstruction, and the paper's losses for it."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from torch import Tensor, nn

from vertebra_fracture.models import Network, NetworkInputs, PatchDecoder, compute_target_patches
from vertebra_fracture.morphometry import Sample

from ..common import Settings
from ..data import Dataset
from ..engine import (
    Example,
    ExampleBatches,
    ProcessGroup,
    TrainingStage,
    build_augmented_inputs,
    compute_chamfer_loss,
    compute_volume_loss,
    create_autocast,
    render_reconstructions,
)

CHAMFER_WEIGHT = 0.02  # matches the volume loss's gradient scale, which Adam's moments retain


class AutoencoderObjective(nn.Module):
    """The loss of reconstructing the encoder's input."""

    def __init__(self, network: Network, settings: Settings, compute_loss: "ReconstructionLoss") -> None:
        super().__init__()
        self.network = network
        self.settings = settings
        self.compute_loss = compute_loss

    def forward(self, examples: Sequence[Example], step: int) -> Tensor:
        inputs = build_augmented_inputs(self.network, examples, self.settings.pretrain_augmentation)
        with create_autocast(self.settings.precision, self.network.device):
            embeddings = self.network.compute_embeddings(inputs)
        return self.compute_loss(self, embeddings, inputs, step)


ReconstructionLoss = Callable[[AutoencoderObjective, Tensor, NetworkInputs, int], Tensor]  # as compute_patch_loss


def compute_patch_loss(objective: AutoencoderObjective, embeddings: Tensor, inputs: NetworkInputs, step: int) -> Tensor:
    """Return the volume loss of the decoder's patch."""
    decoder = objective.network.decoder
    assert isinstance(decoder, PatchDecoder)
    with create_autocast(objective.settings.precision, embeddings.device):
        patches = decoder.decode_patches(embeddings)
    targets = compute_target_patches(inputs.points_mm, decoder.grid)
    return compute_volume_loss(objective.settings.volume_loss, patches, targets)


def compute_cloud_loss(objective: AutoencoderObjective, embeddings: Tensor, inputs: NetworkInputs, step: int) -> Tensor:
    """Return the Chamfer loss of the decoder's points."""
    points_mm = objective.network.decoder.decode_points_mm(embeddings)
    assert points_mm is not None
    return compute_chamfer_loss(points_mm, inputs.take_points(objective.settings.points))


def compute_shape_loss(objective: AutoencoderObjective, embeddings: Tensor, inputs: NetworkInputs, step: int) -> Tensor:
    """Return pbShape's loss. Its volume loss has only local gradients, so a short run starts with the Chamfer loss."""
    if step < objective.settings.pretrain_chamfer_share * objective.settings.pretrain_steps:
        return CHAMFER_WEIGHT * compute_cloud_loss(objective, embeddings, inputs, step)
    return compute_patch_loss(objective, embeddings, inputs, step)


def create_reconstruction_stages(
    compute_loss: ReconstructionLoss, network: Network, dataset: Dataset, settings: Settings, processes: ProcessGroup
) -> list[TrainingStage]:
    """Return the single stage of pre-training with `compute_loss`."""
    stage = TrainingStage(
        "pre-training",
        AutoencoderObjective(network, settings, compute_loss),
        ExampleBatches(dataset, settings.pretrain_batch_size, settings.seed, processes),
        settings.pretrain_steps,
        settings.pretrain_learning_rate,
        partial(render_reconstructions, network, read_spaced_samples(dataset, 4)),
    )
    return [stage]


def read_spaced_samples(dataset: Dataset, count: int) -> list[Sample]:
    """Return up to `count` samples, evenly spaced over the data set."""
    return [dataset.read_sample(int(i)) for i in np.linspace(0, len(dataset) - 1, min(count, len(dataset)))]
