"""Level identification: names vertebrae from their shapes, and checks the names that a segmentation gives them."""

from typing import TYPE_CHECKING

from ..core.imports import export_lazily

if TYPE_CHECKING:
    from .decoding import SPINE_VARIANTS, LevelEstimate, SpineVariant, decode_levels, get_ranks
    from .features import POINT_COUNT, Column, PointCloud, build_column, sample_cloud, sort_along_column
    from .identification import evaluate_column, identify_levels
    from .level_model import MODEL_FILE, Evidence, LevelModel, load_level_model
else:
    __getattr__ = export_lazily(__name__)

__all__ = [
    "MODEL_FILE", "POINT_COUNT", "SPINE_VARIANTS", "Column", "Evidence", "LevelEstimate", "LevelModel", "PointCloud",
    "SpineVariant", "build_column", "decode_levels", "evaluate_column", "get_ranks", "identify_levels",
    "load_level_model", "sample_cloud", "sort_along_column",
]  # fmt: skip
