"""Grading from two independent severity estimates: the network's, and one from the measured heights."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor, nn
from torch.nn import functional

from ....morphometry import Sample, get_level_rank, interpolate_norm
from ..classifiers import Classifier, ClassifierOutput, GradedClassifier, convert_to_grade_probabilities
from .genant_features import GENANT_FEATURE_WEIGHTS, compute_genant_features, compute_uniformity
from .restorer import COLUMN_EMBEDDING_SIZE, decode_severity

FOOTPRINT_WEIGHT = 0.4  # among the height features
# The prior mean and standard deviation of each parameter group.
PRIOR: dict[str, tuple[np.ndarray, float]] = {
    "log_cuts": (np.log([0.16, 0.23, 0.38]), 0.12),  # a window mean is slightly below Genant's minimum
    "log_blur": (np.log([0.07] * 3), 0.3),  # relative to a cut point: for the fused, shape and height severities
    "shape_logit": (np.array([-0.3]), 0.4),  # of the network's weight; heights are more precise on clean masks
    "on_readings": (np.log([*np.multiply(GENANT_FEATURE_WEIGHTS, 1 - FOOTPRINT_WEIGHT), FOOTPRINT_WEIGHT]), 0.4),
    "on_embedding": (np.zeros(COLUMN_EMBEDDING_SIZE), 0.001),
    "shape_offset": (np.zeros(1), 0.01),
}
# The repair network's collapse score corrects the severity, since errors of the mask affect it less than the heights.
NEUTRAL_COLLAPSE_LOGIT, SEVERITY_PER_LOGIT, MAX_CORRECTION = -2.5, 0.016, 0.04
CORRECTION_FADE_RANGE = (0.26, 0.36)  # of the severity; the score cannot tell grade 2 from grade 3
LOGISTIC_STD = 1.7  # of the normal distribution that is closest to the logistic one
INTERVAL_Z_SCORE = 1.645  # of a two-sided 90% interval


class OrdinalFusionClassifier(Classifier):
    """Ordinal regression on a weighted mean of both severities, smoothed by the network's estimate of its error.

    Few labels cannot determine many parameters, so each parameter has a narrow prior.
    """

    CLASS_BY_GRADE = GradedClassifier.CLASS_BY_GRADE
    THRESHOLD = 0.4  # below 0.5, since a false negative costs more than a false positive
    GAIN = GradedClassifier.GAIN
    means: Tensor
    spreads: Tensor

    def __init__(self, embedding_size: int) -> None:
        super().__init__()
        self.register_buffer("means", torch.tensor([float(mean) for means, _ in PRIOR.values() for mean in means]))
        self.register_buffer("spreads", torch.tensor([std for means, std in PRIOR.values() for _ in means]))
        self.departures = nn.Parameter(torch.zeros_like(self.means))  # from the prior means, in spreads * GAIN

    @staticmethod
    def compute_height_features(samples: Sequence[Sample]) -> np.ndarray:
        """Return (B, 5): three Genant features, the window loss against the footprint's heights, and a correction.

        The fourth does not depend on the neighbors, which may be collapsed too.
        """
        norms = [interpolate_norm(get_level_rank(sample.level)) for sample in samples]
        heights_mm = np.array([sample.body.heights_mm for sample in samples])
        expected_mm = np.array([sample.expected_mm for sample in samples])
        footprint_mm = [n.heights_mm * n.compute_footprint_scale(s.body) for n, s in zip(norms, samples, strict=True)]
        features, footprint_features = compute_genant_features(heights_mm, np.array([expected_mm, footprint_mm]))
        logits = [NEUTRAL_COLLAPSE_LOGIT if s.collapse_score is None else logit(s.collapse_score) for s in samples]
        # The score counts the normal concavity as a loss, which a reader does not do for a uniformly lowered body.
        max_increases = MAX_CORRECTION * (1 - compute_uniformity(heights_mm, expected_mm))
        corrections = SEVERITY_PER_LOGIT * np.subtract(logits, NEUTRAL_COLLAPSE_LOGIT)
        columns = features, footprint_features[:, 0], corrections.clip(-MAX_CORRECTION, max_increases)
        return np.column_stack(columns).astype(np.float32)

    @torch.no_grad()
    def initialize_from_embeddings(self, embeddings: Tensor) -> None:
        """Make the current parameter values the prior means."""
        self.means += self.GAIN * self.spreads * self.departures
        self.departures.zero_()

    def forward(self, embeddings: Tensor, height_features: Tensor) -> Tensor:
        """Return the log probabilities (B, 4) of the Genant grades."""
        return self._compute_grade_probabilities(*self._compute_severities(embeddings, height_features))[:, 0].log()

    def compute_loss(self, embeddings: Tensor, height_features: Tensor, classes: Tensor, example_count: int) -> Tensor:
        """Return the prior's loss plus the mean loss of the three severities, which share their labels."""
        probabilities = self._compute_grade_probabilities(*self._compute_severities(embeddings, height_features))
        data_loss = functional.nll_loss(probabilities.log().mean(dim=1), classes)
        return data_loss + (self.GAIN * self.departures).square().sum() / 2 / example_count

    def predict_probabilities(self, embeddings: Tensor, height_features: Tensor) -> list[ClassifierOutput]:
        # float32 would give ties near 0.
        severities, errors = map(Tensor.double, self._compute_severities(embeddings, height_features))
        probabilities = self._compute_grade_probabilities(severities, errors)
        margins = INTERVAL_Z_SCORE * errors[:, :1].hypot(severities[:, 1:].diff(dim=1) / 2)  # wider where they disagree
        low, high = (
            self._compute_grade_probabilities(severities + offset, errors)[:, 0, 2:].sum(dim=1).tolist()
            for offset in (-margins, margins)
        )
        rows = zip(probabilities[..., 2:].sum(dim=2).tolist(), probabilities[:, 0].tolist(), low, high, strict=True)
        return [
            ClassifierOutput(fused, tuple(grades), shape, heights, (lower_bound, upper_bound))
            for (fused, shape, heights), grades, lower_bound, upper_bound in rows
        ]

    def _get_parameter_values(self) -> dict[str, Tensor]:
        values = self.means + self.GAIN * self.spreads * self.departures
        return dict(zip(PRIOR, values.split([len(means) for means, _ in PRIOR.values()]), strict=True))

    def _compute_severities(self, embeddings: Tensor, height_features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the fused, shape and height severities (B, 3), and their standard errors (B, 3)."""
        values, embeddings = self._get_parameter_values(), embeddings[:, -COLUMN_EMBEDDING_SIZE:]
        severity, error = decode_severity(embeddings)
        shape_severity = severity + values["shape_offset"] + embeddings.tanh() @ values["on_embedding"]
        height_severity = height_features[:, :-1] @ values["on_readings"].softmax(dim=0)
        fused = torch.lerp(height_severity, shape_severity, values["shape_logit"].sigmoid())
        start, stop = CORRECTION_FADE_RANGE
        fused = fused + height_features[:, -1] * ((stop - fused) / (stop - start)).clamp(0, 1)
        errors = torch.stack([error, error, 0 * error], dim=1)
        return torch.stack([fused, shape_severity, height_severity], dim=1), errors

    def _compute_grade_probabilities(self, severities: Tensor, errors: Tensor) -> Tensor:
        """Return the probabilities (B, 3, 4) of each grade for each of the three severities."""
        values = self._get_parameter_values()
        cut_points = values["log_cuts"].exp().sort().values
        blurs = values["log_blur"].exp()[:, None] * cut_points
        scales = (blurs.square() + (errors[..., None] / LOGISTIC_STD) ** 2).sqrt()
        return convert_to_grade_probabilities(((severities[..., None].clamp(min=0) - cut_points) / scales).sigmoid())
