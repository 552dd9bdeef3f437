"""Measure the change since a prior scan: match the vertebrae, then compare their heights."""

from typing import TYPE_CHECKING

from ..core.imports import export_lazily

if TYPE_CHECKING:
    from .compare import compute_changes
else:
    __getattr__ = export_lazily(__name__)

__all__ = [
    "compute_changes",
]  # fmt: skip
