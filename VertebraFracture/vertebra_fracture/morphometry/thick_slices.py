"""Endplate estimation between thick slices.

A mask only bounds an endplate between the last slice inside the bone and the first slice outside it. Ray casting takes
the midpoint, which turns a sloping endplate into a staircase with a false depression at each step. This module replaces
it with the posterior mean of the smooth endplates that satisfy those bounds.
"""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy.special import ndtr

from ..core import SECTION_FRACTIONS, SITE_FRACTIONS, Body, Volume
from .endplates import OUTWARD_SIGNS, enforce_min_height
from .features import compute_zone_means
from .norms import Norm

MIN_THICK_SLICE_MM = 2.4  # the solid's blur removes finer steps
MIN_SLICE_COSINE = 0.6  # between slices and endplates; steeper slices cause no steps in the heights

# The prior: standard deviations of the endplates around the norm's, as fractions of its height.
HEIGHT_STD, WEDGE_STD, CONCAVITY_STD = 0.10, 0.08, 0.04
POSE_STD, BEND_STD = 0.2, 0.02  # of the plane midway between the endplates
CORRELATION_LENGTH = 0.3  # as a fraction of the body's width and depth
SMOOTH_MODE_COUNT = 16
BOUNDARY_NOISE_STD = 0.018
# Over this range of the lowest zone's loss, the prior widens to that of fractures, so a collapse is not smoothed away.
DEFORMITY_LOSS_RANGE, DEFORMITY_STD_FACTOR = (0.12, 0.2), 3.0

OUTLIER_PROBABILITY = 1e-4  # that a bound is a segmentation error
ITERATION_COUNT = 6


def smooth_slice_steps(body: Body, mask: Volume, norm: Norm) -> Body:
    """Return `body` without the steps of thick slices. `norm` must be scaled to the patient."""
    cosines = np.abs(mask.ras_to_ijk[:3, :3] @ body.frame.axes_ras[2]) * mask.spacing_mm
    axis = int((cosines * mask.spacing_mm).argmax())
    if mask.spacing_mm[axis] < MIN_THICK_SLICE_MM or cosines[axis] < MIN_SLICE_COSINE:
        return body
    endplates_mm = np.stack([body.upper_mm, body.lower_mm])
    height_mm, norm_mm = norm.heights_mm.mean(), OUTWARD_SIGNS * norm.heights_mm / 2
    low, high = ((_find_slice_bounds_mm(body, endplates_mm, mask, axis) - norm_mm) / height_mm).reshape(2, -1)
    offsets = _estimate_bounded_mean(_build_modes(1), low, high).reshape(norm_mm.shape)
    loss = compute_zone_means(offsets[1] - offsets[0]).max()
    if (factor := np.interp(loss, DEFORMITY_LOSS_RANGE, (1, DEFORMITY_STD_FACTOR))) > 1:
        offsets = _estimate_bounded_mean(_build_modes(factor), low, high).reshape(norm_mm.shape)
    endplates_mm[..., 2] = enforce_min_height(norm_mm + height_mm * offsets)
    return replace(body, upper_mm=endplates_mm[0], lower_mm=endplates_mm[1])


def _find_slice_bounds_mm(body: Body, endplates_mm: np.ndarray, mask: Volume, axis: int) -> np.ndarray:
    """Return the z (2, 2, ACROSS, ALONG) of the slices below and above each endplate point. NaN in holes."""
    slices_per_mm = mask.ras_to_ijk[axis, :3] @ body.frame.axes_ras[2]
    step_mm = OUTWARD_SIGNS / abs(slices_per_mm)
    slices = mask.to_ijk(body.frame.to_ras(endplates_mm))[..., axis]
    nearest_mm = endplates_mm[..., 2] + (slices.round() - slices) / slices_per_mm
    probes_mm = np.repeat(endplates_mm[None], 3, axis=0)
    probes_mm[..., 2] = [nearest_mm + step_mm, nearest_mm, nearest_mm - step_mm]
    inside = mask.contains(body.frame.to_ras(probes_mm))
    last_mm = np.where(inside.any(0), nearest_mm + (1 - inside.argmax(0)) * step_mm, np.nan)
    last_mm[..., [0, -1]] = np.nan  # these probes are tangent to the walls
    return np.sort([last_mm, last_mm + step_mm], axis=0)


def _build_modes(factor: float) -> np.ndarray:
    """Return the prior's independent modes (points, modes) of the z of the upper and then the lower endplate.

    Each mode is scaled to one standard deviation. `factor` multiplies the deformity modes.
    """
    (constant, along, across), smooth = _build_basis()
    heights = factor * np.hstack([HEIGHT_STD * constant, WEDGE_STD * along, CONCAVITY_STD * smooth]) / 2
    midway = np.hstack([POSE_STD * np.hstack([constant, along, across]), factor * BEND_STD * smooth])
    return np.block([[midway, heights], [midway, -heights]])


@cache
def _build_basis() -> tuple[np.ndarray, np.ndarray]:
    """Return the three planar (3, points, 1) and the leading smooth (points, SMOOTH_MODE_COUNT) basis functions."""
    across, along = np.reshape(np.meshgrid(SECTION_FRACTIONS, SITE_FRACTIONS - 0.5, indexing="ij"), (2, -1, 1))
    covariance = np.exp(-((across - across.T) ** 2 + (along - along.T) ** 2) / (2 * CORRELATION_LENGTH**2))
    variances, shapes = np.linalg.eigh(covariance)
    smooth = shapes[:, -SMOOTH_MODE_COUNT:] * np.sqrt(variances[-SMOOTH_MODE_COUNT:])
    return np.array([np.ones_like(along), along, across]), smooth


def _estimate_bounded_mean(modes: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return the posterior mean (N,) of a Gaussian sum of `modes` (N, M), by expectation propagation.

    `low` and `high` (N,) are noisy bounds on the sum, and NaN where it is unobserved.
    """
    is_observed = np.isfinite(low)
    low, high, observed_modes = low[is_observed], high[is_observed], modes[is_observed]
    values, precisions = (low + high) / 2, 1 / (high - low) ** 2  # a Gaussian site approximates each interval

    def compute_gain() -> np.ndarray:
        covariance = np.linalg.inv(np.eye(modes.shape[1]) + observed_modes.T * precisions @ observed_modes)
        return covariance @ observed_modes.T * precisions

    for _ in range(ITERATION_COUNT):
        # Compute each site's cavity distribution, then match the moments of its truncation to the interval.
        gain = compute_gain()
        leverages = (observed_modes * gain.T).sum(1)
        means = (observed_modes @ (gain @ values) - leverages * values) / (1 - leverages)
        variances = leverages / precisions / (1 - leverages)
        stds = np.sqrt(variances + BOUNDARY_NOISE_STD**2)
        z_bounds = (np.array([low, high]) - means) / stds
        masses = ndtr(z_bounds[1]) - ndtr(z_bounds[0]) + OUTLIER_PROBABILITY
        densities = np.exp(-(z_bounds**2) / 2) / np.sqrt(2 * np.pi) / masses
        mean_shifts = densities[0] - densities[1]
        shrinkages = (mean_shifts**2 + z_bounds[1] * densities[1] - z_bounds[0] * densities[0]).clip(1e-4, 0.999)
        new_values, new_precisions = means + mean_shifts * stds / shrinkages, 1 / (stds**2 / shrinkages - variances)
        values = (precisions * values + new_precisions * new_values) / (precisions + new_precisions)
        precisions = (precisions + new_precisions) / 2  # damped, since all sites update in parallel
    return modes @ (compute_gain() @ values)
