"""Bone density, contrast and implants, from the CT under the masks."""

from typing import TYPE_CHECKING

from ..core.imports import export_lazily

if TYPE_CHECKING:
    from .density import add_density, sample_interiors, select_density_regions
    from .trabecular import INTERIOR_SPACING_MM, compute_region_outlines_ras
else:
    __getattr__ = export_lazily(__name__)

__all__ = [
    "INTERIOR_SPACING_MM", "add_density", "compute_region_outlines_ras", "sample_interiors", "select_density_regions",
]  # fmt: skip
