"""Find the studies in a directory or a manifest, and pair each mask with its CT."""

from typing import TYPE_CHECKING

from ...core.imports import export_lazily

if TYPE_CHECKING:
    from .manifest import read_manifest
    from .pairing import discover_studies
    from .studies import StudyFiles, make_names_unique
else:
    __getattr__ = export_lazily(__name__)

__all__ = ["StudyFiles", "discover_studies", "make_names_unique", "read_manifest"]
