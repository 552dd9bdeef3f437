"""The study store; screening in worker processes or on a Dask cluster; readings; statistics."""

from typing import TYPE_CHECKING

from ..core.imports import export_lazily

if TYPE_CHECKING:
    from .consensus import apply_final_decisions, find_disputed_levels, get_reading_state
    from .grades import collect_grades
    from .listing import CATEGORY_DESCRIPTIONS, COHORT_FILE, Cohort, CohortStudy, get_next_edited_mask_path
    from .overview import (
        INDEX_PAGE_FILE,
        VERTEBRAE_TABLE_FILE,
        format_category_counts,
        get_overview_files,
        write_overview,
    )
    from .readings import Decision, Reader, Reading, ReadingStore
    from .screener import StudyScreener, rescreen_study
    from .screening import screen_cohort
    from .sources import BatchOptions, read_sources
    from .statistics import (
        RESAMPLE_COUNT,
        Estimate,
        bootstrap_estimate,
        compute_confusion_matrix,
        compute_kappa,
        compute_weighted_auc,
        compute_weighted_mean,
    )
    from .store import StudyStore, has_index, open_cohort
    from .summary import STATISTICS_PAGE_FILE, format_statistics, summarize_cohort
else:
    __getattr__ = export_lazily(__name__)

__all__ = [
    "CATEGORY_DESCRIPTIONS", "COHORT_FILE", "INDEX_PAGE_FILE", "RESAMPLE_COUNT", "STATISTICS_PAGE_FILE",
    "VERTEBRAE_TABLE_FILE", "BatchOptions", "Cohort", "CohortStudy", "Decision", "Estimate", "Reader", "Reading",
    "ReadingStore", "StudyScreener", "StudyStore", "apply_final_decisions", "bootstrap_estimate", "collect_grades",
    "compute_confusion_matrix", "compute_kappa", "compute_weighted_auc", "compute_weighted_mean",
    "find_disputed_levels", "format_category_counts", "format_statistics", "get_next_edited_mask_path",
    "get_overview_files", "get_reading_state", "has_index", "open_cohort", "read_sources", "rescreen_study",
    "screen_cohort", "summarize_cohort", "write_overview",
]  # fmt: skip
