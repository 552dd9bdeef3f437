"""The Slicer module's implementation. `lint-imports` enforces its layers; see docs/slicer-development.md."""

from typing import TYPE_CHECKING

from vertebra_fracture.core.imports import export_lazily

if TYPE_CHECKING:
    from .panel.panel import Panel
    from .self_test import run_self_test
else:
    __getattr__ = export_lazily(__name__)

__all__ = ["Panel", "run_self_test"]
