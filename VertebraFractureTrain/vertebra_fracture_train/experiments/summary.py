"""AUCs and their differences, with intervals over patients."""

from collections.abc import Iterator, Sequence

import numpy as np

from vertebra_fracture.cohort import Estimate, bootstrap_estimate

from ..evaluation import compute_fold_auc
from .plan import Variant
from .runner import Outcome

SeedOutcomes = Sequence[Outcome]  # of one variant, fraction and kind of mask; all list the same vertebrae in order


def estimate_median_auc(outcomes: SeedOutcomes) -> Estimate | None:
    """Return the median AUC over the seeds, with its interval."""
    return bootstrap_estimate(lambda weights: _compute_median_aucs(outcomes, weights), _get_patients(outcomes))


def estimate_contrasts(by_variant: dict[Variant, SeedOutcomes]) -> Iterator[tuple[str, Estimate | None]]:
    """Yield each of the paper's comparisons as a mean difference of median AUCs between models with one encoder."""
    contrasts = {
        "Pre-trained, less end to end": (("conv", "point", "pbshape"), None),
        "pbShape, less end to end": (("pbshape",), None),
        "pbShape, less the conv decoder": (("pbshape",), "conv"),
        "pbShape, less the point decoder": (("pbshape",), "point"),
    }
    for name, (decoders, baseline_decoder) in contrasts.items():
        pairs = [
            (outcomes, by_variant[baseline])
            for variant, outcomes in by_variant.items()
            if variant.decoder in decoders and (baseline := Variant(variant.encoder, baseline_decoder)) in by_variant
        ]
        if pairs:
            yield name, _estimate_mean_difference(pairs)


def _estimate_mean_difference(pairs: Sequence[tuple[SeedOutcomes, SeedOutcomes]]) -> Estimate | None:
    def compute_difference(weights: np.ndarray) -> np.ndarray:
        medians = np.array([[_compute_median_aucs(outcomes, weights) for outcomes in pair] for pair in pairs])
        return np.mean(medians[:, 0] - medians[:, 1], axis=0)

    return bootstrap_estimate(compute_difference, _get_patients(pairs[0][0]))


def _compute_median_aucs(outcomes: SeedOutcomes, weights: np.ndarray) -> np.ndarray:
    return np.median([compute_fold_auc(outcome.cases, weights) for outcome in outcomes], axis=0)


def _get_patients(outcomes: SeedOutcomes) -> list[str]:
    return [case.patient for case in outcomes[0].cases]
