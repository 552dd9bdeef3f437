"""Data types, errors and utilities that every other package uses."""

from typing import TYPE_CHECKING

from .imports import export_lazily

if TYPE_CHECKING:
    from .atomic import write_atomically
    from .body import MIDLINE, SECTION_FRACTIONS, SITE_FRACTIONS, SITES, Body, Frame
    from .change import Change, ComparisonSkipReason, Matrix
    from .density import MAX_DENSITY_BODY_COUNT, USUAL_KVP, BodyDensity, compute_study_density
    from .errors import (
        Cancelled,
        DeliveryError,
        InputError,
        OutputError,
        SegmenterError,
        UnreachableDestinationError,
        VertebraFractureError,
        WorkerCrashError,
        WorkerError,
    )
    from .exam import SEX_CODES, Exam
    from .finding import BURST_RETROPULSION_MM, CENTER_TOLERANCE_MM, FINDING_PARTS, GENANT_CUT_POINTS, Finding
    from .finding_parts import (
        CanalLines,
        Endplate,
        Grading,
        Heights,
        Interval,
        Line,
        Morphometry,
        Point,
        Shape,
        Side,
        Surfaces,
    )
    from .hardware import find_nvidia_gpu, find_visible_gpu, get_core_count, is_gpu_requested, parse_device_name
    from .height_loss import POSTERIOR_SITE_COUNT, compute_reference_heights_mm, find_lowest_height
    from .imports import import_in_background, import_nibabel_without_pydicom, import_on_use, pause_garbage_collection
    from .json_files import MAX_JSON_BYTES, parse_json, read_json, read_limited_bytes
    from .levels import (
        CERVICAL,
        LEVELS,
        LUMBAR,
        SACRAL,
        SNOMED_CT,
        THORACIC,
        THORACOLUMBAR,
        TRANSITIONAL_LEVELS,
        UNCERTAIN_WORD,
        USUAL_LEVELS,
        get_level_warnings,
    )
    from .measurements import (
        DEGREES,
        HU,
        MEASUREMENTS,
        MM,
        PROBABILITY,
        READER_MEASUREMENTS,
        STUDY_MEASUREMENTS,
        Measurement,
        format_percent,
    )
    from .progress import JobContext, Listener
    from .reasons import Doubt, Reason
    from .requirements import BUNDLED_PACKAGES, Requirement, get_version_pins, read_requirements
    from .review import Acuity, HeightSite, ReaderHeight, ReaderMorphometry, Review, Signature
    from .serialization import deserialize, serialize
    from .steps import POLL_INTERVAL_S, Steps, StepState, run_to_completion
    from .study import Angle, Gap, ModelIdentity, Prior, Study
    from .threads import limit_openmp_spinning, limit_threads, map_in_threads, prefetch_results, run_in_parallel
    from .version import SOFTWARE_NAME, VERSION
    from .volume import Segmentation, VertebraMask, Volume, find_bounding_box, transform_points, unravel_indices
    from .worker.client import Worker, WorkerOptions, get_python_executable
else:
    __getattr__ = export_lazily(__name__)

__all__ = [
    "BUNDLED_PACKAGES", "BURST_RETROPULSION_MM", "CENTER_TOLERANCE_MM", "CERVICAL", "DEGREES", "FINDING_PARTS",
    "GENANT_CUT_POINTS", "HU", "LEVELS", "LUMBAR", "MAX_DENSITY_BODY_COUNT", "MAX_JSON_BYTES", "MEASUREMENTS",
    "MIDLINE", "MM", "POLL_INTERVAL_S", "POSTERIOR_SITE_COUNT", "PROBABILITY", "READER_MEASUREMENTS", "SACRAL",
    "SECTION_FRACTIONS", "SEX_CODES", "SITES", "SITE_FRACTIONS", "SNOMED_CT", "SOFTWARE_NAME", "STUDY_MEASUREMENTS",
    "THORACIC", "THORACOLUMBAR", "TRANSITIONAL_LEVELS", "UNCERTAIN_WORD", "USUAL_KVP", "USUAL_LEVELS", "VERSION",
    "Acuity", "Angle", "Body", "BodyDensity", "CanalLines", "Cancelled", "Change", "ComparisonSkipReason",
    "DeliveryError", "Doubt", "Endplate", "Exam", "Finding", "Frame", "Gap", "Grading", "HeightSite", "Heights",
    "InputError", "Interval", "JobContext", "Line", "Listener", "Matrix", "Measurement", "ModelIdentity", "Morphometry",
    "OutputError", "Point", "Prior", "ReaderHeight", "ReaderMorphometry", "Reason", "Requirement", "Review",
    "Segmentation", "SegmenterError", "Shape", "Side", "Signature", "StepState", "Steps", "Study", "Surfaces",
    "UnreachableDestinationError", "VertebraFractureError", "VertebraMask", "Volume", "Worker", "WorkerCrashError",
    "WorkerError", "WorkerOptions", "compute_reference_heights_mm", "compute_study_density", "deserialize",
    "find_bounding_box", "find_lowest_height", "find_nvidia_gpu", "find_visible_gpu", "format_percent",
    "get_core_count", "get_level_warnings", "get_python_executable", "get_version_pins", "import_in_background",
    "import_nibabel_without_pydicom", "import_on_use", "is_gpu_requested", "limit_openmp_spinning", "limit_threads",
    "map_in_threads", "parse_device_name", "parse_json", "pause_garbage_collection", "prefetch_results", "read_json",
    "read_limited_bytes", "read_requirements", "run_in_parallel", "run_to_completion", "serialize", "transform_points",
    "unravel_indices", "write_atomically",
]  # fmt: skip
