"""Transfers the result of the repair stage to a finding."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..core import Finding
from .repair import ScoredMask

# A headline needs more evidence than a repair: that it is a body, a collapsed one, and not cut off by the scan.
MIN_POSSIBLE_QUALITY, MAX_POSSIBLE_TRUNCATION = 0.15, 0.3
MAX_NEIGHBOR_DISTANCE_MM = 70  # a label that is farther from every assessed body is taken for a stray one


def add_mask_scores(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """Return one scan's `findings` with the user's mask in `mask`, and with the scores and any repair beside it."""
    assessed = [finding for finding in findings if not finding.reason]
    return tuple(_add_scores(finding, assessed) for finding in findings)


def _looks_fractured(mask: ScoredMask) -> bool:
    is_whole_body = mask.quality > MIN_POSSIBLE_QUALITY and mask.truncation < MAX_POSSIBLE_TRUNCATION
    return is_whole_body and not mask.has_planar_cut and mask.may_be_collapsed


def _add_scores(finding: Finding, assessed: Sequence[Finding]) -> Finding:
    if not isinstance(scored := finding.mask, ScoredMask):
        return finding
    original = scored.original
    is_repaired = scored.is_repaired and finding.reason is None  # nothing is measured on a rejected repair
    is_mask_fault = finding.reason is not None and finding.reason.is_mask_fault
    is_in_column = any(math.dist(finding.center_ras, other.center_ras) < MAX_NEIGHBOR_DISTANCE_MM for other in assessed)
    return replace(
        finding,
        mask=original,
        mask_mm3=round(np.count_nonzero(original.volume.voxels) * original.volume.voxel_mm3, 1),
        mask_quality=round(scored.quality, 3),
        mask_repaired=is_repaired,
        repaired_mask=replace(original, volume=scored.volume) if is_repaired else None,
        possible_fracture=is_mask_fault and is_in_column and _looks_fractured(scored),
    )
