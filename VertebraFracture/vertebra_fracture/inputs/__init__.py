"""Read images, DICOM and tables, and find the studies in a directory. All geometry is in RAS millimeters."""

from typing import TYPE_CHECKING

from ..core.imports import export_lazily

if TYPE_CHECKING:
    from . import dicom, nifti
    from .conventions import CONVENTIONS, find_convention
    from .dicom.identity import parse_exam
    from .dicom.reader import read_series_metadata
    from .dicom.series import DicomSeries, DicomSlice, find_ct_series
    from .discovery import StudyFiles, discover_studies, make_names_unique, read_manifest
    from .files import File, is_dicom, list_dicom_files, list_entries, path_to_text, text_to_path
    from .fingerprint import Fingerprint, compute_fingerprint, hash_file, hash_text, is_unmodified, measure_input_size
    from .image import Image, LabelNames
    from .label_table import read_labels
    from .labelmap import Labels, assign_levels, extract_vertebrae, split_labels
    from .limits import check_size
    from .metadata import DicomItem, ImageMetadata, MissingSlices
    from .names import (
        EDITED_MASK_STEM,
        NIFTI_SUFFIXES,
        SOURCES_FILE_NAME,
        get_image_stem,
        is_placeholder,
        parse_level,
        split_words,
    )
    from .nifti import open_nifti, write_nifti
    from .phantom import make_synthetic_ct, make_synthetic_spine
    from .reading import (
        AIR_HU,
        Source,
        get_file_name,
        load_ct,
        read_ct,
        read_segments,
        read_vertebrae,
        wrap_input_errors,
    )
    from .result_files import RESULTS_FILE_NAME, read_file_listing
    from .scan import Scan, read_study
    from .segments import NotLabelsError, Segment, find_segments, rasterize_segments
    from .tables.grades import GradeLabel, GradeTable, read_grades
    from .tables.keys import (
        get_patient_key,
        get_scan_key,
        get_split_key,
        normalize_patient_id,
        normalize_text,
        parse_split,
    )
else:
    __getattr__ = export_lazily(__name__)

__all__ = [
    "AIR_HU", "CONVENTIONS", "EDITED_MASK_STEM", "NIFTI_SUFFIXES", "RESULTS_FILE_NAME", "SOURCES_FILE_NAME",
    "DicomItem", "DicomSeries", "DicomSlice", "File", "Fingerprint", "GradeLabel", "GradeTable", "Image",
    "ImageMetadata", "LabelNames", "Labels", "MissingSlices", "NotLabelsError", "Scan", "Segment", "Source",
    "StudyFiles", "assign_levels", "check_size", "compute_fingerprint", "dicom", "discover_studies",
    "extract_vertebrae", "find_convention", "find_ct_series", "find_segments", "get_file_name", "get_image_stem",
    "get_patient_key", "get_scan_key", "get_split_key", "hash_file", "hash_text", "is_dicom", "is_placeholder",
    "is_unmodified", "list_dicom_files", "list_entries", "load_ct", "make_names_unique", "make_synthetic_ct",
    "make_synthetic_spine", "measure_input_size", "nifti", "normalize_patient_id", "normalize_text", "open_nifti",
    "parse_exam", "parse_level", "parse_split", "path_to_text", "rasterize_segments", "read_ct", "read_file_listing",
    "read_grades", "read_labels", "read_manifest", "read_segments", "read_series_metadata", "read_study",
    "read_vertebrae", "split_labels", "split_words", "text_to_path", "wrap_input_errors", "write_nifti",
]  # fmt: skip
