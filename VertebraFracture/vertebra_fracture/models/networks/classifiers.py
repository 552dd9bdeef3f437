"""Classifiers on embeddings (B, E) and height features (B, F)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...morphometry import HEIGHT_FEATURE_NAMES, Sample, compute_height_features

LABEL_NOISE_RATE = 0.02  # the fraction of labels assumed random, which bounds the influence of a wrong one


@dataclass(frozen=True)
class ClassifierOutput:
    """A classifier's probabilities for one vertebra. Fields that it does not estimate are None."""

    probability: float  # of Genant grade 2 or 3
    grade_probabilities: tuple[float, ...] | None = None  # of grades 0 to 3
    shape_probability: float | None = None  # of grade 2 or 3, from the embedding alone
    heights_probability: float | None = None  # the same, from the measured heights alone
    probability_range: tuple[float, float] | None = None  # the interval of `probability` for an accurate mask


class Classifier(nn.Module):
    """Base class. `forward(embeddings, height_features)` returns logits (B, classes)."""

    CLASS_BY_GRADE: ClassVar[Mapping[int, int]]  # training ignores grades that are not keys
    THRESHOLD: ClassVar[float]

    @staticmethod
    def compute_height_features(samples: Sequence[Sample]) -> np.ndarray:
        """Return the features (B, F) that the classifier takes from the measured heights."""
        return np.array(list(map(compute_height_features, samples)))

    def initialize_from_embeddings(self, embeddings: Tensor) -> None:
        """Prepare for fitting, given a frozen encoder's embeddings (N, E) of the training data."""

    def compute_loss(self, embeddings: Tensor, height_features: Tensor, classes: Tensor, example_count: int) -> Tensor:
        """Return the loss of a batch with target `classes` (B,), drawn from `example_count` training examples."""
        return functional.cross_entropy(self(embeddings, height_features), classes)

    def predict_probabilities(self, embeddings: Tensor, height_features: Tensor) -> list[ClassifierOutput]:
        """Return the probabilities of each vertebra in the batch."""
        raise NotImplementedError


class Standardizer(nn.BatchNorm1d):
    """Scales each feature to mean 0 and variance 1. It acts as a batch norm until `freeze_statistics` is called."""

    def __init__(self, feature_count: int) -> None:
        super().__init__(feature_count, eps=1e-8, affine=False)
        self.is_frozen = False

    def freeze_statistics(self, features: Tensor) -> None:
        """Use the mean and variance of `features` (N, E) from now on."""
        variance, mean = torch.var_mean(features, dim=0, correction=0)
        self.get_buffer("running_mean").copy_(mean)
        self.get_buffer("running_var").copy_(variance)
        self.is_frozen = True
        self.eval()

    def train(self, mode: bool = True) -> "Standardizer":
        return super().train(mode and not self.is_frozen)


class RawMlpClassifier(Classifier):
    """The paper's MLP. It takes only the embedding, and does not train on grade 1."""

    CLASS_BY_GRADE: ClassVar = {0: 0, 2: 1, 3: 1}
    THRESHOLD = 0.5

    def __init__(self, embedding_size: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(embedding_size, 256), nn.ReLU(), nn.Dropout(0.5),
            nn.Linear(256, 64), nn.ReLU(), nn.Dropout(0.3),
            nn.Linear(64, 2),
        )  # fmt: skip

    def forward(self, embeddings: Tensor, height_features: Tensor) -> Tensor:
        return self.layers(embeddings)

    def predict_probabilities(self, embeddings: Tensor, height_features: Tensor) -> list[ClassifierOutput]:
        # float32 gives ties near 1
        probabilities = self(embeddings, height_features).double().softmax(dim=1)[:, 1].tolist()
        return [ClassifierOutput(probability, shape_probability=probability) for probability in probabilities]


class MlpClassifier(RawMlpClassifier):
    """The paper's MLP on the standardized embedding, whose variation is tiny relative to its norm."""

    def __init__(self, embedding_size: int) -> None:
        super().__init__(embedding_size)
        self.standardize = Standardizer(embedding_size)

    def initialize_from_embeddings(self, embeddings: Tensor) -> None:
        self.standardize.freeze_statistics(embeddings)

    def forward(self, embeddings: Tensor, height_features: Tensor) -> Tensor:
        return self.layers(self.standardize(embeddings))


class GradedClassifier(Classifier):
    """Ordinal logistic regression: one severity from the heights and the embedding, and three cut points.

    The prior keeps the embedding's many weights small unless the data has enough fractures to support them.
    """

    CLASS_BY_GRADE: ClassVar = {grade: grade for grade in range(4)}
    THRESHOLD = 0.3  # a false negative costs more than a false positive
    HEIGHT_PRIOR_STD, EMBEDDING_PRIOR_STD = 22.0, 0.03
    GAIN = 10.0  # raises the effective learning rate of these few weights above the encoder's

    def __init__(self, embedding_size: int) -> None:
        super().__init__()
        self.on_measures = nn.Parameter(torch.full((len(HEIGHT_FEATURE_NAMES),), 0.5 / self.GAIN))
        self.on_embedding = nn.Parameter(torch.zeros(embedding_size))
        self.cuts = nn.Parameter(torch.zeros(3))

    def forward(self, embeddings: Tensor, height_features: Tensor) -> Tensor:
        """Return the log probabilities (B, 4) of the Genant grades."""
        severity = self.GAIN * self.HEIGHT_PRIOR_STD * (height_features - 0.2) @ self.on_measures
        severity = severity + self.EMBEDDING_PRIOR_STD * embeddings @ self.on_embedding
        middle, lower_log_gap, upper_log_gap = self.GAIN * self.cuts
        cut_points = torch.stack([middle - lower_log_gap.exp(), middle, middle + upper_log_gap.exp()])
        return convert_to_grade_probabilities((severity[:, None] - cut_points).sigmoid()).log()

    def compute_loss(self, embeddings: Tensor, height_features: Tensor, classes: Tensor, example_count: int) -> Tensor:
        negative_log_prior = ((self.GAIN * self.on_measures).square().sum() + self.on_embedding.square().sum()) / 2
        data_loss = super().compute_loss(embeddings, height_features, classes, example_count)
        return data_loss + negative_log_prior / example_count

    def predict_probabilities(self, embeddings: Tensor, height_features: Tensor) -> list[ClassifierOutput]:
        rows = self(embeddings, height_features).softmax(dim=1).tolist()
        return [ClassifierOutput(sum(row[2:]), tuple(row)) for row in rows]


def convert_to_grade_probabilities(exceedance: Tensor) -> Tensor:
    """Convert P(grade >= 1, 2, 3) (..., 3) to the probabilities (..., 4) of grades 0 to 3, with label noise."""
    padded = functional.pad(functional.pad(exceedance, (1, 0), value=1.0), (0, 1))
    return LABEL_NOISE_RATE / 4 - (1 - LABEL_NOISE_RATE) * padded.diff(dim=-1)


CLASSIFIER_TYPES: dict[str, Callable[[int], Classifier]] = {  # each takes the embedding size
    "graded": GradedClassifier,
    "mlp": MlpClassifier,
    "raw-mlp": RawMlpClassifier,
}
