"""The objective of fitting: a classifier is trained on grades, with a frozen or a trainable encoder."""

from collections.abc import Sequence
from itertools import product
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from vertebra_fracture.models import Network, create_tensor

from ..common import Settings
from ..data import Dataset
from ..engine import (
    BatchSource,
    Example,
    ExampleBatches,
    IndexBatches,
    ProcessGroup,
    TrainingStage,
    build_augmented_inputs,
    create_autocast,
)


def create_fitting_stage(
    network: Network, dataset: Dataset, settings: Settings, processes: ProcessGroup, is_frozen: bool
) -> TrainingStage:
    """Return the fitting stage. Every record of `dataset` must be assessed and have one of the classifier's grades."""
    assert network.classifier is not None
    objective = ClassificationObjective(network, dataset, settings, is_frozen).to(processes.device).train()
    batches: BatchSource = ExampleBatches(dataset, settings.fit_batch_size, settings.seed, processes, network.reads_ct)
    if is_frozen:
        embeddings = objective.embed_copies(dataset, settings.fit_copies or 1)
        network.classifier.initialize_from_embeddings(embeddings)
        if settings.fit_copies:
            objective.cached_embeddings = embeddings
            batches = IndexBatches(len(embeddings), settings.fit_batch_size, settings.seed, processes)
    return TrainingStage("fitting", objective, batches, settings.fit_steps, settings.fit_learning_rate)


class ClassificationObjective(nn.Module):
    """The classifier's loss for a batch of examples, or of indices into `cached_embeddings` if that is set."""

    height_features: Tensor
    classes: Tensor

    def __init__(self, network: Network, dataset: Dataset, settings: Settings, is_frozen: bool) -> None:
        super().__init__()
        assert network.classifier is not None
        self.network = network.requires_grad_(not is_frozen)
        network.classifier.requires_grad_()
        self.settings = settings
        self.is_frozen = is_frozen
        self.cached_embeddings: Tensor | None = None
        samples = map(dataset.read_sample, range(len(dataset)))  # one at a time, since they may not fit in memory
        height_features = create_tensor([network.classifier.compute_height_features([sample])[0] for sample in samples])
        classes = torch.tensor([network.classifier.CLASS_BY_GRADE[record.grade or 0] for record in dataset.records])
        self.register_buffer("height_features", height_features, persistent=False)
        self.register_buffer("classes", classes, persistent=False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.network.encoder.train(mode and not self.is_frozen)
        return self

    def forward(self, batch: Sequence, step: int) -> Tensor:
        assert self.network.classifier is not None
        indices = [example.index for example in batch] if self.cached_embeddings is None else batch
        rows = torch.tensor(indices).to(self.classes.device)
        embeddings = self._embed_examples(batch) if self.cached_embeddings is None else self.cached_embeddings[rows]
        example_count = len(self.classes)
        features, classes = self.height_features[rows % example_count], self.classes[rows % example_count]
        return self.network.classifier.compute_loss(embeddings, features, classes, example_count)

    @torch.no_grad()
    def embed_copies(self, dataset: Dataset, copy_count: int) -> Tensor:
        """Return embeddings (copy_count * N, E) of the N vertebrae, each copy with its own augmentation."""
        keys = list(product(range(copy_count), range(len(dataset))))
        batch_size, chunks = self.settings.fit_batch_size, []
        for start in range(0, len(keys), batch_size):
            examples = [
                Example.from_dataset(dataset, i, np.random.default_rng([self.settings.seed, copy_index, i, 1]))
                for copy_index, i in keys[start : start + batch_size]
            ]
            chunks.append(self._embed_examples(examples))
        return torch.cat(chunks)

    def _embed_examples(self, examples: Sequence[Example]) -> Tensor:
        inputs = build_augmented_inputs(self.network, examples, self.settings.fit_augmentation)
        with create_autocast(self.settings.precision, self.network.device):
            return self.network.compute_embeddings(inputs)
