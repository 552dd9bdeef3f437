"""`segmenter`: train nnU-Net, or the built-in segmenter, on CTs and masks."""

import argparse
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

from vertebra_fracture import cli, outputs
from vertebra_fracture.core import InputError, Listener, SegmenterError, parse_device_name
from vertebra_fracture.ct import ALL_VERTEBRAE

from .. import segmenter
from ..segmenter import BUILTIN_RECIPES, SEGMENTER_RECIPES, BuiltinRecipe, SegmenterRecipe
from .options import PRESET_NOTE, add_command, get_overrides, parse_count, require_single_process


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    """Add the command and its options."""
    summary = "train nnU-Net, or the built-in segmenter, on CTs and their masks, and score held-out patients"
    parser = add_command(subparsers, "segmenter", summary)
    add = parser.add_argument
    add("directories", nargs="+", type=Path, metavar="DIR", help="as for prepare, with the CTs in any of them")
    add("--output", type=Path, required=True, metavar="MODEL_DIR", help="a new directory; the same command resumes")
    add("--backend", choices=("nnunet", "builtin"), default="nnunet", help="the network to train (default: nnunet)")
    add("--structures", nargs="+", default=(), metavar="NAME", help="such as vertebrae or pancreas (default: all)")
    held_out_help = (
        "score these and any validation or test split (default without one: a fifth of the patients), or none"
    )
    add("--held-out", nargs="+", default=(), metavar="PATIENT", help=held_out_help)
    add("--grades", type=Path, metavar="FILE", help="the table that prepare takes, for its patients and splits")
    cli.add_labels_option(parser)
    cli.add_device_option(parser)
    add = parser.add_argument_group("training", PRESET_NOTE).add_argument
    add("--preset", choices=SEGMENTER_RECIPES, default="default", help="default suits a GPU, and small a CPU")
    add("--steps", type=parse_count, metavar="N", help="nnU-Net's coarse model takes a fifth as many")
    add("--seed", type=int, metavar="N")
    add = parser.add_argument_group("--backend builtin").add_argument
    initial_help = "the weights to start from: builtin (default), random, or an earlier MODEL_DIR"
    add("--initial", metavar="WEIGHTS", help=initial_help)
    add("--minutes", type=_create_range_parser(0.01, 1e5), metavar="N", help="end after this time, if before --steps")
    add = parser.add_argument_group("--backend nnunet").add_argument
    add("--checkpoint-every", dest="epoch_steps", type=parse_count, metavar="STEPS", help="the length of an epoch")
    add("--spacing", dest="spacing_mm", type=_create_range_parser(0.1, 10), metavar="MM", help="of the fine model")
    add("--coarse-spacing", dest="coarse_spacing_mm", type=_create_range_parser(1, 12), metavar="MM")
    add("--memory", dest="memory_gb", type=_create_range_parser(0.01, 1000), metavar="GB", help="sets the patch size")
    parser.set_defaults(run=run_segmenter, failure=SegmenterError)


def run_segmenter(arguments: argparse.Namespace) -> None:
    """Train or resume, then score the held-out patients."""
    require_single_process("segmenter")
    directories, output, device = arguments.directories, arguments.output, parse_device_name(arguments.device)
    outputs.check_writable(output)
    outputs.check_writable(output.resolve().parent)  # for the held-out patients' masks and scores
    if parents := [directory for directory in directories if output.resolve().is_relative_to(directory.resolve())]:
        raise InputError(f"--output must lie outside {parents[0]}, or its files would be read as scans")
    recipe = _build_recipe(arguments)
    is_builtin = isinstance(recipe, BuiltinRecipe)
    warn_once = cache(lambda text: print(f"Warning: {text}", file=sys.stderr))
    listener = Listener(cli.print_progress, warn_once)

    selection = (arguments.grades, arguments.labels, [ALL_VERTEBRAE] if is_builtin else arguments.structures)
    dataset = segmenter.collect_cases(
        directories, *selection, arguments.held_out, recipe.seed, warn_once, uses_unpaired_masks=is_builtin
    )
    held_out_names = ", ".join(case.name for case in dataset.held_out) or "none"
    scan_counts = ", ".join(f"{name} {count}" for name, count in dataset.scan_counts.items())
    print(f"Training on {len(dataset.train)} scans, and holding out {held_out_names}.")
    print(f"Structures, and the scans with each: {scan_counts}", flush=True)
    if isinstance(recipe, BuiltinRecipe):
        segmenter.train_builtin_segmenter(dataset, output, recipe, device, arguments.labels, listener)
    else:
        segmenter.train_segmenter(dataset, output, recipe, device, listener)
    if dataset.held_out:
        comparisons = segmenter.score_segmenter(dataset, output, device, listener)
        for name, comparison in comparisons.items():
            print(f"\n{name}\n{cli.format_comparison_table(comparison)}")
        print(f"\nMean Dice of the held-out structures: {segmenter.compute_mean_dice(comparisons):.3f}")
    print(f"The segmenter is {output}. Give it to segment, analyze or batch as --segmenter.")


def _build_recipe(arguments: argparse.Namespace) -> BuiltinRecipe | SegmenterRecipe:
    """Return the backend's preset with the given options applied. Raises InputError for another backend's option."""
    builtin_options, nnunet_options = get_overrides(arguments, BuiltinRecipe), get_overrides(arguments, SegmenterRecipe)
    if arguments.backend == "nnunet":
        if builtin_options.keys() - nnunet_options.keys():
            raise InputError("--initial and --minutes need --backend builtin")
        return replace(SEGMENTER_RECIPES[arguments.preset], **nnunet_options)
    if arguments.structures or nnunet_options.keys() - builtin_options.keys():
        raise InputError("--structures, --checkpoint-every, --spacing, --coarse-spacing and --memory are for nnunet")
    return replace(BUILTIN_RECIPES[arguments.preset], **builtin_options)


def _create_range_parser(minimum: float, maximum: float) -> Callable[[str], float]:
    def parse_number(text: str) -> float:
        if not minimum <= float(text) <= maximum:
            raise argparse.ArgumentTypeError(f"{text} is not from {minimum} to {maximum}")
        return float(text)

    return parse_number
