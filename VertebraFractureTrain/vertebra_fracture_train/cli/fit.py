"""`fit`: train the classifier."""

import argparse
from pathlib import Path

from vertebra_fracture import models
from vertebra_fracture.core import InputError

from .. import training
from . import options


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    """Add the command and its options."""
    parser = options.add_command(subparsers, "fit", "train the classifier on graded vertebrae and write a model file")
    options.add_dataset_arguments(parser, "MODEL_FILE", "the .safetensors file to write; the same command resumes")
    add = parser.add_mutually_exclusive_group().add_argument
    pretrained_help = "a finished pretrain run, whose encoder stays frozen (default: train an encoder end to end)"
    add("--pretrained", type=Path, metavar="RUN", help=pretrained_help)
    start_help = "adapt this model's classifier to your grades; without a file, the built-in model's"
    add("--start-from", nargs="?", const=True, type=Path, metavar="MODEL_FILE", help=start_help)
    options.add_training_arguments(parser, "fit")
    parser.set_defaults(run=run_fit)


def run_fit(arguments: argparse.Namespace) -> None:
    """Fit or resume, and write the model file."""
    source_option = "--start-from" if arguments.start_from else "--pretrained" if arguments.pretrained else None
    if source_option and (arguments.encoder or arguments.size or arguments.region or arguments.points):
        raise InputError(f"{source_option} determines the encoder: omit --encoder, --size, --region and --points")
    if arguments.start_from and arguments.classifier:
        raise InputError("--start-from determines the classifier: omit --classifier")
    dataset = options.open_training_dataset(arguments)
    settings = options.build_run_settings(arguments, Path(f"{arguments.output}.run"))
    initial_model_path = models.DEFAULT_MODEL_PATH if arguments.start_from is True else arguments.start_from
    training.fit_model(dataset, arguments.output, settings, arguments.pretrained, initial_model_path)
    options.print_once(f"The model is {arguments.output}. Give it to evaluate or analyze as --model.")
