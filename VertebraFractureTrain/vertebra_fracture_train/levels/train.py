"""Fit the level model: one perceptron for each cross-validation fold, then the calibration on the held-out patients."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import torch
from torch import nn

from vertebra_fracture import anatomy, inputs
from vertebra_fracture.core import USUAL_LEVELS, InputError

from .spines import LabeledSpine
from .variations import sample_variation

FOLD_COUNT = 5
HIDDEN_WIDTHS = (128, 64)
BATCH_SIZE, EPOCH_COUNT, LEARNING_RATE, WEIGHT_DECAY, DROPOUT = 256, 12, 0.004, 0.1, 0.15
SINGLE_VERTEBRA_WEIGHT = 0.2  # scans of one vertebra are numerous and all lumbar, so each gets fewer variations
WINDOW_LENGTHS = (1, 3, 6, 12, 26)
TEMPERING_GRID = tuple(product((0.6, 0.8, 1.0, 1.25), (0.15, 0.3, 0.45)))


def train_level_model(spines: Sequence[LabeledSpine], variation_count: int = 200, seed: int = 0) -> anatomy.LevelModel:
    """Train and calibrate a model on about `variation_count` random variations of each vertebra of `spines`.

    Every member also learns from the synthetic spine, so that the demo's levels are recognized.

    Raises:
        InputError: `spines` are of fewer than FOLD_COUNT patients.
    """
    generator, folds = np.random.default_rng(seed), assign_folds(spines)
    if len(folds) < FOLD_COUNT:
        raise InputError(f"training needs the masks of at least {FOLD_COUNT} patients, and there are {len(folds)}")
    torch.manual_seed(seed)
    phantom_masks = inputs.split_labels(inputs.make_synthetic_spine(USUAL_LEVELS, spacing_mm=1.2), "verse")
    phantom_examples = _sample_examples(LabeledSpine.from_masks("", phantom_masks), variation_count // 2 + 1, generator)
    examples = [_sample_examples(spine, variation_count, generator) for spine in spines]
    members = []
    for fold in range(FOLD_COUNT):
        selected = [arrays for spine, arrays in zip(spines, examples, strict=True) if folds[spine.patient] != fold]
        selected.append(phantom_examples)
        members.append(_fit_member(*(torch.tensor(np.concatenate(parts)) for parts in zip(*selected, strict=True))))
    parameters = [np.stack(arrays) for arrays in zip(*members, strict=True)]
    model = anatomy.LevelModel(tuple(parameters[::2]), tuple(parameters[1::2]), (1.0, 0.0))
    return replace(model, tempering=_fit_tempering(model, spines))


def assign_folds(spines: Sequence[LabeledSpine]) -> dict[str, int]:
    """Return each patient's fold. Long spines are rare, so patients are distributed in order of length."""
    ordered = sorted(spines, key=lambda spine: (-len(spine.levels), spine.patient))
    return {patient: index % FOLD_COUNT for index, patient in enumerate(dict.fromkeys(s.patient for s in ordered))}


def list_windows(count: int, length: int) -> list[slice]:
    """Return half-overlapping runs of `length` among `count` vertebrae, or the whole column if it is shorter."""
    return [slice(first, first + length) for first in range(0, max(count - length, 0) + 1, (length + 1) // 2)]


def _sample_examples(
    spine: LabeledSpine, variation_count: int, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return features (E, F), level targets (E, 25) and log pitches (E,)."""
    features, targets, pitches = [], [], []
    remaining_count = variation_count * (len(spine.levels) if len(spine.levels) > 1 else SINGLE_VERTEBRA_WEIGHT)
    while remaining_count > 0:
        column, shape_weights, pitches_mm = sample_variation(spine, generator)
        features.append(column.compute_features())
        targets.append(shape_weights)
        pitches.append(np.log(pitches_mm / column.radii_mm))
        remaining_count -= len(pitches_mm)
    return np.concatenate(features), np.concatenate(targets, dtype="f4"), np.concatenate(pitches, dtype="f4")


def _fit_member(features: torch.Tensor, targets: torch.Tensor, log_pitches: torch.Tensor) -> list[np.ndarray]:
    """Return the weights and biases of each layer, with the standardization and the class prior folded in."""
    mean, deviation = features.mean(0), features.std(0) + 0.01
    features, log_prior = (features - mean) / deviation, (targets.mean(0) + 1e-3).log()
    widths = (features.shape[1], *HIDDEN_WIDTHS, targets.shape[1] + 1)
    layers = [nn.Linear(*pair) for pair in pairwise(widths)]
    hidden = [module for layer in layers[:-1] for module in (layer, nn.ReLU(), nn.Dropout(DROPOUT))]
    network = nn.Sequential(*hidden, layers[-1])
    batches = [batch for _ in range(EPOCH_COUNT) for batch in torch.randperm(len(features)).split(BATCH_SIZE)]
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, len(batches))
    ranks = torch.tensor([*range(len(USUAL_LEVELS)), 100])  # debris resembles no level
    targets = targets @ (-3.0 * (ranks[:, None] - ranks).abs()).softmax(1)  # adjacent levels resemble each other
    for batch in batches:
        outputs = network(features[batch])
        # With the prior added here, the logits alone are log-likelihoods.
        loss = nn.functional.cross_entropy(outputs[:, :-1] + log_prior, targets[batch])
        is_known = log_pitches[batch].isfinite()
        loss = loss + 3 * (outputs[is_known, -1] - log_pitches[batch][is_known]).abs().sum() / len(batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        layers[0].weight.div_(deviation)
        layers[0].bias.sub_(layers[0].weight @ mean)
    return [array.detach().numpy() for layer in layers for array in (layer.weight.T, layer.bias[None])]


def _fit_tempering(model: anatomy.LevelModel, spines: Sequence[LabeledSpine]) -> tuple[float, float]:
    """Return the tempering with the lowest log loss on parts of each spine, by the member that has not seen it."""
    folds, losses = assign_folds(spines), np.zeros(len(TEMPERING_GRID))
    for spine, has_arches in product([spine for spine in spines if len(spine.levels) > 1], (True, False)):
        member, clouds = model.select_member(folds[spine.patient]), spine.get_clouds(has_arches)
        for window in (window for length in WINDOW_LENGTHS for window in list_windows(len(clouds), length)[::2]):
            evidence, levels = member.predict(anatomy.build_column(clouds[window])), spine.levels[window]
            for index, (factor, exponent) in enumerate(TEMPERING_GRID):
                log_likelihoods = evidence.log_likelihoods * factor / len(levels) ** exponent
                estimates = anatomy.decode_levels(replace(evidence, log_likelihoods=log_likelihoods))
                losses[index] -= np.log(
                    [e.probabilities[name] for e, name in zip(estimates, levels, strict=True)]
                ).sum()
    return TEMPERING_GRID[losses.argmin()]
