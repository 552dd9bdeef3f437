"""Prevalence, agreement and accuracy. Every interval resamples patients. Field names are keys of statistics.json."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations

from ...core import LEVELS
from ..grades import GradedCohort, GradedVertebra
from ..listing import Cohort
from ..readings import MODEL_READER
from ..statistics import Estimate, bootstrap_estimate, compute_confusion_matrix, compute_kappa
from .accuracy import (
    Disagreement,
    RocCurve,
    compute_accuracy,
    compute_roc_curve,
    list_disagreements,
    list_patient_calls,
    list_vertebra_calls,
)
from .proportions import Proportion, compute_proportion

BY_PATIENT, BY_LEVEL, BY_GRADE, BY_AGE, BY_SEX = "patients", "level", "grade", "age", "sex"
BY_COLUMN = "column:"  # followed by the heading of a manifest's column
MAX_GROUP_COUNT = 12  # a manifest's column with more distinct values is no grouping


@dataclass(frozen=True)
class Prevalence:
    """The prevalence of grade 2 or 3 among patients or, by level, among vertebrae. By grade, that of each grade."""

    reader: str
    by: str
    group: str
    figure: Proportion


@dataclass(frozen=True)
class ReaderAgreement:
    """The agreement of readers `a` and `b` over the vertebrae that both graded."""

    a: str
    b: str
    kappa: Estimate | None
    quadratic_kappa: Estimate | None
    vertebrae: int
    confusion: list[list[int]]  # rows are the grades of reader `a`


@dataclass(frozen=True)
class CohortStatistics:
    """Everything that `summarize` reports."""

    counts: dict[str, int]
    not_assessed: dict[str, int]  # vertebrae, by reason
    readers: list[str]
    prevalences: list[Prevalence]
    changes: dict[str, Proportion]
    agreement: list[ReaderAgreement]
    accuracy: dict[str, Proportion]  # of the model's call of grade 2 or 3, against the final grades
    patient_accuracy: dict[str, Proportion]
    roc: dict[str, RocCurve]  # for "vertebrae" and "patients"
    disagreements: list[Disagreement]
    levels: list[str]  # those that were counted
    warnings: list[str]


def compute_cohort_statistics(cohort: Cohort, graded: GradedCohort) -> CohortStatistics:
    """Compute the statistics. A patient counts once, as fractured if any of their scans has a fracture."""
    vertebrae = graded.vertebrae
    training_patients = {vertebra.patient for vertebra in vertebrae if vertebra.is_training_scan}
    in_masks = [vertebra for vertebra in vertebrae if vertebra.mask_level]
    unseen = [vertebra for vertebra in vertebrae if vertebra.patient not in training_patients]
    testable = [vertebra for vertebra in unseen if vertebra.mask_level]
    calls = {"vertebrae": list_vertebra_calls(testable), "patients": list_patient_calls(testable)}
    final_fractures = [vertebra for vertebra in vertebrae if vertebra.is_final_fracture]
    counts = {
        "studies": len(cohort.studies),
        "studies failed": len(cohort.studies) - len(cohort.screened_studies),
        "patients": len({vertebra.patient for vertebra in vertebrae}),
        "training patients left out of the model's accuracy and agreement": len(training_patients),
        "vertebrae": len(in_masks),
        "vertebrae not assessed": sum(MODEL_READER not in vertebra.grades for vertebra in in_masks),
        "graded levels that the masks lack": len(vertebrae) - len(in_masks),
        "vertebrae on whose fracture the readers are split": sum(
            bool(vertebra.final_grade_range) and vertebra.is_final_fracture is None for vertebra in vertebrae
        ),
        "final fractures not assessed": sum(MODEL_READER not in vertebra.grades for vertebra in final_fractures),
    }
    return CohortStatistics(
        counts,
        dict(Counter(str(vertebra.reason) for vertebra in in_masks if vertebra.reason).most_common()),
        graded.readers,
        [prevalence for reader in graded.readers for prevalence in _compute_prevalences(reader, vertebrae)],
        _compute_change_proportions([vertebra for vertebra in vertebrae if vertebra.change]),
        [
            _compute_agreement(*pair, unseen if MODEL_READER in pair else vertebrae)
            for pair in combinations(graded.readers, 2)
        ],
        compute_accuracy(calls["vertebrae"]),
        compute_accuracy(calls["patients"]),
        {unit: curve for unit in calls if (curve := compute_roc_curve(calls[unit]))},
        list_disagreements(testable),
        sorted({vertebra.level for vertebra in vertebrae}, key=LEVELS.index),
        graded.warnings,
    )


def _compute_patient_proportion(
    vertebrae: Iterable[GradedVertebra], predicate: Callable[[GradedVertebra], bool]
) -> Proportion:
    patients: dict[str, bool] = defaultdict(bool)
    for vertebra in vertebrae:
        patients[vertebra.patient] |= predicate(vertebra)
    return compute_proportion(list(patients.items()))


def _compute_prevalences(reader: str, vertebrae: Sequence[GradedVertebra]) -> Iterator[Prevalence]:
    def is_fractured(vertebra: GradedVertebra) -> bool:
        return vertebra.grades[reader] >= 2

    graded = [vertebra for vertebra in vertebrae if reader in vertebra.grades]
    yield Prevalence(reader, BY_PATIENT, "all", _compute_patient_proportion(graded, is_fractured))
    for level in LEVELS:
        if cases := [(vertebra.patient, is_fractured(vertebra)) for vertebra in graded if vertebra.level == level]:
            yield Prevalence(reader, BY_LEVEL, level, compute_proportion(cases))
    for grade in range(4):
        cases = [(vertebra.patient, vertebra.grades[reader] == grade) for vertebra in graded]
        yield Prevalence(reader, BY_GRADE, str(grade), compute_proportion(cases))
    latest_exams = {
        vertebra.patient: vertebra.exam
        for vertebra in sorted(graded, key=lambda vertebra: vertebra.exam.study_date or "")
    }
    decades = {
        patient: exam.age_years // 10 * 10 for patient, exam in latest_exams.items() if exam.age_years is not None
    }
    for decade in sorted(set(decades.values())):
        members = [vertebra for vertebra in graded if decades.get(vertebra.patient) == decade]
        yield Prevalence(
            reader, BY_AGE, f"{decade} to {decade + 9}", _compute_patient_proportion(members, is_fractured)
        )
    for sex in sorted({exam.sex for exam in latest_exams.values() if exam.sex}):
        members = [vertebra for vertebra in graded if latest_exams[vertebra.patient].sex == sex]
        yield Prevalence(reader, BY_SEX, sex, _compute_patient_proportion(members, is_fractured))
    for heading in dict.fromkeys(heading for vertebra in vertebrae for heading in vertebra.columns):
        values = sorted({vertebra.columns.get(heading, "") for vertebra in vertebrae} - {""})
        for value in values if len(values) <= MAX_GROUP_COUNT else ():
            members = [vertebra for vertebra in graded if vertebra.columns.get(heading) == value]
            yield Prevalence(reader, BY_COLUMN + heading, value, _compute_patient_proportion(members, is_fractured))


def _compute_change_proportions(compared: Sequence[GradedVertebra]) -> dict[str, Proportion]:
    proportions = {}
    for status in ("new", "worsened") if compared else ():
        cases = [(vertebra.patient, vertebra.change == status) for vertebra in compared]
        affected_patients = {patient for patient, has_status in cases if has_status}
        proportions[f"patients, {status}"] = compute_proportion(
            [(patient, patient in affected_patients) for patient in dict(cases)]
        )
        proportions[f"vertebrae, {status}"] = compute_proportion(cases)
    return proportions


def _compute_agreement(reader_a: str, reader_b: str, vertebrae: Sequence[GradedVertebra]) -> ReaderAgreement:
    common = [vertebra for vertebra in vertebrae if reader_a in vertebra.grades and reader_b in vertebra.grades]
    grades_a, grades_b = ([vertebra.grades[reader] for vertebra in common] for reader in (reader_a, reader_b))
    unweighted, quadratic = (
        bootstrap_estimate(
            partial(compute_kappa, grades_a, grades_b, quadratic=weighted), [vertebra.patient for vertebra in common]
        )
        for weighted in (False, True)
    )
    return ReaderAgreement(
        reader_a, reader_b, unweighted, quadratic, len(common), compute_confusion_matrix(grades_a, grades_b).tolist()
    )
