"""Data sets: their preparation from masks and grades, their storage, their splits and their provenance."""

from typing import TYPE_CHECKING

from vertebra_fracture.core import export_lazily

if TYPE_CHECKING:
    from .dataset import Dataset, Record
    from .prepare import prepare_dataset
    from .provenance import build_provenance, can_match_names, select_unseen_patients
    from .reasons import MISSING_FROM_MASK, UNSCORED_REASONS
    from .scans import TrainingScan, find_grade_tables, find_scans
    from .splits import Partition, exclude_patients, select_splits, split_into_folds
    from .summary import summarize_preparation
else:
    __getattr__ = export_lazily(__name__)

__all__ = [
    "MISSING_FROM_MASK", "UNSCORED_REASONS", "Dataset", "Partition", "Record", "TrainingScan", "build_provenance",
    "can_match_names", "exclude_patients", "find_grade_tables", "find_scans", "prepare_dataset", "select_splits",
    "select_unseen_patients", "split_into_folds", "summarize_preparation",
]  # fmt: skip
