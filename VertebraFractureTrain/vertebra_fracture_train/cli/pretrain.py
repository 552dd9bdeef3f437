"""`pretrain`: train an autoencoder without grades."""

import argparse

from .. import training
from . import options


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    """Add the command and its options."""
    parser = options.add_command(subparsers, "pretrain", "train an autoencoder of vertebrae; needs no grades")
    options.add_dataset_arguments(parser, "RUN", "the run's directory; the same command resumes it")
    options.add_training_arguments(parser, "pretrain")
    parser.set_defaults(run=run_pretrain)


def run_pretrain(arguments: argparse.Namespace) -> None:
    """Pre-train or resume."""
    dataset = options.open_training_dataset(arguments)
    settings = options.build_run_settings(arguments, arguments.output)
    training.pretrain_autoencoder(dataset, arguments.output, settings)
    options.print_once(f"The run is in {arguments.output}. Give it to fit as --pretrained.")
