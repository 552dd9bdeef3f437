"""The quality control stage, and the preprocessing that training and analysis share."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from ..core import GENANT_CUT_POINTS, Body, Doubt, Reason, VertebraMask, Volume, find_lowest_height, run_in_parallel
from ..morphometry import (
    Candidate,
    CandidateSpine,
    Norm,
    Spine,
    Verdict,
    assemble_spine,
    measure_candidates,
)
from .checks import (
    compute_height_loss,
    diagnose_failed_fit,
    find_doubts,
    get_exclusion_reason,
    has_implausible_size,
    is_cut_off,
    is_shared,
)
from .label_overlap import LabelOverlap, measure_label_overlap
from .repair import GOOD_QUALITY, MIN_DAMAGE, MIN_REPAIR_QUALITY, ScoredMask, repair_masks
from .repair_guard import revert_unsafe_repairs

# Thresholds on the scores of a ScoredMask. Testing/benchmarks/real_masks.py evaluates them.
MIN_QUALITY = 0.5
MAX_TRUNCATION = 0.7


class QualityChecker(Protocol):
    """The stage that decides which measured candidates are assessed."""

    def check_spine(self, spine: CandidateSpine) -> Mapping[int, Verdict]:
        """Return a verdict for each key of `spine.candidates`."""


class MaskChecker:
    """Quality control. Geometry checks that a mask holds one whole body, and the repair network scores its outline."""

    def check_spine(self, spine: CandidateSpine) -> dict[int, Verdict]:
        """Check each candidate, then compare it with the sizes expected from the remaining candidates."""
        candidates, masks = spine.candidates, spine.masks
        reasons = {i: reason for i in candidates if (reason := _check_candidate(candidates[i], masks[i]))}
        bodies = {i: candidate.body for i, candidate in candidates.items() if candidate.body and i not in reasons}
        expected = spine.estimate_expected(bodies)
        overlaps = {i: measure_label_overlap(candidates[i], body) for i, body in bodies.items()}
        for i, body in bodies.items():
            if reason := _check_body(candidates[i], masks[i], body, expected[i], overlaps[i]):
                reasons[i] = reason

        if reasons.keys() & bodies.keys():
            bodies = {i: body for i, body in bodies.items() if i not in reasons}
            expected = spine.estimate_expected(bodies)
        suspects = _find_confusion_neighbors(reasons, overlaps)
        verdicts = {i: Verdict(reason) for i, reason in reasons.items()}
        for i, body in bodies.items():
            doubts = find_doubts(candidates[i], body, expected[i], overlaps[i], i in suspects)
            if isinstance(mask := masks[i], ScoredMask):
                verdicts[i] = Verdict(None, tuple(dict.fromkeys(doubts + _find_score_doubts(mask))), mask.collapse)
            else:
                verdicts[i] = Verdict(None, doubts)
        return verdicts


def measure_spine(
    masks: Sequence[VertebraMask],
    checker: QualityChecker | None = None,
    ct: Volume | None = None,
    device: str | None = "cpu",
) -> Spine:
    """Repair the masks, measure every candidate, check its quality, then compute the expected heights and samples.

    Args:
        masks: The named vertebra masks of one scan, in any order.
        checker: The quality control stage. The default is `MaskChecker`.
        ct: The scan's CT, which guides the repair.
        device: The device of the repair network. None selects CUDA if it is available.

    Returns:
        Each vertebra with either a sample or the reason why it is not assessed, and the gaps in the column.
    """
    # The network releases the GIL, and most masks need no repair, so they are measured meanwhile.
    scored, original = run_in_parallel(lambda: repair_masks(masks, ct, device), lambda: measure_candidates(masks))
    spine = measure_candidates(revert_unsafe_repairs(scored, original, ct is not None), original)
    return assemble_spine(spine, (checker or MaskChecker()).check_spine(spine))


def _find_confusion_neighbors(reasons: dict[int, Reason], overlaps: dict[int, LabelOverlap]) -> set[int]:
    """Return the indices adjacent to a vertebra whose label is confused with another."""
    confused = {i for i in reasons if reasons[i].is_label_confusion} | {i for i in overlaps if overlaps[i].has_spill}
    return {i + step for i in confused for step in (-1, 1)}


def _check_candidate(candidate: Candidate, mask: VertebraMask) -> Reason | None:
    is_cut = isinstance(mask, ScoredMask) and (mask.has_planar_cut or mask.truncation > MAX_TRUNCATION)
    return get_exclusion_reason(candidate) or (Reason.CUT if is_cut and not mask.is_locked else None)


def _check_body(
    candidate: Candidate, mask: VertebraMask, body: Body, expected: Norm, overlap: LabelOverlap
) -> Reason | None:
    if is_cut_off(candidate, body, expected):
        is_damaged = isinstance(mask, ScoredMask) and mask.damage > MIN_DAMAGE
        return Reason.SHARED if is_damaged and is_shared(candidate) else Reason.CUT
    if has_implausible_size(body, expected):
        return diagnose_failed_fit(candidate, Reason.MISSHAPEN)
    if isinstance(mask, ScoredMask) and _has_insufficient_quality(mask, body, expected):
        reason = diagnose_failed_fit(candidate, Reason.TWO_BODIES if overlap.has_spill else Reason.MISSHAPEN)
        # A score alone overrules neither a reader nor the shape of a collapse.
        if reason.is_label_confusion or not (mask.is_locked or mask.has_smooth_defect):
            return reason
    return None


def _has_insufficient_quality(mask: ScoredMask, body: Body, expected: Norm) -> bool:
    """Less quality suffices if the network and the measured heights agree on whether the body has collapsed."""
    loss, ruler_loss = compute_height_loss(body, expected), find_lowest_height(body, expected.heights_mm).loss
    has_loss = loss >= GENANT_CUT_POINTS[1]
    if has_loss and not mask.is_collapsed and (mask.is_repaired or loss >= GENANT_CUT_POINTS[2]):
        return True  # the repair restored too little, or the label covers only a part of the body
    if ruler_loss >= GENANT_CUT_POINTS[2] and not mask.may_be_collapsed:
        return True  # the endplates were traced wrongly
    if has_loss and mask.is_collapsed:  # segmenters outline collapsed bodies worst
        return mask.quality < MIN_REPAIR_QUALITY
    is_rebuilt = mask.is_repaired and mask.damage > MIN_DAMAGE  # and not merely trimmed at a contact
    return mask.quality < (GOOD_QUALITY if has_loss or mask.is_collapsed or is_rebuilt else MIN_QUALITY)


def _find_score_doubts(mask: ScoredMask) -> tuple[Doubt, ...]:
    doubts = {
        Doubt.SPILL: mask.has_spill,
        Doubt.NEIGHBOUR: mask.is_collapsed and mask.is_repaired and mask.damage < MIN_DAMAGE,  # along with a neighbor
        Doubt.POOR_MASK: mask.quality < GOOD_QUALITY,
    }
    return tuple(doubt for doubt, applies in doubts.items() if applies)
