"""The final grade of a vertebra that several readers have graded."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter, itemgetter
from statistics import median_high, median_low
from typing import Literal

from ..core import Finding, Study
from ..outputs import wording
from .listing import CohortStudy
from .readings import Decision, GradeSummary, Reading, add_missing_vertebrae

ReadingState = Literal["unread", "begun", "read", "disputed", "adjudicated", "mask changed"]


def compute_final_grade_range(grades: Sequence[int], adjudicated: int | None = None) -> tuple[int, int] | None:
    """Return the adjudicated grade, or else the median of `grades`, as (low, high). They differ on an even split."""
    if adjudicated is not None:
        return adjudicated, adjudicated
    return (median_low(grades), median_high(grades)) if grades else None


def get_grading_decisions(finding: Finding, readings: Sequence[Reading]) -> list[Decision]:
    """Return each reader's decision on the mask of `finding`, if it has a grade."""
    return [
        decision for reading in readings if (decision := reading.find_decision(finding)) and decision.grade is not None
    ]


def find_adjudication(decisions: Sequence[Decision]) -> Decision | None:
    """Return the newest decision of an adjudicator."""
    return max(
        (decision for decision in decisions if decision.reader.adjudicator), key=attrgetter("time"), default=None
    )


def find_final_decision(finding: Finding, readings: Sequence[Reading]) -> Decision | None:
    """Return the decision with the final grade, or None if there is no grade or the readers are evenly split."""
    decisions = get_grading_decisions(finding, readings)
    low, high = compute_final_grade_range([decision.grade or 0 for decision in decisions]) or (0, 1)
    return find_adjudication(decisions) or next(
        (decision for decision in decisions if low == decision.grade == high), None
    )


def apply_final_decisions(study: Study, readings: Sequence[Reading]) -> Study:
    """Return `study` with the final decisions. On an even split the highest grade applies, so no fracture is hidden."""

    def apply_decision(finding: Finding) -> Finding:
        highest = max(get_grading_decisions(finding, readings), key=attrgetter("grade"), default=None)
        decision = find_final_decision(finding, readings) or highest
        return replace(finding, review=decision.review) if decision else finding

    if not readings:
        return study
    study = add_missing_vertebrae(study, readings)
    study = replace(study, vertebrae=tuple(map(apply_decision, study.vertebrae)))
    return apply_final_level_names(study, readings)


def apply_final_level_names(study: Study, readings: Sequence[Reading]) -> Study:
    """Rename the levels as one reading does, so that they stay in sequence: an adjudicator's, or else the newest."""
    renames = [
        ((decision.reader.adjudicator, decision.time), reading)
        for reading in readings
        for decision in reading.decisions
        if decision.review.level not in (None, decision.level) and any(map(decision.applies_to, study.vertebrae))
    ]
    if not renames:
        return study
    reading = max(renames, key=itemgetter(0))[1]

    def rename_level(finding: Finding) -> Finding:
        if decision := reading.find_decision(finding):
            return finding.with_review(level=decision.review.level)
        return finding if finding.is_added else finding.with_review(level=None)

    return replace(study, vertebrae=tuple(map(rename_level, study.vertebrae)))


def summarize_study(entry: CohortStudy, results: Study, readings: Sequence[Reading]) -> tuple[CohortStudy, Study]:
    """Return `entry` with its current category and summary, and `results` with the final decisions."""
    study = apply_final_decisions(results, readings)
    study = study.without_reader_text() if entry.is_anonymous else study
    warnings = [f"these results are out of date: {entry.error}"] * bool(entry.error) + list(study.warnings)
    entry = replace(
        entry,
        category=study.category,
        summary=" ".join([wording.summary(study), *map(wording.format_sentence, warnings)]),
        highest=max((finding.probability or 0.0 for finding in study.assessed), default=None),
        outdated=tuple(reading.reader for reading in readings if reading.is_outdated(study)),
    )
    return entry, study


def find_disputed_levels(summaries: Sequence[GradeSummary], include_adjudicated: bool = False) -> set[str]:
    """Return the levels on which signed readings differ and, if asked, those that an adjudicator has graded."""
    counted = [summary.grades for summary in sorted(summaries) if summary.is_signed or "!" in summary.grades]
    if all(grades == counted[0] and "!" not in grades for grades in counted):  # the usual case
        return set()
    item_sets = [set(grades.split()) for grades in counted]
    common_items = set.intersection(*item_sets) if len(item_sets) > 1 else set()
    items = [
        item.split(":") for grades in counted for item in grades.split() if item not in common_items or "!" in item
    ]
    # A vertebra is identified by its mask, since a mended mask may change its level. The newest level applies.
    levels = {mask: level for level, mask, _ in items}
    grades_by_level: dict[str, set[str]] = defaultdict(set)
    for _, mask, grade in items:
        grades_by_level[levels[mask]].add(grade)
    adjudicated = {levels[mask] for _, mask, grade in items if "!" in grade}
    disputed = {level for level, grades in grades_by_level.items() if len(grades) > 1}
    return disputed | adjudicated if include_adjudicated else disputed - adjudicated


def get_reading_state(readings: Sequence[Reading], study: Study | None = None) -> ReadingState:
    """Return the progress of a study's readings. "mask changed" is detected only if `study` is given."""
    if study and any(reading.is_outdated(study) for reading in readings):
        return "mask changed"
    if find_disputed_levels([reading.grade_summary for reading in readings]):
        return "disputed"
    if any(decision.reader.adjudicator for reading in readings for decision in reading.decisions):
        return "adjudicated"
    if any(reading.signed for reading in readings):
        return "read"
    return "begun" if any(reading.decisions for reading in readings) else "unread"
