"""Agreement between readers, and confidence intervals that resample patients.

A statistic maps weights (B, N) of N vertebrae to B values, so that all resamples are computed at once:

    bootstrap_estimate(partial(compute_kappa, model_grades, reader_grades, quadratic=True), patients)
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core import import_on_use

RESAMPLE_COUNT = 2000
TAIL_PROBABILITY = 0.025
GRADES = np.arange(4)


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% confidence interval. The bounds are None if the resamples do not vary."""

    estimate: float
    low: float | None
    high: float | None


def bootstrap_estimate(
    statistic: Callable[[np.ndarray], np.ndarray], patients: Sequence[str], is_proportion: bool = False
) -> Estimate | None:
    """Estimate `statistic` with a percentile bootstrap over patients. Return None if it is undefined.

    Args:
        statistic: Maps weights (B, N) to values (B,).
        patients: The patient (N,) of each vertebra.
        is_proportion: If true, a value of 0 or 1, which no resample changes, gets the exact binomial interval.
    """
    stats = import_on_use("scipy.stats")
    if not len(patients):
        return None
    unique_patients, patient_indices = np.unique(patients, return_inverse=True)
    patient_count = len(unique_patients)

    def evaluate_resamples(resamples: np.ndarray, axis: int = -1) -> np.ndarray:
        draw_counts = np.array([np.bincount(row, minlength=patient_count) for row in np.atleast_2d(resamples)], float)
        return statistic(draw_counts[:, patient_indices]).reshape(resamples.shape[:-1])

    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a resample may lack a class
        value = float(evaluate_resamples(np.arange(patient_count)))
        if np.isnan(value):
            return None
        if is_proportion and value in (0, 1):
            return Estimate(
                value, *map(float, stats.binomtest(round(value * patient_count), patient_count).proportion_ci())
            )
        if patient_count == 1:
            return Estimate(value, None, None)
        bootstrap = stats.bootstrap(
            [np.arange(patient_count)],
            evaluate_resamples,
            n_resamples=RESAMPLE_COUNT,
            batch=250,
            method="percentile",
            random_state=0,
        )
        low, high = np.nanquantile(bootstrap.bootstrap_distribution, [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY]).tolist()
    return Estimate(value, low, high) if high - low > 1e-9 else Estimate(value, None, None)


def compute_weighted_mean(values: ArrayLike, weights: np.ndarray) -> np.ndarray:
    """Return the means (B,) of `values` (N,) under `weights` (B, N). Boolean values give proportions."""
    return weights @ np.asarray(values, float) / weights.sum(axis=1)


def compute_weighted_auc(scores: Sequence[Any], labels: Sequence[Any], weights: np.ndarray) -> np.ndarray:
    """Return the probabilities (B,) that a positive case scores above a negative one. A tie counts half."""
    positive, negative = _sum_by_score(scores, labels, weights)
    return (positive * (negative.cumsum(axis=1) - negative / 2)).sum(axis=1) / (positive.sum(1) * negative.sum(1))


def compute_roc_points(scores: Sequence[Any], labels: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return the false and true positive rates at the corners of the ROC curve."""
    positive, negative = (sums[0, ::-1] for sums in _sum_by_score(scores, labels, np.ones((1, len(scores)))))
    is_corner = np.append(True, (positive > 0) | np.append(positive[1:] > 0, True))
    false_rates, true_rates = (np.append(0, counts.cumsum() / counts.sum()) for counts in (negative, positive))
    return false_rates[is_corner], true_rates[is_corner]


def _sum_by_score(scores: Sequence[Any], labels: Sequence[Any], weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights (B, U) of the positive and of the negative cases at each distinct score, in rising order."""
    order = np.argsort(scores)
    starts = np.unique(np.asarray(scores)[order], return_index=True)[1]
    is_positive, weights = np.asarray(labels, bool)[order], weights[:, order]
    return np.add.reduceat(weights * is_positive, starts, 1), np.add.reduceat(weights * ~is_positive, starts, 1)


def compute_confusion_matrix(first: ArrayLike, second: ArrayLike, weights: np.ndarray | None = None) -> np.ndarray:
    """Return counts (4, 4) of two readers' Genant grades (N,), with `first` as rows; (B, 4, 4) with `weights`."""
    cells = np.equal.outer(first, GRADES)[:, :, None] & np.equal.outer(second, GRADES)[:, None, :]
    return cells.sum(axis=0) if weights is None else np.tensordot(weights, cells, 1)


def compute_kappa(first: ArrayLike, second: ArrayLike, weights: np.ndarray, quadratic: bool = False) -> np.ndarray:
    """Return Cohen's kappas (B,) of two readers' Genant grades (N,). NaN if all grades of both are equal."""
    observed, differences = compute_confusion_matrix(first, second, weights), np.subtract.outer(GRADES, GRADES)
    expected = observed.sum(axis=2, keepdims=True) * observed.sum(axis=1, keepdims=True)
    cost = differences**2 if quadratic else differences != 0
    return 1 - weights.sum(axis=1) * (observed * cost).sum(axis=(1, 2)) / (expected * cost).sum(axis=(1, 2))
