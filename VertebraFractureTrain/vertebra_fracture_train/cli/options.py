"""Options and helpers that several commands share."""

import argparse
import os
from dataclasses import fields, replace
from pathlib import Path

from vertebra_fracture import models
from vertebra_fracture.core import InputError

from .. import data, engine
from ..common import AUGMENTATIONS, PRECISIONS, PRESETS, SIMULATIONS, VOLUME_LOSSES, Settings

STAGE_NAMES = {"pretrain": "pre-training", "fit": "fitting"}
PRESET_NOTE = "An option that is left out has the preset's value."


def parse_count(text: str) -> int:
    """Parse an argument as a positive integer."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def add_command(subparsers: argparse._SubParsersAction, name: str, summary: str) -> argparse.ArgumentParser:
    """Add the parser of a command, with `summary` as its help and description."""
    return subparsers.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")


def add_dataset_arguments(
    parser: argparse.ArgumentParser, output_metavar: str, output_help: str, default_split: str = "all of the data set"
) -> None:
    """Add DATASET, --output and --split."""
    add = parser.add_argument
    add("dataset", type=Path, metavar="DATASET", help="a directory written by prepare")
    add("--output", type=Path, required=True, metavar=output_metavar, help=output_help)
    add("--split", nargs="+", metavar="SPLIT", help=f"train only on these splits (default: {default_split})")


def add_training_arguments(
    parser: argparse.ArgumentParser, *stages: str, preset: str = "default", with_blocks: bool = True
) -> None:
    """Add the options that override a preset.

    Args:
        parser: The command's parser.
        stages: "pretrain", "fit" or both. With both, a stage's options have its prefix, as in --fit-steps.
        preset: The default of --preset.
        with_blocks: Whether to add --encoder and --decoder.
    """
    add = parser.add_argument_group("training", PRESET_NOTE).add_argument
    add("--preset", choices=PRESETS, default=preset, help="default: %(default)s")
    pairs = models.PAIR_NAMES if "pretrain" in stages else ()
    if with_blocks:
        encoders = [name for name in models.ENCODER_NAMES + pairs if name != "image" or "fit" in stages]
        encoder_help = "image: the conv encoder on CT intensities" if "fit" in stages else None
        add("--encoder", choices=encoders, help=encoder_help)
    if with_blocks and "pretrain" in stages:
        add("--decoder", choices=models.DECODER_NAMES + pairs, help="a pair's name also selects the encoder")
    if "fit" in stages:
        add("--classifier", choices=models.CLASSIFIER_NAMES)
    add("--size", choices=models.NETWORK_SIZES, help="the width of the networks")
    add("--region", choices=models.INPUT_REGIONS, help="the whole vertebra, or only its body at a standard size")
    add("--points", type=parse_count, metavar="N", help="input points of a point or graph encoder")
    for stage in stages:
        prefix, name = f"--{stage}-" if len(stages) > 1 else "--", STAGE_NAMES[stage]
        augmentations = AUGMENTATIONS[:2] if stage == "fit" else AUGMENTATIONS
        add(f"{prefix}steps", dest=f"{stage}_steps", type=parse_count, metavar="N", help=f"steps of {name}")
        add(f"{prefix}batch-size", dest=f"{stage}_batch_size", type=parse_count, metavar="N", help="vertebrae per step")
        add(f"{prefix}learning-rate", dest=f"{stage}_learning_rate", type=float, metavar="RATE")
        add(f"{prefix}augmentation", dest=f"{stage}_augmentation", choices=augmentations)
    if "pretrain" in stages:
        steps_help = "steps of the restoring pair's second stage (default: as many as of its first)"
        add("--restoring-steps", dest="pretrain_restoring_steps", type=parse_count, metavar="N", help=steps_help)
        add("--simulation", dest="pretrain_simulation", choices=SIMULATIONS, help="that stage's training data")
        add("--volume-loss", choices=VOLUME_LOSSES, help="the loss of the conv and pbshape decoders")
    add("--seed", type=int, metavar="N")
    add("--device", help="cpu, cuda, cuda:N or mps (default: CUDA if there is one)")
    add("--precision", choices=PRECISIONS, help="auto is mixed on a GPU that has bfloat16")
    add("--checkpoint-every", type=parse_count, metavar="STEPS")
    add("--no-progress", dest="progress", action="store_false", help="show no progress while a network trains")


def add_pretrain_on_argument(parser: argparse.ArgumentParser) -> None:
    """Add --pretrain-on, for the commands that run both stages."""
    help_text = "pre-train on this data set, excluding the test patients (default: on the training patients)"
    parser.add_argument("--pretrain-on", type=Path, metavar="DATASET", help=help_text)


def get_overrides(arguments: argparse.Namespace, settings_type: type = Settings) -> dict:
    """Return the given options that are fields of the dataclass `settings_type`."""
    names = {field.name for field in fields(settings_type)}
    return {name: value for name, value in vars(arguments).items() if name in names and value is not None}


def build_settings(arguments: argparse.Namespace) -> Settings:
    """Return the preset with the given options applied."""
    return PRESETS[arguments.preset].apply_overrides(**get_overrides(arguments))


def build_run_settings(arguments: argparse.Namespace, run_directory: Path) -> Settings:
    """Return the settings of a run. For a stored run of format 1, the options have that format's meaning."""
    if not engine.is_format_1_run(run_directory):
        return build_settings(arguments)
    preset = PRESETS["template" if arguments.preset == "default" else arguments.preset]
    settings = preset.replace_pair().apply_overrides(**get_overrides(arguments))
    return replace(settings, **models.migrate_architecture_names(vars(settings)))


def open_dataset(directory: Path, splits: list[str] | None = None) -> "data.Dataset":
    """Open the named splits of a data set, or all of it."""
    return data.select_splits(data.Dataset.open(directory), splits)


def open_training_dataset(arguments: argparse.Namespace) -> "data.Dataset":
    """Open the data set to train on, and print a notice if it implicitly includes a test split."""
    dataset = open_dataset(arguments.dataset, arguments.split)
    if not arguments.split and any(record.split == "test" for record in dataset.records):
        print_once("Training on all of the data set, its test split included. Give --split to exclude patients.")
    return dataset


def print_once(text: str) -> None:
    """Print `text` only in the process of rank 0."""
    if os.environ.get("RANK", "0") == "0":
        print(text)


def require_single_process(command: str) -> None:
    """Raise InputError if torchrun has started several processes."""
    if os.environ.get("WORLD_SIZE", "1") != "1":
        raise InputError(f"{command} runs as one process: only pretrain and fit can be started by torchrun")
