"""The `vertebra-fracture-train` command."""

import argparse
import sys
from collections.abc import Sequence

from vertebra_fracture import __version__, models
from vertebra_fracture.cli import EXIT_FAILURE, run_command
from vertebra_fracture.core import limit_openmp_spinning

from ..common import ensure_packages
from . import evaluate, fit, levels, prepare, pretrain, segmenter, study


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of all commands."""
    parser = argparse.ArgumentParser(
        prog="vertebra-fracture-train",
        description="Train and evaluate models that find vertebral fractures. For research; not a medical device.",
        epilog="Exit status: 0 done; 2 wrong input or arguments; 1 otherwise.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    parser.add_argument("--install-packages", action="store_true", help="first install missing packages with pip")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in (prepare, pretrain, fit, evaluate, study, segmenter, levels):
        command.add_parser(subparsers)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    limit_openmp_spinning()
    parser = build_parser()
    arguments = parser.parse_args(argv)
    extra = "segmenter" if getattr(arguments, "backend", None) == "nnunet" else "train"
    if problem := ensure_packages(extra, arguments.install_packages):
        print(f"{parser.prog}: error: {problem}", file=sys.stderr)
        return EXIT_FAILURE
    if sys.platform == "darwin":
        models.patch_numpy_bridge()
    return run_command(parser, argv, getattr(arguments, "failure", FloatingPointError))
