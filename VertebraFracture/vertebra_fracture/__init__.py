"""Finds vertebral fractures in CT from the shape of each vertebra. For research; not a medical device."""

from typing import TYPE_CHECKING

from .core import VERSION as __version__
from .core.imports import export_lazily

if TYPE_CHECKING:
    from . import comparison, pipeline
    from .core import Finding, InputError, OutputError, Study
    from .models import load_model
    from .outputs import read_results
    from .pipeline import AnalysisOptions, Pipeline, analyze
else:
    __getattr__ = export_lazily(__name__)

__all__ = [
    "AnalysisOptions", "Finding", "InputError", "OutputError", "Pipeline", "Study", "__version__", "analyze",
    "comparison", "load_model", "pipeline", "read_results",
]  # fmt: skip
