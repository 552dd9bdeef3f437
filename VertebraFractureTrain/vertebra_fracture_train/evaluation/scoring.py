"""All metrics of an evaluation, computed from a list of cases."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Literal

from .cases import Case
from .statistics import (
    Score,
    Statistic,
    compute_auc,
    compute_fold_auc,
    compute_gain_over_average,
    compute_grade_kappa,
    compute_macro_f1,
    compute_score,
    create_mean_statistic,
)


@dataclass(frozen=True)
class Metric:
    """A statistic, and a predicate that selects its cases."""

    name: str
    statistic: Statistic
    includes: Callable[[Case], object]
    unit: Literal["share", "percent", "mm", ""] = ""  # "share" is a proportion of cases


def _is_assessed(case: Case) -> bool:
    return case.reason is None


def _is_graded(case: Case) -> bool:
    return case.grade is not None


def _has_binary_label(case: Case) -> bool:
    return case.fractured is not None


_flagged_fraction = create_mean_statistic(lambda case: case.flagged)
_unflagged_fraction = create_mean_statistic(lambda case: not case.flagged)
_assessed_fraction = create_mean_statistic(_is_assessed)
_brier_score = create_mean_statistic(lambda case: (case.probability - bool(case.fractured)) ** 2)
_mean_distance = create_mean_statistic(lambda case: case.distance_mm)
_mean_baseline_distance = create_mean_statistic(lambda case: case.average_distance_mm)

DETECTION = {
    "auc": Metric("AUC", compute_auc, _has_binary_label),
    "sensitivity": Metric("Sensitivity", _flagged_fraction, lambda case: case.fractured, "share"),
    "specificity": Metric("Specificity", _unflagged_fraction, lambda case: case.grade == 0, "share"),
    "brier": Metric("Brier score", _brier_score, _has_binary_label),
}
FOLDS = {
    "auc": Metric("AUC, mean over the folds", compute_fold_auc, lambda case: case.fold and _has_binary_label(case))
}
GRADING = {
    "macro_f1": Metric("Macro-F1 of grades 0 to 3", compute_macro_f1, _is_graded),
    "kappa": Metric("Kappa", compute_grade_kappa, _is_graded),
    "quadratic_kappa": Metric("Quadratic kappa", partial(compute_grade_kappa, quadratic=True), _is_graded),
    "shape_agreement": Metric(
        "Same shape, where both give one",
        create_mean_statistic(lambda case: case.shape == case.predicted_shape),
        lambda case: case.shape and case.predicted_shape,
        "share",
    ),
    "mild_flagged": Metric("Grade 1 flagged as 2 or 3", _flagged_fraction, lambda case: case.grade == 1, "share"),
}
COVERAGE = {
    "graded_assessed": Metric("Assessed, of the graded vertebrae", _assessed_fraction, _is_graded, "share"),
    "all_assessed": Metric("Assessed, of all, cut ones included", _assessed_fraction, lambda case: True, "share"),
}
UNGRADED = {"flagged": Metric("Flagged, of those assessed", _flagged_fraction, _is_assessed, "share")}
RECONSTRUCTION = {
    "distance_mm": Metric("Key points to surface", _mean_distance, lambda case: case.distance_mm is not None, "mm"),
    "average_mm": Metric("Level's average shape", _mean_baseline_distance, lambda case: case.average_distance_mm, "mm"),
    "gain": Metric(
        "Below the average shape by", compute_gain_over_average, lambda case: case.average_distance_mm, "percent"
    ),
}


@dataclass(frozen=True)
class Section:
    """One table of an evaluation."""

    title: str
    metrics: dict[str, Metric]
    select_cases: Callable[[Sequence[Case]], Sequence[Case]] = list


def aggregate_by_patient(cases: Sequence[Case]) -> list[Case]:
    """Return one case per patient and seed, with the highest grade and probability among the graded vertebrae."""
    groups = defaultdict(list)
    for case in filter(_is_graded, cases):
        groups[case.seed, case.patient].append(case)
    return [
        replace(max(group, key=lambda case: case.probability), grade=max(case.grade or 0 for case in group))
        for group in groups.values()
    ]


def _select_ungraded_scans(cases: Sequence[Case]) -> list[Case]:
    graded = {case.scan for case in filter(_is_graded, cases)}
    return [case for case in cases if case.scan not in graded]


SECTIONS = {
    "vertebra": Section("Grade 0 against grades 2-3, per vertebra", DETECTION),
    "folds": Section("The same within each fold", FOLDS),
    "patient": Section("Grade 0 against grades 2-3, per patient", DETECTION, aggregate_by_patient),
    "grading": Section("Grade and shape", GRADING),
    "coverage": Section("Thoracic and lumbar vertebrae assessed", COVERAGE),
    "ungraded": Section("Scans without grades", UNGRADED, _select_ungraded_scans),
    "reconstruction": Section("Reconstruction, mean symmetric distance", RECONSTRUCTION),
    "fracture_reconstruction": Section(
        "Reconstruction of grades 2-3", RECONSTRUCTION, lambda cases: [case for case in cases if case.fractured]
    ),
}
Scores = dict[str, dict[str, Score | None]]  # by section, then by metric


def score(cases: Sequence[Case]) -> Scores:
    """Return every metric of SECTIONS by section and name, or None where the cases do not define it."""
    return {key: _score_section(section.metrics, section.select_cases(cases)) for key, section in SECTIONS.items()}


def _score_section(metrics: dict[str, Metric], cases: Sequence[Case]) -> dict[str, Score | None]:
    return {
        key: compute_score(metric.statistic, list(filter(metric.includes, cases)), metric.unit == "share")
        for key, metric in metrics.items()
    }


@dataclass(frozen=True)
class Disagreement:
    """A vertebra that is misclassified with at least one seed."""

    case: Case  # with the mean probability over seeds
    error_count: int
    seed_count: int


def find_disagreements(cases: Sequence[Case]) -> list[Disagreement]:
    """Return false negatives and false positives by descending error, then the flagged vertebrae without a grade."""
    groups = defaultdict(list)
    for case in cases:
        if case.grade != 1:
            groups[case.source, case.scan, case.level].append(case)
    disagreements = [
        Disagreement(replace(errors[0], probability=fmean(case.probability for case in group)), len(errors), len(group))
        for group in groups.values()
        if (errors := [case for case in group if case.flagged != bool(case.fractured)])
    ]
    return sorted(
        disagreements,
        key=lambda item: (item.case.grade is None, -abs(item.case.probability - bool(item.case.fractured))),
    )
