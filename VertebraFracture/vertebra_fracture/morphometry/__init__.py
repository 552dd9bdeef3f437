"""Morphometry of named masks: body frames, endplates, heights, the canal and alignment."""

from typing import TYPE_CHECKING

from ..core.imports import export_lazily

if TYPE_CHECKING:
    from .alignment import compute_column_axes_ras, compute_coronal_lines_ras, compute_sagittal_lines_ras
    from .arch import decode_arch, encode_arch
    from .candidate import Candidate
    from .candidate_spine import CandidateSpine, measure_candidates
    from .collapse import classify_collapse
    from .components import fill_holes
    from .endplates import OUTWARD_SIGNS
    from .expected_heights import MIN_BODY_SCALE
    from .features import HEIGHT_FEATURE_NAMES, compute_height_features, compute_max_window_loss
    from .measuring import add_alignment, add_height_loss, build_findings
    from .norms import KNOT_RANKS, Norm, get_level_rank, interpolate_norm
    from .sample import NEIGHBORS_PER_SIDE, Sample, attach_neighbors
    from .solid import Facets, Solid, normalize_vectors, select_rows
    from .spine import Spine, Verdict, assemble_spine
    from .thick_slices import MIN_THICK_SLICE_MM
    from .version import PREPROCESSING_VERSION
    from .vertebra import Vertebra, to_point
else:
    __getattr__ = export_lazily(__name__)

__all__ = [
    "HEIGHT_FEATURE_NAMES", "KNOT_RANKS", "MIN_BODY_SCALE", "MIN_THICK_SLICE_MM", "NEIGHBORS_PER_SIDE", "OUTWARD_SIGNS",
    "PREPROCESSING_VERSION", "Candidate", "CandidateSpine", "Facets", "Norm", "Sample", "Solid", "Spine", "Verdict",
    "Vertebra", "add_alignment", "add_height_loss", "assemble_spine", "attach_neighbors", "build_findings",
    "classify_collapse", "compute_column_axes_ras", "compute_coronal_lines_ras", "compute_height_features",
    "compute_max_window_loss", "compute_sagittal_lines_ras", "decode_arch", "encode_arch", "fill_holes",
    "get_level_rank", "interpolate_norm", "measure_candidates", "normalize_vectors", "select_rows", "to_point",
]  # fmt: skip
