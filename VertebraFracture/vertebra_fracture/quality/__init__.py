"""Quality control: decides which masks can be assessed."""

from typing import TYPE_CHECKING

from ..core.imports import export_lazily

if TYPE_CHECKING:
    from .checker import MaskChecker, QualityChecker, measure_spine
    from .data_boundary import exclude_cut_bodies
    from .findings import add_mask_scores
    from .level_check import LevelCheck, check_levels, sample_clouds
    from .repair import ScoredMask, get_repair_runner, repair_masks
    from .repair_results import ADDED_LABEL, REMOVED_LABEL, build_repaired_segmentation, compute_repair_difference
else:
    __getattr__ = export_lazily(__name__)

__all__ = [
    "ADDED_LABEL", "REMOVED_LABEL", "LevelCheck", "MaskChecker", "QualityChecker", "ScoredMask", "add_mask_scores",
    "build_repaired_segmentation", "check_levels", "compute_repair_difference", "exclude_cut_bodies",
    "get_repair_runner", "measure_spine", "repair_masks", "sample_clouds",
]  # fmt: skip
