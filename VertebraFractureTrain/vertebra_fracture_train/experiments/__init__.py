"""The paper's experiments: every encoder and decoder, two kinds of mask, and subsets of the training data."""

from typing import TYPE_CHECKING

from vertebra_fracture.core import export_lazily

if TYPE_CHECKING:
    from .plan import DEFAULT_PERCENTS, VARIANTS
    from .report import STUDY_FILE_NAMES, write_study_report
    from .runner import Experiment, run_experiment
else:
    __getattr__ = export_lazily(__name__)

__all__ = ["DEFAULT_PERCENTS", "STUDY_FILE_NAMES", "VARIANTS", "Experiment", "run_experiment", "write_study_report"]
