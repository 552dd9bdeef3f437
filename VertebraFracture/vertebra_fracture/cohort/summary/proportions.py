"""A count with its denominator and confidence interval."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from ..statistics import Estimate, bootstrap_estimate, compute_weighted_mean


@dataclass(frozen=True)
class Proportion:
    """`count` cases out of `of`. The estimate `share` is None if `of` is 0."""

    count: int
    of: int
    share: Estimate | None


def compute_proportion(cases: Sequence[tuple[str, bool]]) -> Proportion:
    """Return the proportion of true outcomes among (patient, outcome) pairs, resampling patients for its interval."""
    patients, values = [patient for patient, _ in cases], [value for _, value in cases]
    estimate = bootstrap_estimate(partial(compute_weighted_mean, values), patients, is_proportion=True)
    return Proportion(sum(values), len(values), estimate)
