"""Verify that two studies are of the same patient and in chronological order."""

import math
from collections.abc import Sequence

from ..core import Exam, InputError, Study
from ..inputs import normalize_patient_id
from .matching import VertebraMatch

SAME_PATIENT_EVIDENCE = 7.0  # the evidence that confirms the patient
PAIR_PENALTY = 1.0  # subtracted per match, because people who are similar at one level are similar at the next
# Each match after the first whose centers coincide in RAS, as in two masks of one CT, adds evidence.
COLOCATION_TOLERANCE_MM, COLOCATION_EVIDENCE = 3.0, 5.0
MIN_SHARED_LEVELS = 4  # scans that share this many level names share vertebrae, even if one is misnumbered


def check_exams(exam: Exam, prior: Exam) -> None:
    """Raise InputError if the patient IDs differ, or if `prior` is dated after `exam`."""
    patient_id, prior_id = normalize_patient_id(exam.patient_id), normalize_patient_id(prior.patient_id)
    if patient_id and prior_id and patient_id != prior_id:
        raise InputError("the prior scan is of another patient: the patient IDs differ")
    if exam.study_date and prior.study_date and prior.study_date > exam.study_date:
        raise InputError(
            f"the prior scan is dated {prior.study_date}, after this one of {exam.study_date}; swap the two"
        )


def compute_patient_evidence(matches: Sequence[VertebraMatch]) -> float:
    """Return the evidence that the matches are of one patient. An equal ID adds none: anonymizers may reuse one."""
    distances_mm = (math.dist(match.current.finding.center_ras, match.prior.finding.center_ras) for match in matches)
    colocated_count = sum(distance_mm < COLOCATION_TOLERANCE_MM for distance_mm in distances_mm)
    shape_evidence = sum(match.similarity.evidence - PAIR_PENALTY for match in matches)
    return shape_evidence + COLOCATION_EVIDENCE * max(colocated_count - 1, 0)


def check_unconfirmed(study: Study, prior: Study, evidence: float) -> None:
    """Raise InputError for studies with too little `evidence`, unless they share an ID that no shape contradicts."""
    levels, prior_levels = ({finding.level for finding in scan.assessed if finding.arch} for scan in (study, prior))
    is_contradicted = len(levels & prior_levels) >= MIN_SHARED_LEVELS and evidence < SAME_PATIENT_EVIDENCE / 3
    has_same_id = normalize_patient_id(study.exam.patient_id) and normalize_patient_id(prior.exam.patient_id)
    if is_contradicted:
        cause = "it has the same ID, but its vertebrae differ" if has_same_id else "its vertebrae differ in shape"
        raise InputError(f"the prior scan is of another patient: {cause}")
    if not has_same_id:
        raise InputError(
            "the prior scan is of another patient, or shares too few vertebrae with this one for their shapes to tell"
        )
