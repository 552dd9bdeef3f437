"""Compare a study with a prior study of the same patient."""

import math
from collections.abc import Sequence

import numpy as np

from ..core import Change, ComparisonSkipReason, Finding, Study, transform_points
from .heights import measure_change
from .identity import SAME_PATIENT_EVIDENCE, check_exams, check_unconfirmed, compute_patient_evidence
from .matching import VertebraMatch, VertebraSequence, match_vertebrae


def compute_changes(study: Study, prior: Study) -> tuple[Change, ...]:
    """Return the change of each of `study.vertebrae` since `prior`. Neither study needs its masks.

    Raises:
        InputError: `prior` is of another patient, or is dated after `study`.
    """
    check_exams(study.exam, prior.exam)
    matches = match_vertebrae(VertebraSequence(study), VertebraSequence(prior))
    if matches and (evidence := compute_patient_evidence(matches)) < SAME_PATIENT_EVIDENCE:
        check_unconfirmed(study, prior, evidence)
        return tuple(_make_skipped_change(finding, ComparisonSkipReason.UNCONFIRMED) for finding in study.vertebrae)
    return tuple(_compute_change(finding, matches, prior) for finding in study.vertebrae)


def _compute_change(finding: Finding, matches: Sequence[VertebraMatch], prior: Study) -> Change:
    if not matches:
        return _make_skipped_change(finding, ComparisonSkipReason.PRIOR_NOT_ASSESSED)
    confident_matches = [match for match in matches if match.is_confident]
    match = next((match for match in matches if match.current.finding is finding), None)
    if match and match.is_confident:
        return measure_change(match)
    if match or not confident_matches:
        return _make_skipped_change(finding, ComparisonSkipReason.AMBIGUOUS)
    nearest = min(confident_matches, key=lambda match: math.dist(match.current.finding.center_ras, finding.center_ras))
    return _make_skipped_change(finding, _get_unmatched_reason(finding, nearest.prior_to_current, prior))


def _get_unmatched_reason(finding: Finding, prior_to_current: np.ndarray, prior: Study) -> ComparisonSkipReason:
    """Return why `finding` has no match, from what the registered prior study contains at its position."""
    centers_ras = np.array([prior_finding.center_ras for prior_finding in prior.vertebrae])
    centers_ras = transform_points(centers_ras, prior_to_current[:3, :3], prior_to_current[:3, 3])
    distances_mm = np.linalg.norm(centers_ras - finding.center_ras, axis=1)
    if not finding.body or distances_mm.min() > finding.body.depth_mm / 2:
        return ComparisonSkipReason.NOT_IN_PRIOR
    nearest = prior.vertebrae[distances_mm.argmin()]
    return ComparisonSkipReason.PRIOR_NOT_ASSESSED if nearest.reason else ComparisonSkipReason.AMBIGUOUS


def _make_skipped_change(finding: Finding, reason: ComparisonSkipReason) -> Change:
    return Change("not_compared", reason=ComparisonSkipReason.NOT_ASSESSED if finding.reason else reason)
