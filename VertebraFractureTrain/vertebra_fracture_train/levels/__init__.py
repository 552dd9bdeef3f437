"""Training of the level model."""

from typing import TYPE_CHECKING

from vertebra_fracture.core.imports import export_lazily

if TYPE_CHECKING:
    from .spines import LabeledSpine, read_spines
    from .train import FOLD_COUNT, assign_folds, list_windows, train_level_model
else:
    __getattr__ = export_lazily(__name__)

__all__ = ["FOLD_COUNT", "LabeledSpine", "assign_folds", "list_windows", "read_spines", "train_level_model"]
