"""Signing a study, on its own or in a worklist."""

import datetime
from collections.abc import Collection, Sequence
from dataclasses import replace

from vertebra_fracture.cohort import Decision
from vertebra_fracture.core import InputError, Reason, Signature, Study
from vertebra_fracture.outputs import join_names, wording


def accept_displayed_grades(
    study: Study, seen_levels: Collection[str] = (), outdated: Sequence[Decision] = ()
) -> Study:
    """Give each undecided, assessed level the model's grade.

    Args:
        study: The study as it is displayed.
        seen_levels: The levels that have been on screen. A blinded level gets grade 0 only if it is one of them.
        outdated: The reader's decisions on masks that have changed since.

    Raises:
        InputError: A decision in `outdated` would be replaced by a different one.
    """
    grades = {
        finding.level: 0 if finding.reason is Reason.BLIND and finding.level in seen_levels else finding.grade
        for finding in study.vertebrae
        if not finding.is_decided
    }
    overruled = [
        decision.level
        for decision in outdated
        if decision.level in grades and not _has_grade(decision, grades[decision.level])
    ]
    if overruled:
        raise InputError(f"grade {join_names(dict.fromkeys(overruled))} again first: the mask has changed")
    vertebrae = (
        finding.with_review(grade=grades[finding.level]) if finding.level in grades else finding
        for finding in study.vertebrae
    )
    return replace(study, vertebrae=tuple(vertebrae))


def require_adjudicated(study: Study, disputed_levels: Collection[str]) -> Study:
    """Return `study`. Raises InputError if a disputed level is undecided: final grades are explicit."""
    if levels := [
        finding.name for finding in study.vertebrae if finding.level in disputed_levels and not finding.is_reader_graded
    ]:
        raise InputError(f"grade {join_names(levels)} first")
    return study


def add_signature(study: Study, reader: str) -> Study:
    """Return `study`, signed by `reader` at the current time.

    Raises:
        InputError: `reader` is empty, or a vertebra that the reader added has no decision.
    """
    if not reader.strip():
        raise InputError("type your name beside Sign first")
    if levels := [finding.name for finding in study.vertebrae if finding.is_added and not finding.is_decided]:
        raise InputError(f"grade or remove {join_names(levels)} first")
    time = datetime.datetime.now().astimezone().isoformat(timespec="seconds")
    return replace(study, signature=Signature(reader.strip(), time))


def format_unseen_levels(signed: Study) -> str:
    """Return the blinded levels that signing left without a grade, such as "T1-T4", or "" if there are none."""
    unseen = [finding for finding in signed.vertebrae if finding.reason is Reason.BLIND and not finding.is_decided]
    return wording.format_level_ranges(signed, unseen) if unseen else ""


def _has_grade(decision: Decision, grade: int | None) -> bool:
    return decision.review.grade == grade and not decision.review.deformity
