"""Evaluation of a model on unseen patients, or of a recipe by cross-validation."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from vertebra_fracture.core import InputError
from vertebra_fracture.models import Model

from ..data import (
    UNSCORED_REASONS,
    Dataset,
    Partition,
    can_match_names,
    exclude_patients,
    select_unseen_patients,
    split_into_folds,
)
from .cases import Case, Evaluation
from .predict import predict_cases, select_scored
from .reconstruction import AverageShapes
from .trials import Recipe


def evaluate_model(model: Model, datasets: Sequence[Dataset]) -> Evaluation:
    """Return the cases of all patients that the model was not trained on.

    Raises:
        InputError: The data sets overlap, or no patient is left to score.
    """
    _validate_disjoint(datasets)
    average_shapes, cases, notes = AverageShapes(datasets), [], [_describe_model(model)]
    for dataset, source in zip(datasets, _get_source_names(datasets), strict=True):
        unseen = _exclude_training_patients(model, dataset, source, notes)
        cases += [replace(case, source=source) for case in predict_cases(model, unseen, average_shapes)]
        notes += _describe_unscored(unseen, source)
    if not cases:
        raise InputError(
            "nothing is left to score: the model was trained on every patient that has thoracic or lumbar vertebrae. "
            "Use other scans, or cross-validate with --folds"
        )
    return Evaluation(tuple(cases), tuple(notes))


def cross_validate(
    dataset: Dataset,
    fold_count: int,
    recipe: Recipe,
    runs_directory: Path,
    held_out: Sequence[Dataset] = (),
    model: Model | None = None,
) -> Evaluation:
    """Train and test `recipe` in each fold of `dataset`.

    Args:
        dataset: The graded data, which is split by patient.
        fold_count: The number of folds.
        recipe: How to train.
        runs_directory: Stores the runs, so that the same call resumes.
        held_out: Further data sets to score.
        model: Scores `held_out`. If None, models trained on all of `dataset` do.

    Raises:
        InputError: The data sets overlap, or `fold_count` is out of range.
    """
    _validate_disjoint([dataset, *held_out])
    source, *held_out_sources = _get_source_names([dataset, *held_out])
    average_shapes = AverageShapes([dataset, *held_out])
    cases: list[Case] = []
    notes = [_describe_recipe(recipe, fold_count, source), *_describe_unscored(dataset, source)]
    for held_out_set in held_out:
        if recipe.unlabeled is not None:
            unlabeled = exclude_patients(recipe.unlabeled, held_out_set.patients, held_out_set.scans)
            recipe = replace(recipe, unlabeled=unlabeled)

    def add_cases(model: Model, test: Dataset, source: str, seeds: Sequence[int], fold: int = 0) -> None:
        predicted = predict_cases(model, test, average_shapes)
        cases.extend(replace(case, source=source, seed=seed, fold=fold) for seed in seeds for case in predicted)

    for fold_number, partition in enumerate(split_into_folds(dataset, fold_count), 1):
        for trial in recipe.create_trials(partition):
            seed = trial.settings.seed
            fold_model = trial.train_model(runs_directory, f"Fold {fold_number} of {fold_count}, seed {seed}")
            add_cases(fold_model, partition.test, source, [seed], fold_number)

    for held_out_set, held_out_source in zip(held_out, held_out_sources, strict=True):
        trials = recipe.create_trials(Partition(dataset, held_out_set))
        if model:
            notes.append(f"{held_out_source} is held out. {_describe_model(model)}")
            held_out_set = _exclude_training_patients(model, held_out_set, held_out_source, notes)
            add_cases(model, held_out_set, held_out_source, [trial.settings.seed for trial in trials])
        else:
            notes.append(f"{held_out_source} is held out, and scored by models that learned from all of {source}.")
            for trial in trials:
                seed = trial.settings.seed
                full_model = trial.train_model(runs_directory, f"All of {source}, seed {seed}")
                add_cases(full_model, held_out_set, held_out_source, [seed])
        notes += _describe_unscored(held_out_set, held_out_source)
    return Evaluation(tuple(cases), tuple(notes))


def _exclude_training_patients(model: Model, dataset: Dataset, source: str, notes: list[str]) -> Dataset:
    unseen = select_unseen_patients(dataset, model.trained_on)
    if excluded := sorted(select_scored(dataset).patients - unseen.patients):
        names = ", ".join(excluded)
        notes.append(f"{source}: left out {len(excluded)} patients that the model was trained on: {names}.")
    if not can_match_names(model.trained_on):
        notes.append(
            f"{source}: the model was trained elsewhere, so its patients are known by their masks, not by name."
        )
    return unseen


def _describe_unscored(dataset: Dataset, source: str) -> list[str]:
    records = [record for record in dataset.records if record.reason in UNSCORED_REASONS]
    fractures = Counter(record.reason for record in records if record.grade in (2, 3))
    return [
        f"{source}: left out {count} vertebrae, {fractures[reason]} of them of grade 2 or 3: {reason}."
        for reason, count in Counter(record.reason for record in records).items()
    ]


def _validate_disjoint(datasets: Sequence[Dataset]) -> None:
    for first, second in combinations(datasets, 2):
        if shared := first.patients & second.patients or first.scans & second.scans:
            raise InputError(f"{first.directory} and {second.directory} share {min(shared)}, so they cannot be pooled")


def _get_source_names(datasets: Sequence[Dataset]) -> list[str]:
    names = [dataset.directory.resolve().name for dataset in datasets]
    return names if len(set(names)) == len(names) else [str(dataset.directory) for dataset in datasets]


def _describe_model(model: Model) -> str:
    identity = model.identity
    description = f"Model {identity.name}, SHA-256 {identity.sha256[:12]}, threshold {identity.threshold:.3g}."
    return " ".join([description, *model.warnings])


def _describe_recipe(recipe: Recipe, fold_count: int, source: str) -> str:
    settings = recipe.settings
    pretraining = (
        f"Pre-training ({settings.decoder} decoder, {settings.pretrain_steps} steps) leaves out the test fold and runs "
        f"once per fold{' and seed' if recipe.pretrain_each_seed else ''}."
    )
    return (
        f"{source}: {fold_count} folds by patient, {recipe.seed_count} seeds, "
        f"{settings.size} {settings.encoder} encoder, {settings.fit_steps} steps of fitting. "
        f"{'No pre-training.' if recipe.unlabeled is None else pretraining}"
    )
