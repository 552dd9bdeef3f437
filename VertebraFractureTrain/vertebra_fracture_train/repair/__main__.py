"""Train the mask repair network: python -m vertebra_fracture_train.repair DIR... --output FILE."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

import torch

from vertebra_fracture.cli import add_labels_option, run_command
from vertebra_fracture.core import write_atomically
from vertebra_fracture.inputs import read_grades
from vertebra_fracture.models.repair_network import RepairNetwork, load_repair_network, serialize_repair_network

from ..data import find_scans
from .preparation import prepare_templates
from .training import train_network


def run_training(arguments: argparse.Namespace) -> None:
    """Prepare the templates, train, and write the weights at every progress report."""
    torch.manual_seed(arguments.seed)
    network = load_repair_network(arguments.initial) if arguments.initial else RepairNetwork()
    templates = prepare_templates(find_scans(arguments.directories, read_grades()), arguments.labels)

    def save_checkpoint(step: int) -> None:
        metadata = {"steps": str(step), "batch_size": str(arguments.batch_size)}
        with write_atomically(arguments.output) as temporary_path:
            temporary_path.write_bytes(serialize_repair_network(network, metadata))

    settings = arguments.steps, arguments.batch_size, arguments.learning_rate
    train_network(network.requires_grad_(), templates.to_device(arguments.device), *settings, save_checkpoint)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = argparse.ArgumentParser(prog="python -m vertebra_fracture_train.repair", description=__doc__)
    add = parser.add_argument
    add("directories", nargs="+", type=Path, metavar="DIR", help="correct masks, with their CTs where there are any")
    add("--output", type=Path, required=True, metavar="FILE", help="the .safetensors file to write")
    add("--initial", type=Path, metavar="FILE", help="weights to start from, such as those of an interrupted run")
    add("--steps", type=int, default=11_000)
    add("--batch-size", type=int, default=12)
    add("--learning-rate", type=float, default=0.003)
    add("--seed", type=int, default=0)
    add("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    add_labels_option(parser)
    parser.set_defaults(run=run_training)
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    return run_command(parser, argv, FloatingPointError)


if __name__ == "__main__":
    raise SystemExit(main())
