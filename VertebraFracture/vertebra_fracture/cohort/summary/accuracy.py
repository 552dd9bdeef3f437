"""The model against the final grades. Patients from whom the model learned are left out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from ..grades import GradedVertebra
from ..readings import MODEL_READER
from ..statistics import Estimate, bootstrap_estimate, compute_roc_points, compute_weighted_auc
from .proportions import Proportion, compute_proportion


@dataclass(frozen=True)
class Call:
    """The model's call of grade 2 or 3 for a vertebra or a patient, and the final one."""

    patient: str
    probability: float
    is_predicted: bool
    is_actual: bool


@dataclass(frozen=True)
class RocCurve:
    """A receiver operating characteristic and the area under it."""

    auc: Estimate | None
    false_positive_rates: list[float]
    true_positive_rates: list[float]


@dataclass(frozen=True)
class Disagreement:
    """A vertebra that only one of the model and the readers calls grade 2 or 3."""

    study: str
    level: str
    model_grade: int | None  # None if the model did not assess it
    probability: float | None
    final_grade: int  # the lower one if the readers are split between 2 and 3, or 0 and 1


def list_vertebra_calls(vertebrae: Sequence[GradedVertebra]) -> list[Call]:
    """Return a call for each vertebra that the model assessed and on whose fracture the readers agree."""
    return [
        Call(vertebra.patient, vertebra.probability or 0.0, _is_predicted(vertebra), vertebra.is_final_fracture)
        for vertebra in vertebrae
        if vertebra.is_final_fracture is not None and MODEL_READER in vertebra.grades
    ]


def list_patient_calls(vertebrae: Sequence[GradedVertebra]) -> list[Call]:
    """Return a call for each patient, over the vertebrae with a final grade. One that was not assessed is a miss."""
    by_patient = defaultdict(list)
    for vertebra in vertebrae:
        if vertebra.is_final_fracture is not None:
            by_patient[vertebra.patient].append(vertebra)
    return [
        Call(
            patient,
            max(vertebra.probability or 0.0 for vertebra in members),
            any(map(_is_predicted, members)),
            any(vertebra.is_final_fracture for vertebra in members),
        )
        for patient, members in by_patient.items()
    ]


def compute_accuracy(calls: Sequence[Call]) -> dict[str, Proportion]:
    """Return sensitivity, specificity and the predictive values, or nothing if there are no calls."""
    calls_by_metric = {
        "sensitivity": [call for call in calls if call.is_actual],
        "specificity": [call for call in calls if not call.is_actual],
        "positive_predictive_value": [call for call in calls if call.is_predicted],
        "negative_predictive_value": [call for call in calls if not call.is_predicted],
    }
    return {
        metric: compute_proportion([(call.patient, call.is_predicted == call.is_actual) for call in members])
        for metric, members in calls_by_metric.items()
        if calls
    }


def compute_roc_curve(calls: Sequence[Call]) -> RocCurve | None:
    """Return the curve of the model's probability, or None unless there are cases with and without a fracture."""
    scores, labels = [call.probability for call in calls], [call.is_actual for call in calls]
    if len(set(labels)) < 2:
        return None
    auc = bootstrap_estimate(partial(compute_weighted_auc, scores, labels), [call.patient for call in calls])
    return RocCurve(auc, *(rates.tolist() for rates in compute_roc_points(scores, labels)))


def list_disagreements(vertebrae: Sequence[GradedVertebra]) -> list[Disagreement]:
    """Return the missed fractures, including those on a mask that was not assessed, and the false alarms."""
    return [
        Disagreement(vertebra.study, vertebra.level, vertebra.grades.get(MODEL_READER), vertebra.probability, grades[0])
        for vertebra in vertebrae
        if (grades := vertebra.final_grade_range) and vertebra.is_final_fracture not in (None, _is_predicted(vertebra))
    ]


def _is_predicted(vertebra: GradedVertebra) -> bool:
    return vertebra.grades.get(MODEL_READER, 0) >= 2
