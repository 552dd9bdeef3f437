"""Decode a column as one sequence: a hidden Markov model over the levels of each anatomical variant."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core import CERVICAL, LEVELS, LUMBAR, SACRAL, THORACIC, USUAL_LEVELS, InputError
from .level_model import Evidence

PRESACRAL_LEVELS = tuple(level for level in LEVELS if level not in SACRAL)
GAP_PROBABILITY = 0.01  # that the next mask is not the next level
STEP_SIGMA = 0.12  # of the logarithm of a distance between centers, which follows Student's t
ANCHOR_ERROR_PROBABILITY = 0.01  # that `above_sacrum` is wrong
LAST_LUMBAR_ODDS = 4  # more columns end at the sacrum than at any other level
# The prior on given names: right, off by one level, and off by each larger count; and a miscount that starts midway.
NAME_PROBABILITIES = (0.92, 0.03, 0.002)
NAME_SWITCH_PROBABILITY = 0.02

_RANKS = {level: float(rank) for rank, level in enumerate((*USUAL_LEVELS, "L6"))} | {"T13": 18.5}

LevelPrior = Mapping[str, float] | None  # relative likelihoods by level name; 1 for the levels that are not listed


@dataclass(frozen=True)
class LevelEstimate:
    """The result for one vertebra."""

    level: str  # in the most probable sequence
    probabilities: dict[str, float]  # of every level above the sacrum

    @property
    def confidence(self) -> float:
        """The probability that `level` is right."""
        return self.probabilities[self.level]

    def sum_near(self, level: str, max_offset: int) -> float:
        """Return the probability that the vertebra is within `max_offset` levels of `level`."""
        is_near = np.abs(get_ranks(PRESACRAL_LEVELS) - get_ranks([level])) <= max_offset
        return float(is_near @ [self.probabilities[name] for name in PRESACRAL_LEVELS])


@dataclass(frozen=True)
class SpineVariant:
    """A number of thoracic and lumbar vertebrae, and its approximate prevalence."""

    thoracic_count: int
    lumbar_count: int
    prevalence: float

    @cached_property
    def levels(self) -> tuple[str, ...]:
        return CERVICAL + THORACIC[: self.thoracic_count] + LUMBAR[: self.lumbar_count]

    @cached_property
    def shape_weights(self) -> np.ndarray:
        """Each level's shape as a mixture (levels, 24) of USUAL_LEVELS. A region keeps its first and last shapes."""
        thoracic, lumbar = np.linspace(7, 18, self.thoracic_count), np.linspace(19, 23, self.lumbar_count)
        ranks = np.concatenate([range(len(CERVICAL)), thoracic, lumbar])
        return np.maximum(1 - np.abs(ranks[:, None] - np.arange(len(USUAL_LEVELS))), 0)


SPINE_VARIANTS = (
    SpineVariant(12, 5, 0.9),
    SpineVariant(12, 6, 0.04),
    SpineVariant(11, 5, 0.025),
    SpineVariant(13, 5, 0.02),
    SpineVariant(11, 6, 0.008),
    SpineVariant(12, 4, 0.005),
    SpineVariant(13, 6, 0.002),
)


def decode_levels(
    evidence: Evidence,
    priors: Sequence[LevelPrior] | None = None,
    above_sacrum: bool | None = None,
    names: Sequence[str] | None = None,
) -> list[LevelEstimate]:
    """Return the most probable levels and their posterior probabilities. See `identify_levels` for the arguments."""
    count = len(evidence.log_likelihoods)
    if count > len(PRESACRAL_LEVELS):
        raise InputError(f"the column has {count} vertebrae, and a spine has at most {len(PRESACRAL_LEVELS)}")
    posteriors, best_paths = np.zeros((count, len(PRESACRAL_LEVELS))), []
    transitions = _compute_transitions(evidence.step_counts)
    for variant in SPINE_VARIANTS:
        levels = variant.levels
        emissions = np.exp(np.maximum(evidence.log_likelihoods @ variant.shape_weights.T, -12))
        emissions[0] *= variant.prevalence
        for index, prior in enumerate(priors or ()):
            if prior:
                emissions[index] *= [max(prior.get(level, 1.0), 1e-6) for level in levels]
        if above_sacrum is None:
            emissions[-1, -1] *= LAST_LUMBAR_ODDS
        else:
            emissions[-1, slice(-1) if above_sacrum else -1] *= ANCHOR_ERROR_PROBABILITY
        steps = transitions[:, : len(levels), : len(levels)]
        if names:
            offsets = np.abs(get_ranks(names)[:, None] - get_ranks(levels))
            is_right = offsets == 0
            emissions[0] *= np.take(NAME_PROBABILITIES, np.ceil(offsets[0]).astype(int), mode="clip")
            steps = steps * np.where(is_right[:-1, :, None] == is_right[1:, None], 1, NAME_SWITCH_PROBABILITY)
        posteriors[:, list(map(PRESACRAL_LEVELS.index, levels))] += _compute_marginals(emissions, steps)
        score, path = _find_best_path(emissions, steps)
        best_paths.append((score, [levels[state] for state in path]))
    posteriors /= posteriors.sum(1, keepdims=True)
    return [
        LevelEstimate(level, dict(zip(PRESACRAL_LEVELS, row, strict=True)))
        for level, row in zip(max(best_paths)[1], posteriors.tolist(), strict=True)
    ]


def get_ranks(levels: Sequence[str]) -> np.ndarray:
    """Return positions in the usual spine. T13 lies halfway between T12 and L1."""
    return np.array([_RANKS[level] for level in levels])


def _compute_transitions(step_counts: np.ndarray) -> np.ndarray:
    """Return the likelihood (N - 1, 26, 26) of each measured step, from each level to each later one."""
    states = np.arange(len(PRESACRAL_LEVELS))
    z_scores = np.log(np.maximum(step_counts, 0.5)[:, None] / states[1:]) / STEP_SIGMA
    likelihoods = np.where(states[1:] == 1, 1, GAP_PROBABILITY) * (1 + z_scores**2 / 6) ** -3.5
    likelihoods /= likelihoods.max(1, keepdims=True)
    return np.pad(likelihoods, [(0, 0), (1, 0)])[:, np.maximum(states - states[:, None], 0)]


def _compute_marginals(emissions: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return the unnormalized probability (N, S) of each state, by the forward-backward algorithm."""
    forward, backward = emissions.copy(), np.ones_like(emissions)
    for index in range(len(steps)):
        forward[index + 1] *= forward[index] @ steps[index]
        backward[-2 - index] = steps[-1 - index] @ (backward[-1 - index] * emissions[-1 - index])
    return forward * backward


def _find_best_path(emissions: np.ndarray, steps: np.ndarray) -> tuple[float, list[int]]:
    """Return the probability and the states of the most probable path, by the Viterbi algorithm."""
    scores, origins = emissions[0], []
    for emission, step in zip(emissions[1:], steps, strict=True):
        candidates = scores[:, None] * step
        origins.append(candidates.argmax(0))
        scores = candidates.max(0) * emission
    path = [int(scores.argmax())]
    for origin in reversed(origins):
        path.append(int(origin[path[-1]]))
    return float(scores.max()), path[::-1]
