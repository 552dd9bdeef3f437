"""Settings, progress, text output and package checks, which all other packages use."""

from typing import TYPE_CHECKING

from vertebra_fracture.core import export_lazily

if TYPE_CHECKING:
    from .packages import ensure_packages, find_missing_packages, format_shell_command
    from .presets import AUGMENTATIONS, PRECISIONS, PRESETS, SIMULATIONS, VOLUME_LOSSES, Settings
    from .progress import create_progress_bar, write_progress_line
    from .run_files import LOSS_FILE_NAME, PREVIEW_DIRECTORY_NAME
    from .text_files import (
        describe_difference,
        escape_markdown,
        format_markdown_table,
        format_names,
        validate_report_directory,
        write_text,
    )
else:
    __getattr__ = export_lazily(__name__)

__all__ = [
    "AUGMENTATIONS",
    "LOSS_FILE_NAME",
    "PRECISIONS",
    "PRESETS",
    "PREVIEW_DIRECTORY_NAME",
    "SIMULATIONS",
    "VOLUME_LOSSES",
    "Settings",
    "create_progress_bar",
    "describe_difference",
    "ensure_packages",
    "escape_markdown",
    "find_missing_packages",
    "format_markdown_table",
    "format_names",
    "format_shell_command",
    "validate_report_directory",
    "write_progress_line",
    "write_text",
]  # fmt: skip
