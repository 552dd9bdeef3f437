"""Undo the repairs that would hide the edge of the scan or a collapse."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..core import GENANT_CUT_POINTS, Body, Reason, VertebraMask
from ..morphometry import Candidate, CandidateSpine, Norm
from .checks import MIN_SHARED_CONTACT, compute_height_loss, get_exclusion_reason, is_cut_off, is_shared
from .repair import ScoredMask

MIN_CONFUSED_CONTACT = 0.18  # of a body's surface; collapsed discs alone can give less
MAX_SMOOTH_RESIDUAL_MM = 0.9  # of a body's heights from a quadratic surface; a segmenter's errors are more ragged


def revert_unsafe_repairs(masks: Sequence[VertebraMask], original: CandidateSpine, has_ct: bool) -> list[VertebraMask]:
    """Return `masks`, without the repair of each body that is cut off or may be collapsed in the `original` masks.

    A repair can extend past the edge of the scan and hide the cut of another body, so cuts are found in `original`.
    Only a CT can tell a smooth defect from a collapse. Without one, such a body is measured as it is.
    """
    scored = [mask for mask in masks if isinstance(mask, ScoredMask)]
    if not any(mask.is_repaired for mask in scored):
        return list(masks)
    reasons = {i: get_exclusion_reason(candidate) for i, candidate in original.candidates.items()}
    bodies = {i: candidate.body for i, candidate in original.candidates.items() if candidate.body and not reasons[i]}
    expected, replacements = original.estimate_expected(bodies), dict[VertebraMask, VertebraMask]()
    for mask in scored:
        index = original.masks.index(mask.original)
        replacements[mask] = _revert_if_unsafe(
            mask, original.candidates[index], reasons[index], expected.get(index), has_ct
        )
    return [replacements.get(mask, mask) for mask in masks]


def _revert_if_unsafe(
    mask: ScoredMask, original: Candidate, reason: Reason | None, expected: Norm | None, has_ct: bool
) -> ScoredMask:
    """`reason` is why `original` has no plausible body. `expected` is then None."""
    body, unrepaired = original.body, replace(mask, volume=mask.original.volume)
    min_contact = MIN_CONFUSED_CONTACT if mask.is_repaired and expected else MIN_SHARED_CONTACT
    if is_shared(original, min_contact):  # the missing bone is under another label
        return mask
    if reason is Reason.CUT or (body and is_cut_off(original, body, expected or original.norm)):
        return replace(unrepaired, has_planar_cut=True)
    if not (body and expected):
        return mask
    may_be_collapsed = not has_ct and compute_height_loss(body, expected) >= GENANT_CUT_POINTS[0]
    if mask.is_repaired and may_be_collapsed and _has_smooth_endplates(body):
        return replace(unrepaired, quality=min(mask.quality, 1 - mask.damage), has_smooth_defect=True)
    return mask


def _has_smooth_endplates(body: Body) -> bool:
    heights_mm = body.heights_mm[:, 1:-1]
    x, y = np.indices(heights_mm.shape).reshape(2, -1)
    terms = np.stack([x**0, x, y, x * x, x * y, y * y], axis=1)
    residuals_mm = terms @ np.linalg.lstsq(terms, heights_mm.ravel(), rcond=None)[0] - heights_mm.ravel()
    return bool(residuals_mm.std() < MAX_SMOOTH_RESIDUAL_MM)
