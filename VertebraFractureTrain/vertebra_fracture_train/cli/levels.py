"""`levels`: train the model that identifies vertebral levels."""

import argparse
from pathlib import Path

from vertebra_fracture.cli import add_labels_option

from .. import levels
from .options import add_command


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    """Add the command and its options."""
    parser = add_command(subparsers, "levels", "train the model that names vertebrae from their shapes")
    add = parser.add_argument
    add("directories", nargs="+", type=Path, metavar="DIR", help="masks whose level names are right")
    add("--output", type=Path, required=True, metavar="FILE", help="the safetensors file to write")
    add("--variations", type=int, default=200, metavar="N", help="random variations of each vertebra (default: 200)")
    add_labels_option(parser)
    parser.set_defaults(run=run_levels)


def run_levels(arguments: argparse.Namespace) -> None:
    """Train the model and write it."""
    spines = levels.read_spines(arguments.directories, arguments.labels)
    levels.train_level_model(spines, arguments.variations).save(arguments.output)
    print(f"The model learned from {sum(len(spine.levels) for spine in spines)} vertebrae. It is in {arguments.output}")
