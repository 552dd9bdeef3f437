"""The level model: an ensemble of small perceptrons over shape features, evaluated with numpy."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from ..core import InputError, write_atomically
from .features import Column

MODEL_FILE = Path(__file__).with_name("levels.safetensors")
FORMAT_VERSION = "1"
DEBRIS_ODDS = 0.1  # that a mask is not a vertebra, before its shape is considered


@dataclass(frozen=True, eq=False)
class Evidence:
    """What the shapes of a column's vertebrae say about their levels."""

    log_likelihoods: np.ndarray  # (N, 24) for USUAL_LEVELS; tempered, so that they may be summed over the column
    step_counts: np.ndarray  # (N - 1,) the distance to the next vertebra, in levels
    shape_probabilities: np.ndarray  # (N, 24) from each mask alone; the remainder is that it is not a vertebra


@dataclass(frozen=True, eq=False)
class LevelModel:
    """M perceptrons. Their outputs are 24 level logits, a logit for debris, and the log of the level's pitch."""

    weights: tuple[np.ndarray, ...]  # (M, inputs, outputs) for each layer
    biases: tuple[np.ndarray, ...]  # (M, 1, outputs)
    tempering: tuple[float, float]  # (a, b): one patient's N vertebrae err together, so each counts a / N**b

    def predict(self, column: Column) -> Evidence:
        """Return the evidence of the ensemble's mean output."""
        values = column.compute_features()
        for weights, biases in zip(self.weights[:-1], self.biases[:-1], strict=True):
            values = np.maximum(values @ weights + biases, 0)
        outputs = (values @ self.weights[-1] + self.biases[-1]).mean(0).astype(float)
        logits, pitches_mm = outputs[:, :-1], column.radii_mm * np.exp(outputs[:, -1].clip(-2, 2))
        weight = self.tempering[0] / len(logits) ** self.tempering[1]
        step_counts = 2 * column.distances_mm / (pitches_mm[:-1] + pitches_mm[1:])
        likelihoods = np.exp(np.maximum(logits - logits.max(1, keepdims=True), -50))
        mixture = likelihoods[:, :-1] + DEBRIS_ODDS * likelihoods[:, -1:]  # debris says nothing about the level
        log_likelihoods = weight * np.log(mixture / mixture.max(1, keepdims=True))
        return Evidence(log_likelihoods, step_counts, likelihoods[:, :-1] / mixture.sum(1, keepdims=True))

    def select_member(self, index: int) -> "LevelModel":
        """Return one member alone. It has not seen the patients of the cross-validation fold `index`."""
        weights, biases = (tuple(array[[index]] for array in arrays) for arrays in (self.weights, self.biases))
        return replace(self, weights=weights, biases=biases)

    def save(self, path: Path) -> None:
        """Write the model as a safetensors file, with half-precision weights."""
        tensors = {f"weights.{layer}": array.astype(np.float16) for layer, array in enumerate(self.weights)}
        tensors |= {f"biases.{layer}": array for layer, array in enumerate(self.biases)}
        tensors = {name: np.ascontiguousarray(array) for name, array in tensors.items()}
        content = safetensors.numpy.save(tensors | {"tempering": np.array(self.tempering)}, {"format": FORMAT_VERSION})
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)


@cache
def load_level_model(path: Path = MODEL_FILE) -> LevelModel:
    """Read a level model.

    Raises:
        InputError: The file has another format version.
    """
    with safetensors.safe_open(path, "numpy") as file:
        if (version := (file.metadata() or {}).get("format")) != FORMAT_VERSION:
            raise InputError(f"{path}: the level model has format {version}, and this release reads {FORMAT_VERSION}")
        layers = range(len(file.keys()) // 2)
        weights = tuple(file.get_tensor(f"weights.{layer}").astype(np.float32) for layer in layers)
        biases = tuple(file.get_tensor(f"biases.{layer}") for layer in layers)
        return LevelModel(weights, biases, tuple(file.get_tensor("tempering").tolist()))
