"""Subsets of a data set that share no patient."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from vertebra_fracture.core import InputError
from vertebra_fracture.inputs import get_split_key

from .dataset import Dataset


@dataclass(frozen=True)
class Partition:
    """Training and test data with disjoint patients."""

    train: Dataset
    test: Dataset


def select_splits(dataset: Dataset, names: Sequence[str] | None) -> Dataset:
    """Return the records of the named splits, or all of `dataset` if `names` is empty.

    Raises:
        InputError: `dataset` lacks one of the splits.
    """
    if not names:
        return dataset
    requested = {get_split_key(name) for name in names}
    available = {record.split for record in dataset.records if record.split}
    if missing := sorted(requested - available):
        names_text = ", ".join(sorted(available)) or "none"
        raise InputError(f"{dataset.directory} has no split {missing[0]!r}. It has {names_text}")
    return dataset.filter_records(lambda record: record.split in requested)


def exclude_patients(dataset: Dataset, patients: Collection[str], scans: Collection[str]) -> Dataset:
    """Return `dataset` without `patients` and the patients of `scans`, whom another table may name differently."""
    excluded = {*patients, *(record.patient for record in dataset.records if record.scan in scans)}
    return dataset.filter_records(lambda record: record.patient not in excluded)


def split_into_folds(dataset: Dataset, fold_count: int) -> list[Partition]:
    """Return partitions that test each patient once, balancing fractures, then graded vertebrae, then all vertebrae.

    Raises:
        InputError: `fold_count` is below 2 or above the number of graded patients.
    """
    records = dataset.select_assessed().records
    fractures = Counter(record.patient for record in records if record.grade in (2, 3))
    graded = Counter(record.patient for record in records if record.grade is not None)
    sizes = Counter(record.patient for record in dataset.records)
    if not 2 <= fold_count <= len(graded):
        raise InputError(f"folds must be from 2 to the number of graded patients, {len(graded)}, not {fold_count}")
    groups: list[set[str]] = [set() for _ in range(fold_count)]
    for patient in sorted(sizes, key=lambda name: (-fractures[name], -graded[name], -sizes[name], name)):
        balanced_counts = next(counts for counts in (fractures, graded, sizes) if counts[patient])
        min(groups, key=lambda group: (sum(balanced_counts[name] for name in group), len(group))).add(patient)
    return [
        Partition(exclude_patients(dataset, group, ()), exclude_patients(dataset, sizes.keys() - group, ()))
        for group in groups
    ]
