"""Prediction of a model's cases for a data set."""

from collections.abc import Iterator
from dataclasses import replace

from vertebra_fracture.core import THORACOLUMBAR, Reason, find_lowest_height
from vertebra_fracture.models import InputRegion, Model, Prediction, compute_grade, is_inconclusive
from vertebra_fracture.morphometry import Sample, classify_collapse

from ..common import create_progress_bar
from ..data import UNSCORED_REASONS, Dataset, Record
from .cases import Case
from .reconstruction import AverageShapes, compute_symmetric_distance_mm


def select_scored(dataset: Dataset) -> Dataset:
    """Return the thoracic and lumbar records that an evaluation counts."""
    thoracolumbar = dataset.filter_records(lambda record: record.level in THORACOLUMBAR)
    return thoracolumbar.filter_records(lambda record: record.reason not in UNSCORED_REASONS)


def create_unassessed_case(record: Record) -> Case:
    """Return a case with the record's reference and no prediction."""
    return Case(record.scan, record.patient, record.level, record.grade, record.shape, record.reason)


def predict_cases(model: Model, dataset: Dataset, average_shapes: AverageShapes | None = None) -> list[Case]:
    """Return a case for each scored record. Reconstruction distances are measured only if `average_shapes` is given."""
    dataset = select_scored(dataset)
    cases = _generate_cases(model, dataset, average_shapes)
    return list(create_progress_bar(iterable=cases, desc="Predicting", total=len(dataset), leave=False, delay=2))


def _generate_cases(model: Model, dataset: Dataset, average_shapes: AverageShapes | None) -> Iterator[Case]:
    threshold = model.identity.threshold
    for i, record in enumerate(dataset.records):
        case = create_unassessed_case(record)
        if record.reason is None:
            sample = dataset.read_sample(i)
            (prediction,) = model.predict([sample], dataset.read_intensities(i))
            height_loss = find_lowest_height(sample.body, sample.expected_mm).loss
            grade = compute_grade(prediction, height_loss, threshold)
            if is_inconclusive(prediction, sample, grade):
                yield replace(case, reason=Reason.THICK_SLICES)
                continue
            case = replace(case, probability=prediction.probability, flagged=prediction.probability >= threshold)
            shape = classify_collapse(sample).shape if grade else None
            case = replace(case, predicted_grade=grade, predicted_shape=shape, height_loss=height_loss)
            if average_shapes:
                case = _add_distances(case, sample, prediction, average_shapes, model.network.region)
        yield case


def _add_distances(
    case: Case, sample: Sample, prediction: Prediction, average_shapes: AverageShapes, region: InputRegion
) -> Case:
    """Return `case` with distances to the surface in `region`. The baseline applies only to whole vertebrae."""
    if (key_points_ras := prediction.surfaces.key_points_ras) is None:
        return case
    true_mm, average_mm = region.crop_points(sample.points_mm, sample.body), None
    if len(true_mm) == len(sample.points_mm):
        average_mm = average_shapes.get_average(case.patient, case.level, sample.has_arch, len(key_points_ras))
    return replace(
        case,
        distance_mm=compute_symmetric_distance_mm(sample.body.frame.to_local(key_points_ras), true_mm),
        average_distance_mm=None if average_mm is None else compute_symmetric_distance_mm(average_mm, true_mm),
    )
