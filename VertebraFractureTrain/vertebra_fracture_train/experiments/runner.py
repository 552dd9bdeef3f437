"""Training and scoring of every variant, data fraction and seed."""

import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import chain, product
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

from vertebra_fracture.core import InputError, read_json
from vertebra_fracture.models import Model

from ..common import write_text
from ..data import MISSING_FROM_MASK, Dataset, Partition
from ..evaluation import (
    Case,
    Recipe,
    Trial,
    compute_fingerprint,
    compute_fold_auc,
    create_unassessed_case,
    predict_cases,
    select_scored,
)
from .plan import AUTOMATIC_MASKS, EXPERT_MASKS, Variant

CASES_FORMAT_VERSION = 1  # of the stored cases; it is part of their file's name


@dataclass(frozen=True)
class Experiment:
    """The inputs of one `study` command."""

    partitions: Sequence[Partition]  # the folds
    recipe: Recipe
    variants: Sequence[Variant]
    percents: Sequence[float]
    automatic: Dataset | None = None  # the test scans with automatic masks

    def select_test_sets(self) -> list[Dataset]:
        """Return each fold's test vertebrae of grade 0, 2 or 3."""
        return [_select_binary_grades(select_scored(partition.test)) for partition in self.partitions]

    def has_intensities(self) -> bool:
        """Return whether every graded vertebra has the CT patch that the image baseline needs."""
        datasets = [dataset for partition in self.partitions for dataset in (partition.train, partition.test)]
        parts = [_select_binary_grades(dataset).select_assessed() for dataset in datasets]
        return all(part.has_intensities(i) for part in parts for i in range(len(part)))


@dataclass(frozen=True)
class Outcome:
    """The predictions of one variant in all folds, for one data fraction, seed and kind of mask."""

    variant: Variant
    percent: float
    seed: int
    masks: str
    cases: tuple[Case, ...]

    @property
    def auc(self) -> float:
        """The mean over the folds."""
        return float(compute_fold_auc(self.cases, np.ones((1, len(self.cases))))[0])


@dataclass(frozen=True)
class _Task:
    """One model to train and score. Its predictions are stored, so that a study can resume."""

    trial: Trial
    test: Dataset
    automatic: Dataset | None
    runs_directory: Path
    title: str
    keeps_model: bool

    @cached_property
    def cases_path(self) -> Path:
        fingerprint = compute_fingerprint(CASES_FORMAT_VERSION, self.test, self.automatic)
        return self.runs_directory / "cases" / f"{self.trial.name}-{fingerprint}.json"

    def train_and_predict(self) -> None:
        model = self.trial.train_model(self.runs_directory, self.title)
        cases = [replace(case, source=EXPERT_MASKS) for case in predict_cases(model, self.test)]
        if self.automatic is not None:
            cases += _predict_automatic_cases(model, self.test, self.automatic)
        write_text(self.cases_path, json.dumps([asdict(case) for case in cases]))
        if not self.keeps_model:
            shutil.rmtree(self.trial.get_model_path(self.runs_directory).parent, ignore_errors=True)

    def read_cases(self, fold: int) -> list[Case]:
        try:
            return [Case(**fields | {"fold": fold}) for fields in read_json(self.cases_path)]
        except (ValueError, TypeError) as error:
            raise InputError(f"{self.cases_path} is damaged. Delete it, and the study makes it again") from error


def run_experiment(experiment: Experiment, runs_directory: Path, job_count: int = 1) -> list[Outcome]:
    """Train and score the missing models, and return all outcomes.

    Pre-training runs first, then fitting by descending data fraction, with `job_count` models at a time.

    Raises:
        InputError: The data cannot support the experiment, or a stored result is damaged.
    """
    _validate_experiment(experiment)
    plan = dict(_plan_tasks(experiment, runs_directory.absolute()))
    missing: dict[Path, _Task] = {}  # two small fractions can select the same vertebrae
    for task in chain.from_iterable(plan.values()):
        if not task.cases_path.exists():
            missing.setdefault(task.cases_path, task)
    pretrainings = {task.trial.get_pretraining_directory(runs_directory): task for task in missing.values()}
    with Parallel(job_count, batch_size=1) as parallel:
        parallel(delayed(task.trial.run_pretraining)(task.runs_directory) for task in pretrainings.values())
        parallel(delayed(task.train_and_predict)() for task in missing.values())
    outcomes = []
    for key, tasks in plan.items():
        cases = [case for fold, task in enumerate(tasks, 1) for case in task.read_cases(fold)]
        for mask_kind in dict.fromkeys(case.source for case in cases):
            outcomes.append(Outcome(*key, mask_kind, tuple(case for case in cases if case.source == mask_kind)))
    return outcomes


def _plan_tasks(
    experiment: Experiment, runs_directory: Path
) -> Iterator[tuple[tuple[Variant, float, int], list[_Task]]]:
    """Yield each combination of variant, percentage and seed, with its task in each fold."""
    variants = [variant for variant in experiment.variants if not variant.reads_ct or experiment.has_intensities()]
    base_recipe, tests = experiment.recipe, experiment.select_test_sets()
    percents = sorted({100, *experiment.percents}, reverse=True)
    combinations = list(product(percents, variants, range(base_recipe.seed_count)))
    for number, (percent, variant, seed_index) in enumerate(combinations, 1):
        settings = base_recipe.settings.replace_pair().apply_overrides(encoder=variant.encoder, decoder=variant.decoder)
        recipe = replace(base_recipe, settings=settings, unlabeled=base_recipe.unlabeled if variant.decoder else None)
        automatic = None if variant.reads_ct else experiment.automatic  # as in the paper
        seed, tasks = settings.seed + seed_index, []
        title = f"Run {number} of {len(combinations)}: {variant.name}, {percent:g}% of the data, seed {seed}"
        for partition, test in zip(experiment.partitions, tests, strict=True):
            subset = subsample_dataset(partition.train, percent, seed)
            trial = recipe.create_trials(replace(partition, train=subset))[seed_index]
            tasks.append(_Task(trial, test, automatic, runs_directory, title, keeps_model=percent == 100))
        yield (variant, percent, seed), tasks


def subsample_dataset(dataset: Dataset, percent: float, seed: int) -> Dataset:
    """Return `percent`, and at least one, of the normal and of the fractured vertebrae. A seed's subsets are nested."""
    if percent == 100:
        return dataset
    rng, selected = np.random.default_rng(seed), set()
    for grades in ((0,), (2, 3)):
        records = [record for record in dataset.select_assessed().records if record.grade in grades]
        selected |= {records[i] for i in rng.permutation(len(records))[: max(1, round(len(records) * percent / 100))]}
    return dataset.filter_records(selected.__contains__)


def _select_binary_grades(dataset: Dataset) -> Dataset:
    return dataset.filter_records(lambda record: record.grade in (0, 2, 3))


def _validate_experiment(experiment: Experiment) -> None:
    def has_both_classes(dataset: Dataset) -> bool:
        return len({record.grade == 0 for record in _select_binary_grades(dataset).records}) == 2

    tests, automatic = experiment.select_test_sets(), experiment.automatic
    trains = [partition.train.select_assessed() for partition in experiment.partitions]
    checks = {"test": any(map(has_both_classes, tests)), "training": all(map(has_both_classes, trains))}
    for name, is_sufficient in checks.items():
        if not is_sufficient:
            raise InputError(f"the {name} patients must have vertebrae of grade 0 and vertebrae of grade 2 or 3")
    if automatic is not None and not any(test.scans & automatic.scans for test in tests):
        raise InputError(f"{automatic.directory} has none of the test scans: the names must be the same")
    if all(variant.reads_ct for variant in experiment.variants) and not experiment.has_intensities():
        raise InputError("image-end-to-end needs a CT for every graded scan: prepare with --intensities")


def _predict_automatic_cases(model: Model, test: Dataset, automatic: Dataset) -> Iterator[Case]:
    """Yield cases for the vertebrae and grades of `test`. One that the automatic masks lack has probability 0."""
    test_records = {(record.scan, record.level): record for record in test.records}
    matching = automatic.filter_records(lambda record: (record.scan, record.level) in test_records)
    cases_by_key = {(case.scan, case.level): case for case in predict_cases(model, matching)}
    for key, record in test_records.items():
        case = cases_by_key.get(key) or create_unassessed_case(replace(record, reason=MISSING_FROM_MASK))
        yield replace(case, patient=record.patient, grade=record.grade, shape=record.shape, source=AUTOMATIC_MASKS)
