"""Segmenters, which turn a CT into a named label map."""

from typing import TYPE_CHECKING

from ..core.imports import export_lazily

if TYPE_CHECKING:
    from . import builtin, segmenter
    from .backends.checkpoints import write_sanitized_checkpoint
    from .backends.reporting import StageReporter, report_stages
    from .installation import find_missing_components
    from .model_directory import (
        COARSE_DIRECTORY,
        FINE_DIRECTORY,
        SEGMENTER_DESCRIPTION_FILE,
        SEGMENTER_FORMAT,
        find_checkpoint,
        read_json_object,
        read_label_names,
        read_segmenter_description,
        read_segmenter_directory,
    )
    from .regions import (
        align_to_ras_axes,
        compute_bounding_box,
        downsample_volume,
        reorient_volume,
        to_hounsfield_units,
    )
    from .segmenter import Segmenter, extract_vertebrae, load_segmenter, segment
    from .selection import (
        BUILTIN,
        BUILTIN_WEIGHTS_FILE,
        TOTAL_SEGMENTATOR,
        find_builtin_weights,
        is_builtin_segmenter,
        list_segmenter_files,
        resolve_segmenter,
    )
    from .structures import ALL_VERTEBRAE, select_labels
else:
    __getattr__ = export_lazily(__name__)

__all__ = [
    "ALL_VERTEBRAE", "BUILTIN", "BUILTIN_WEIGHTS_FILE", "COARSE_DIRECTORY", "FINE_DIRECTORY",
    "SEGMENTER_DESCRIPTION_FILE", "SEGMENTER_FORMAT", "TOTAL_SEGMENTATOR", "Segmenter", "StageReporter",
    "align_to_ras_axes", "builtin", "compute_bounding_box", "downsample_volume", "extract_vertebrae",
    "find_builtin_weights", "find_checkpoint", "find_missing_components", "is_builtin_segmenter",
    "list_segmenter_files", "load_segmenter", "read_json_object", "read_label_names", "read_segmenter_description",
    "read_segmenter_directory", "reorient_volume", "report_stages", "resolve_segmenter", "segment", "segmenter",
    "select_labels", "to_hounsfield_units", "write_sanitized_checkpoint",
]  # fmt: skip
