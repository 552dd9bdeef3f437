"""Read the tables that users keep in CSV files and spreadsheets."""

from typing import TYPE_CHECKING

from ...core.imports import export_lazily

if TYPE_CHECKING:
    from .grades import GradeLabel, GradeTable, read_grades
else:
    __getattr__ = export_lazily(__name__)

__all__ = ["GradeLabel", "GradeTable", "read_grades"]
