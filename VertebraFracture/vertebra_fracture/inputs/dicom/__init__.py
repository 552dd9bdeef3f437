"""Read DICOM CT series, SEG and RTSTRUCT. pydicom is imported on first use."""

from typing import TYPE_CHECKING

from ...core.imports import export_lazily

if TYPE_CHECKING:
    from .discovery import find_dicom_items, find_zipped_ct, read_common_exam
    from .headers import MASK_MODALITIES, read_partial_header, wrap_dicom_errors
    from .reader import open_dicom
    from .source_files import is_ct_slice, select_source_files
else:
    __getattr__ = export_lazily(__name__)

__all__ = [
    "MASK_MODALITIES", "find_dicom_items", "find_zipped_ct", "is_ct_slice", "open_dicom", "read_common_exam",
    "read_partial_header", "select_source_files", "wrap_dicom_errors",
]  # fmt: skip
