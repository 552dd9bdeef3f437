"""The statistics of an evaluation. Each maps weights (B, N) on N cases to B values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from vertebra_fracture.cohort import (
    bootstrap_estimate,
    compute_confusion_matrix,
    compute_kappa,
    compute_weighted_auc,
    compute_weighted_mean,
)

from .cases import Case

Statistic = Callable[[Sequence[Case], np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Score:
    """The estimate of a statistic. The field names are keys in evaluation.json."""

    value: float  # the mean over seeds
    interval: tuple[float, float] | None  # 95%; None where resampling shows no spread
    cases: float  # per seed
    patients: int
    by_seed: tuple[float, ...]


def compute_score(statistic: Statistic, cases: Sequence[Case], is_proportion: bool = False) -> Score | None:
    """Return the statistic with its bootstrap interval, or None if it is undefined. All seeds share the resamples."""
    seeds, patients = [case.seed for case in cases], [case.patient for case in cases]
    by_seed = partial(compute_by_group, statistic, cases, seeds)
    if (result := bootstrap_estimate(lambda weights: by_seed(weights).mean(axis=0), patients, is_proportion)) is None:
        return None
    interval = None if result.low is None or result.high is None else (result.low, result.high)
    values = tuple(by_seed(np.ones((1, len(cases))))[:, 0].tolist())
    return Score(result.estimate, interval, len(cases) / len(values), len(set(patients)), values)


def compute_by_group(
    statistic: Statistic, cases: Sequence[Case], groups: Sequence[int], weights: np.ndarray
) -> np.ndarray:
    """Return the statistic (G, B) within each group, given each case's group (N,)."""
    members = [np.flatnonzero(np.equal(groups, group)).tolist() for group in np.unique(groups)]
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.array([statistic([cases[i] for i in indices], weights[:, indices]) for indices in members])


def create_mean_statistic(get_value: Callable[[Case], float | None]) -> Statistic:
    """Return the statistic that averages `get_value`, which must be defined for every case."""
    return lambda cases, weights: compute_weighted_mean(np.array([get_value(case) for case in cases], float), weights)


def compute_auc(cases: Sequence[Case], weights: np.ndarray) -> np.ndarray:
    """Return the probability that a fracture scores above a normal vertebra; a tie counts half."""
    return compute_weighted_auc([case.probability for case in cases], [case.fractured for case in cases], weights)


def compute_fold_auc(cases: Sequence[Case], weights: np.ndarray) -> np.ndarray:
    """Return the mean AUC of the folds with both classes. Pooling would compare the scores of different models."""
    return _average_finite_values(compute_by_group(compute_auc, cases, [case.fold for case in cases], weights).T)


def compute_macro_f1(cases: Sequence[Case], weights: np.ndarray) -> np.ndarray:
    """Return the mean F1 of the grades that occur in the reference or in the predictions."""
    tables = compute_confusion_matrix(*_get_grades(cases), weights)
    return _average_finite_values(2 * tables.diagonal(axis1=1, axis2=2) / (tables.sum(axis=1) + tables.sum(axis=2)))


def compute_grade_kappa(cases: Sequence[Case], weights: np.ndarray, quadratic: bool = False) -> np.ndarray:
    """Return Cohen's kappa between the reference and the predicted grades."""
    return compute_kappa(*_get_grades(cases), weights, quadratic)


def compute_gain_over_average(cases: Sequence[Case], weights: np.ndarray) -> np.ndarray:
    """Return the fraction by which the key points are closer to the surface than the level's average shape is."""
    model_distance = create_mean_statistic(lambda case: case.distance_mm)
    baseline_distance = create_mean_statistic(lambda case: case.average_distance_mm)
    return 1 - model_distance(cases, weights) / baseline_distance(cases, weights)


def _average_finite_values(values: np.ndarray) -> np.ndarray:
    return np.nansum(values, axis=1) / np.isfinite(values).sum(axis=1)


def _get_grades(cases: Sequence[Case]) -> tuple[np.ndarray, np.ndarray]:
    return np.array([case.grade for case in cases]), np.array([case.predicted_grade for case in cases])
