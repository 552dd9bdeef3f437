"""Prediction, cross-validation, metrics, plots and the evaluation report."""

from typing import TYPE_CHECKING

from vertebra_fracture.core import export_lazily

if TYPE_CHECKING:
    from .adaptation import cross_validate_adaptation
    from .cases import Case
    from .evaluate import cross_validate, evaluate_model
    from .plots import PLOT_COLORS, configure_unit_axes, create_figure_file
    from .predict import create_unassessed_case, predict_cases, select_scored
    from .report import EVALUATION_FILE_NAMES, write_evaluation
    from .scoring import score
    from .statistics import compute_fold_auc
    from .trials import Recipe, Trial, compute_fingerprint
else:
    __getattr__ = export_lazily(__name__)

__all__ = [
    "EVALUATION_FILE_NAMES",
    "PLOT_COLORS",
    "Case",
    "Recipe",
    "Trial",
    "compute_fingerprint",
    "compute_fold_auc",
    "configure_unit_axes",
    "create_figure_file",
    "create_unassessed_case",
    "cross_validate",
    "cross_validate_adaptation",
    "evaluate_model",
    "predict_cases",
    "score",
    "select_scored",
    "write_evaluation",
]  # fmt: skip
