"""Findings as text, tables, meshes, files, DICOM and the report."""

from typing import TYPE_CHECKING

from ..core.imports import export_lazily

if TYPE_CHECKING:
    from . import colors, dicom, meshes, report, results, tables, wording
    from .colors import (
        BONE_COLOR,
        FULL_SCALE_HEIGHT_LOSS,
        GRADE_COLORS,
        GRID_COLOR,
        MUTED_COLOR,
        Rgb,
        get_finding_color,
        get_grade_color,
        get_probability_color,
        to_hex,
    )
    from .figures.canvas import DPI
    from .figures.overview import render_overview
    from .figures.spine import render_spine
    from .figures.straightening import compute_centerline
    from .file_set import Checksums, FileSet, check_writable, find_unused_path, hold_lock
    from .meshes import create_mask_surface, get_points
    from .model_files import encode_vtp, read_model_file, write_model_files
    from .pages import render_page
    from .prior import read_prior_results
    from .report import render_report
    from .results import study_from_json, study_to_json
    from .results_directory import (
        REPAIRED_MASK_FILE,
        REPORT_FILE,
        RESULTS_FILE,
        TABLE_FILE,
        anonymize_results,
        check_dicom_export,
        delete_results,
        find_unused_mask_path,
        get_results_file_set,
        list_unmanaged_results,
        read_results,
        write_results,
    )
    from .tables import CSV_COLUMNS, Cell, align_table, format_csv, get_csv_row
    from .wording.phrases import format_sentence, join_names
else:
    __getattr__ = export_lazily(__name__)

__all__ = [
    "BONE_COLOR", "CSV_COLUMNS", "DPI", "FULL_SCALE_HEIGHT_LOSS", "GRADE_COLORS", "GRID_COLOR", "MUTED_COLOR",
    "REPAIRED_MASK_FILE", "REPORT_FILE", "RESULTS_FILE", "TABLE_FILE", "Cell", "Checksums", "FileSet", "Rgb",
    "align_table",
    "anonymize_results", "check_dicom_export", "check_writable", "colors", "compute_centerline", "create_mask_surface",
    "delete_results", "dicom", "encode_vtp", "find_unused_mask_path", "find_unused_path", "format_csv",
    "format_sentence", "get_csv_row", "get_finding_color", "get_grade_color", "get_points", "get_probability_color",
    "get_results_file_set", "hold_lock", "join_names", "list_unmanaged_results", "meshes", "read_model_file",
    "read_prior_results", "read_results", "render_overview", "render_page", "render_report", "render_spine", "report",
    "results", "study_from_json", "study_to_json", "tables", "to_hex", "wording", "write_model_files", "write_results",
]  # fmt: skip
