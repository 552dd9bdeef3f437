"""The `vertebra-fracture-train` command. Each subcommand is a module with `add_parser(subparsers)`."""

from typing import TYPE_CHECKING

from vertebra_fracture.core import export_lazily

if TYPE_CHECKING:
    from .application import build_parser, main
else:
    __getattr__ = export_lazily(__name__)

__all__ = ["build_parser", "main"]
