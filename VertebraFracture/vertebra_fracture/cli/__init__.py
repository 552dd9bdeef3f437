"""The `vertebra-fracture` command. Each subcommand is a module with `add_parser(subparsers)`."""

from typing import TYPE_CHECKING

from ..core.imports import export_lazily

if TYPE_CHECKING:
    from .application import main, run_program
    from .compare import format_comparison_table
    from .console import print_progress
    from .exit_codes import EXIT_FAILURE, run_command
    from .options import add_device_option, add_labels_option
else:
    __getattr__ = export_lazily(__name__)

__all__ = [
    "EXIT_FAILURE", "add_device_option", "add_labels_option", "format_comparison_table", "main", "print_progress",
    "run_command", "run_program",
]  # fmt: skip
