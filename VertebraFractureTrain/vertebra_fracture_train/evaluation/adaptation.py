"""Whether adapting a model to a site's grades helps, by cross-validation against the unchanged model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from vertebra_fracture.cohort import Estimate, bootstrap_estimate, compute_weighted_mean
from vertebra_fracture.core import InputError
from vertebra_fracture.models import load_model

from ..common import Settings, write_progress_line
from ..data import Dataset, select_unseen_patients, split_into_folds
from ..training import fit_model
from .cases import Case, Evaluation
from .predict import predict_cases
from .reconstruction import AverageShapes
from .trials import compute_fingerprint

MIN_FRACTURED_PATIENTS = 10  # with fewer, the bootstrap interval is too unreliable to recommend a change


def cross_validate_adaptation(
    dataset: Dataset, fold_count: int, settings: Settings, model_path: Path, runs_directory: Path
) -> Evaluation:
    """Adapt the model in each fold, and compare it with the unchanged one on that fold's test patients.

    Returns:
        The cases of the adapted models. The notes hold the comparison and a recommendation.

    Raises:
        InputError: No patient is left that the model was not trained on, or `fold_count` is out of range.
    """
    original = load_model(model_path, settings.device)
    unseen = select_unseen_patients(dataset, original.trained_on)
    if not unseen.patients:
        raise InputError(f"the model was trained on every patient of {dataset.directory}")
    average_shapes, original_cases, adapted_cases = AverageShapes([unseen]), [], []
    for fold, partition in enumerate(split_into_folds(unseen, fold_count), 1):
        fingerprint = compute_fingerprint(partition.train, settings, original.identity.sha256)
        adapted_path = runs_directory / f"adapt-{fingerprint}" / "model.safetensors"
        write_progress_line(f"Fold {fold} of {fold_count}")
        if not adapted_path.exists():
            fit_model(partition.train, adapted_path, settings, initial_model_path=model_path)
        original_cases += predict_cases(original, partition.test, average_shapes)
        cases = predict_cases(load_model(adapted_path, settings.device), partition.test, average_shapes)
        adapted_cases += [replace(case, source="adapted", fold=fold) for case in cases]
    notes = [f"The figures are of model {original.identity.name}, adapted in each of {fold_count} folds by patient."]
    if excluded_count := len(dataset.patients - unseen.patients):
        notes.append(f"Left out {excluded_count} patients that the model was trained on.")
    return Evaluation(tuple(adapted_cases), (*compare_adaptation(original_cases, adapted_cases), *notes))


def compare_adaptation(original_cases: Sequence[Case], adapted_cases: Sequence[Case]) -> list[str]:
    """Return a recommendation and its evidence, from both models' predictions for the same vertebrae.

    Adapting helps if it lowers the Brier score by more than resampling the patients explains.
    """
    pairs = [pair for pair in zip(original_cases, adapted_cases, strict=True) if pair[0].grade is not None]
    differences = [_compute_squared_error(adapted) - _compute_squared_error(original) for original, adapted in pairs]
    change = bootstrap_estimate(partial(compute_weighted_mean, differences), [case.patient for case, _ in pairs])
    patient_count = len({case.patient for case, _ in pairs if case.grade in (2, 3)})
    lines = [_recommend(change, patient_count)]
    for name, cases in zip(("Unchanged", "Adapted"), zip(*pairs, strict=True), strict=False):
        fractures = [case.flagged for case in cases if case.grade in (2, 3)]
        others = [case.flagged for case in cases if case.grade in (0, 1)]
        brier_score = sum(map(_compute_squared_error, cases)) / len(cases)
        lines.append(
            f"{name} model: {sum(fractures)} of {len(fractures)} fractures found, {sum(others)} false alarms among "
            f"{len(others)} vertebrae of grade 0 or 1, Brier score {brier_score:.4f}."
        )
    if change and change.low is not None:
        lines.append(f"Change in Brier score: {change.estimate:+.4f} ({change.low:+.4f} to {change.high:+.4f}).")
    return lines


def _compute_squared_error(case: Case) -> float:
    return (case.probability - (case.grade in (2, 3))) ** 2


def _recommend(change: Estimate | None, fractured_patient_count: int) -> str:
    if fractured_patient_count < MIN_FRACTURED_PATIENTS:
        return (
            f"These data cannot show whether adapting helps: {fractured_patient_count} patients have a grade 2 or 3, "
            f"and at least {MIN_FRACTURED_PATIENTS} are needed. Keep the unchanged model."
        )
    if change and change.high is not None and change.high < 0:
        return "Adapting helps on these patients. Run `fit --start-from` on all of them."
    if change and change.low is not None and change.low > 0:
        return "Adapting makes the model worse on these patients. Keep the unchanged model."
    return (
        "Adapting makes no measurable difference. It moves only the boundaries between grades, so it cannot correct "
        "errors that come from the masks. Keep the unchanged model."
    )
