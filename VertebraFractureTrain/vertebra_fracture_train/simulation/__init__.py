"""Simulation of collapses and segmentation errors on batches of pillars."""

from typing import TYPE_CHECKING

from vertebra_fracture.core import export_lazily

if TYPE_CHECKING:
    from .collapse import simulate_collapses
    from .columns import BatchRandomSampler, ColumnBatch, ColumnPool, simulate_anatomical_variation
    from .mask_errors import simulate_mask_errors
else:
    __getattr__ = export_lazily(__name__)

__all__ = [
    "BatchRandomSampler", "ColumnBatch", "ColumnPool", "simulate_anatomical_variation", "simulate_collapses",
    "simulate_mask_errors",
]  # fmt: skip
