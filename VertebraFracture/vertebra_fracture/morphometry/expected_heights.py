"""The size that each body would have if unfractured: its level's norm, scaled to the patient.

Only proportions matter, so scaling a spine uniformly leaves its relative measurements unchanged.
A "log size" is the logarithm of a body's size divided by its norm's.
"""

from collections.abc import Collection, Sequence

import numpy as np
from scipy.special import expit, ndtr, softmax

from ..core import Body
from .features import compute_zone_means
from .norms import Norm, get_level_rank, interpolate_norm

PATIENT_SCALE_RANGE = (0.65, 1.4)  # relative to the norms
MIN_BODY_SCALE = 0.5  # of the norm's width and depth; anything smaller is a fragment at any patient scale

NEIGHBOR_DECAY_MM = 70  # a neighbor's weight decays by 1/e over this distance, at patient scale 1
SELF_HEIGHT_WEIGHT = 0.3  # of a body in its own expected height; raised if the total weight would be below 1
SELF_FOOTPRINT_WEIGHT = 0.1  # of a body in its own expected width and depth

HEIGHT_STD = 0.035  # among one patient's intact bodies
FOOTPRINT_STD = 0.08  # of a patient's heights around those predicted from width and depth
DEFORMITY_MIDPOINT = 0.16  # the range of zone log sizes at which the probability of a deformity is 0.5
DEFORMITY_LOGISTIC_SCALE = 0.04
UNIFORM_COLLAPSE_PROBABILITY = 0.03  # that a normally shaped body has lost height
TALLEST_ZONE_LOSS = 0.15  # the mean loss of a deformed body's tallest zone
FOOTPRINT_EXPANSION = 0.06  # the growth of a deformed body in width and depth
OUTLIER_DENSITY = 0.005  # a likelihood floor, so that one faulty mask cannot dominate the estimate
_LOG_SCALE_GRID = np.linspace(-0.6, 0.6, 241)

_LEVEL_SHIFTS = np.array([-1, 0, 1])
LEVEL_SHIFT_PENALTY = 1.0  # the log odds against all level names being off by one
_LOG_SIZE_STDS = np.array([0.04, 0.04, 0.04, 0.05, 0.04])  # of the three zones, the width and the depth


def estimate_patient_scale(bodies: Sequence[tuple[Body, Norm]]) -> float:
    """Estimate the patient's size relative to the norms, from bodies that may be collapsed, cut or fragmentary.

    Each such defect mainly affects one of height, width and depth, and most bodies are intact, so medians are robust.
    """
    ratios = [
        (body.heights_mm.mean() / norm.heights_mm.mean(), body.width_mm / norm.width_mm, body.depth_mm / norm.depth_mm)
        for body, norm in bodies
    ]
    scales = [sorted(body_ratios)[1] for body_ratios in ratios if min(body_ratios[1:]) > MIN_BODY_SCALE]
    return float(np.clip(np.median(scales), *PATIENT_SCALE_RANGE)) if scales else 1.0


def select_norms(bodies: Sequence[Body], levels: Sequence[str], scan_levels: Collection[str]) -> list[Norm]:
    """Return the norms of `levels`, shifted by up to one level if the proportions of `bodies` indicate misnaming.

    `scan_levels` holds all levels of the scan.
    """

    def get_norms(shift: float) -> list[Norm]:
        return [interpolate_norm(get_level_rank(level, scan_levels, shift)) for level in levels]

    if len(bodies) < 2:
        return get_norms(0)
    log_likelihoods = np.array([_compute_log_likelihood(bodies, get_norms(shift)) for shift in _LEVEL_SHIFTS])
    return get_norms(round(softmax(log_likelihoods - LEVEL_SHIFT_PENALTY * np.abs(_LEVEL_SHIFTS)) @ _LEVEL_SHIFTS, 1))


def estimate_expected_sizes(bodies: Sequence[Body], norms: Sequence[Norm]) -> list[Norm]:
    """Scale each norm to the patient, from the body itself and its neighbors.

    Neighbors are weighted by distance and by the probability of being intact, so consecutive fractures do not lower
    each other's expected height.
    """
    if not bodies:
        return []
    zones, footprints = np.split(_compute_log_sizes(bodies, norms), [3], axis=1)
    centers_ras = np.array([body.frame.center_ras for body in bodies])
    decay_mm = NEIGHBOR_DECAY_MM * np.exp(np.median(footprints.mean(1)))
    weights = np.exp(-np.linalg.norm(centers_ras[:, None] - centers_ras, axis=-1) / decay_mm)
    heights = _estimate_height_scales(zones, footprints.mean(1), weights)
    np.fill_diagonal(weights, 0)
    # The median of height, width and depth is robust to a cut or an osteophyte.
    self_terms = SELF_FOOTPRINT_WEIGHT * np.median([zones.max(1), *footprints.T], axis=0)[:, None]
    widths, depths = ((weights @ footprints + self_terms) / (weights.sum(1, keepdims=True) + SELF_FOOTPRINT_WEIGHT)).T
    return [
        Norm(norm.heights_mm * height, norm.width_mm * width, norm.depth_mm * depth)
        for norm, height, width, depth in zip(norms, *np.exp([heights, widths, depths]), strict=True)
    ]


def _compute_log_sizes(bodies: Sequence[Body], norms: Sequence[Norm]) -> np.ndarray:
    """Return the log sizes (N, 5) of the anterior, middle and posterior zone, the width and the depth."""
    pairs = list(zip(bodies, norms, strict=True))
    zones = compute_zone_means(np.array([body.heights_mm / norm.heights_mm for body, norm in pairs]))
    footprints = [(body.width_mm / norm.width_mm, body.depth_mm / norm.depth_mm) for body, norm in pairs]
    return np.log(np.hstack([zones, footprints]))


def _compute_log_likelihood(bodies: Sequence[Body], norms: Sequence[Norm]) -> float:
    """Return the log likelihood of the proportions under Student's t (4 degrees of freedom), robust to fractures.

    The result is halved because a body's five sizes are strongly correlated.
    """
    sizes = _compute_log_sizes(bodies, norms)
    sizes -= [*[np.median(sizes[:, :3])] * 3, *np.median(sizes[:, 3:], axis=0)]
    return float(-2.5 * np.log1p((sizes / _LOG_SIZE_STDS) ** 2 / 4).sum() / 2)


def _estimate_height_scales(zones: np.ndarray, footprints: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the posterior median (N,) of the patient's log height scale at each body.

    An intact body is about as tall as the scale, and a deformed body is nowhere taller. Width and depth give the prior.
    """
    deformity_probability = expit((np.ptp(zones, axis=1) - DEFORMITY_MIDPOINT) / DEFORMITY_LOGISTIC_SCALE)
    priors = weights @ (footprints - FOOTPRINT_EXPANSION * deformity_probability) / weights.sum(1)
    scales = np.median(footprints) + _LOG_SCALE_GRID

    z_scores = (zones.mean(1, keepdims=True) - scales) / HEIGHT_STD
    intact_likelihood = np.exp(-(z_scores**2) / 2) / (np.sqrt(2 * np.pi) * HEIGHT_STD)
    loss = scales - zones.max(1, keepdims=True)
    collapsed_likelihood = np.exp(-loss / TALLEST_ZONE_LOSS) / TALLEST_ZONE_LOSS * ndtr(loss / HEIGHT_STD)
    intact_probability = (1 - UNIFORM_COLLAPSE_PROBABILITY) * (1 - deformity_probability[:, None])
    likelihoods = intact_probability * intact_likelihood + (1 - intact_probability) * collapsed_likelihood
    log_likelihoods = np.log(likelihoods + OUTLIER_DENSITY)

    weights = weights.copy()
    np.fill_diagonal(weights, np.maximum(SELF_HEIGHT_WEIGHT, 2 - weights.sum(1)))
    posteriors = softmax(weights @ log_likelihoods - ((scales - priors[:, None]) / FOOTPRINT_STD) ** 2 / 2, axis=1)
    return np.array([np.interp(0.5, np.cumsum(posterior) - posterior / 2, scales) for posterior in posteriors])
