"""Score whether vertebrae from two scans are the same bone.

Evidence is on a log-odds scale, positive for the same bone. Its parameters are set by hand, not calibrated.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core import Body, Finding
from ..morphometry import decode_arch
from .registration import ArchSurface

UNKNOWN_SLICE_MM = 3.0  # results of release 0.1.0 have no slice thickness
MIN_EVIDENCE = -8.0  # bounded, because surgery or a poor mask can change any single vertebra
MAX_WIDTH_RATIO = 1.25  # no mask error, and hardly any collapse, widens a body this much
MAX_FIT_RESIDUAL_MM = 1.0  # with a larger residual, the arch's transform is not applied to the body
COLLAPSE_THRESHOLD_MM = 3.0  # a body that lost this much height may have collapsed, and only its footprint is scored
COLLAPSE_LOG_PRIOR, MASK_ERROR_LOG_PRIOR = -1.5, -4.0

# Piecewise linear maps from a value to its evidence. An arch's asymmetry is individual, so another person's arch fits
# no better than its mirror image. Unlike the residual itself, that ratio is independent of size and mask quality.
_MIRROR_RATIO_EVIDENCE = ((0.3, 0.65, 0.9), (14.0, 9.0, 0.0))
_RESIDUAL_EVIDENCE = ((0.0, 0.4, 0.7, 1.5), (8.0, 3.0, 0.0, -4.0))
# Typical differences in the body's width, depth, mean height, and heights around their mean.
_MASK_SIGMAS_MM = np.array([0.5, 0.45, 0.35, 0.45])  # between two masks of one vertebra
_SLICE_SIGMA_FACTORS = np.array([0.15, 0.12, 0.08, 0.25])  # added per mm of slice thickness above 1 mm
_POPULATION_SIGMAS_MM = np.array([2.5, 2.5, 2.0, 1.3])  # between two people
_DIMENSIONS = np.array([1, 1, 1, 4])  # the height grid has about four independent modes of variation


@dataclass(frozen=True, eq=False)
class VertebraShape:
    """The body and the arch of an assessed vertebra."""

    finding: Finding
    body: Body

    @property
    def slice_mm(self) -> float:
        return self.finding.slice_mm or UNKNOWN_SLICE_MM

    @cached_property
    def arch_mm(self) -> np.ndarray | None:
        return decode_arch(self.finding.arch) if self.finding.arch else None

    @cached_property
    def arch_surface(self) -> ArchSurface | None:
        return None if self.arch_mm is None else ArchSurface(self.arch_mm)


@dataclass(frozen=True, eq=False)
class Similarity:
    """The similarity of a current and a prior vertebra."""

    evidence: float
    transform: np.ndarray  # (4, 4), from the prior body's frame to the current body's


def compute_similarities(current: VertebraShape, priors: Sequence[VertebraShape]) -> list[Similarity]:
    """Return the similarity of `current` to each of `priors`."""
    similarities = {
        prior: Similarity(_compute_body_evidence(current, prior), np.eye(4))
        for prior in priors
        if abs(np.log(prior.body.width_mm / current.body.width_mm)) < np.log(MAX_WIDTH_RATIO)
    }
    arches_mm = {prior: prior.arch_mm for prior in similarities if prior.arch_mm is not None}
    if arches_mm and current.arch_surface:
        clouds_mm = [arch_mm * (sign, 1, 1) for arch_mm in arches_mm.values() for sign in (1, -1)]  # and mirrored
        residuals_mm, transforms = current.arch_surface.register_clouds(clouds_mm)
        direct_mm, mirrored_mm = residuals_mm[::2], residuals_mm[1::2]
        arch_evidence = np.interp(direct_mm, *_RESIDUAL_EVIDENCE)
        arch_evidence += np.interp(direct_mm / np.maximum(mirrored_mm, 1e-3), *_MIRROR_RATIO_EVIDENCE)
        for index, prior in enumerate(arches_mm):
            transform = transforms[2 * index] if direct_mm[index] < MAX_FIT_RESIDUAL_MM else np.eye(4)
            similarities[prior] = Similarity(similarities[prior].evidence + arch_evidence[index], transform)
    return [similarities.get(prior, Similarity(MIN_EVIDENCE, np.eye(4))) for prior in priors]


def _compute_body_evidence(current: VertebraShape, prior: VertebraShape) -> float:
    """Return the evidence from the bodies. An unknown slice thickness is marginalized over thin and thick."""
    thicknesses_mm = {
        max(current.finding.slice_mm or 1, prior.finding.slice_mm or 1),
        max(current.slice_mm, prior.slice_mm),
    }
    evidence = [_compute_size_evidence(current.body, prior.body, slice_mm) for slice_mm in thicknesses_mm]
    return float(np.logaddexp.reduce(evidence) - np.log(len(evidence)))


def _compute_size_evidence(current: Body, prior: Body, slice_mm: float) -> float:
    """Return the log-likelihood ratio of one vertebra (unchanged, collapsed or badly segmented) against two."""
    changes_mm = current.heights_mm - prior.heights_mm
    differences_mm = np.array(
        [current.width_mm - prior.width_mm, current.depth_mm - prior.depth_mm, changes_mm.mean(), changes_mm.std()]
    )
    noise_mm = _MASK_SIGMAS_MM + _SLICE_SIGMA_FACTORS * max(slice_mm - 1, 0)
    other_patient = _compute_log_density(differences_mm, np.hypot(_POPULATION_SIGMAS_MM, noise_mm))
    unchanged = (_compute_log_density(differences_mm, noise_mm) - other_patient).sum()
    if changes_mm.min() > -COLLAPSE_THRESHOLD_MM or changes_mm.mean() > 0:
        return float(np.logaddexp(unchanged, MASK_ERROR_LOG_PRIOR))
    footprint = (_compute_log_density(differences_mm, 1.5 * noise_mm) - other_patient)[:2].sum()
    return float(np.logaddexp.reduce([unchanged, footprint + COLLAPSE_LOG_PRIOR, MASK_ERROR_LOG_PRIOR]))


def _compute_log_density(differences_mm: np.ndarray, scale_mm: np.ndarray) -> np.ndarray:
    """Return the log-density (4,) of Student's t with four degrees of freedom, up to a constant."""
    squared_distances = _DIMENSIONS * (differences_mm / scale_mm) ** 2
    return -_DIMENSIONS * np.log(scale_mm) - (4 + _DIMENSIONS) / 2 * np.log1p(squared_distances / 4)
