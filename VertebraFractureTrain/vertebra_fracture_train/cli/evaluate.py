"""`evaluate`: score a model, or cross-validate a recipe."""

import argparse
from pathlib import Path

from vertebra_fracture import models
from vertebra_fracture.core import InputError

from .. import common, evaluation
from . import options
from .options import open_dataset, parse_count


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    """Add the command and its options."""
    parser = options.add_command(subparsers, "evaluate", "score a model on unseen patients, or cross-validate a recipe")
    add = parser.add_argument
    add("dataset", type=Path, metavar="DATASET", help="a directory written by prepare")
    add("--output", type=Path, required=True, metavar="DIR", help="the directory for metrics, plots and predictions")
    add("--model", type=Path, metavar="FILE", help="default: the built-in one. With --folds it scores only --held-out")
    add("--split", nargs="+", metavar="SPLIT", help="use only these splits of DATASET")
    add("--held-out", nargs="+", type=Path, default=[], metavar="DATASET", help="also score these, singly and pooled")
    add("--folds", type=parse_count, metavar="K", help="cross-validate by patient; the same command resumes")
    add("--seeds", type=parse_count, default=1, metavar="N", help="train N classifiers in each fold (default: 1)")
    add("--pretrain-each-seed", action="store_true", help="pre-train for each seed too, not once in each fold")
    add("--end-to-end", action="store_true", help="do not pre-train")
    start_help = "with --folds: test whether adapting this model helps; without a file, the built-in model"
    add("--start-from", nargs="?", const=True, type=Path, metavar="MODEL_FILE", help=start_help)
    options.add_pretrain_on_argument(parser)
    options.add_training_arguments(parser, "pretrain", "fit")
    parser.set_defaults(run=run_evaluate)


def run_evaluate(arguments: argparse.Namespace) -> None:
    """Evaluate, write the report and print it."""
    settings = options.build_settings(arguments)
    _validate_arguments(arguments, settings)
    dataset, output_directory = open_dataset(arguments.dataset, arguments.split), arguments.output
    held_out = [open_dataset(directory) for directory in arguments.held_out]
    common.validate_report_directory(output_directory, *evaluation.EVALUATION_FILE_NAMES)
    if arguments.start_from:
        model_path = models.DEFAULT_MODEL_PATH if arguments.start_from is True else arguments.start_from
        runs_directory = output_directory / "runs"
        result = evaluation.cross_validate_adaptation(dataset, arguments.folds, settings, model_path, runs_directory)
    elif arguments.folds:
        unlabeled = open_dataset(arguments.pretrain_on) if arguments.pretrain_on else dataset
        pretraining_data = None if arguments.end_to_end else unlabeled
        recipe = evaluation.Recipe(settings, pretraining_data, arguments.seeds, arguments.pretrain_each_seed)
        model = models.load_model(arguments.model, arguments.device) if arguments.model else None
        result = evaluation.cross_validate(dataset, arguments.folds, recipe, output_directory / "runs", held_out, model)
    else:
        result = evaluation.evaluate_model(models.load_model(arguments.model, arguments.device), [dataset, *held_out])
    print(evaluation.write_evaluation(result, output_directory))
    print(f"The figures, plots and predictions are in {output_directory}")


def _validate_arguments(arguments: argparse.Namespace, settings: common.Settings) -> None:
    options.require_single_process("evaluate")
    has_pretraining = arguments.pretrain_on or arguments.pretrain_each_seed
    defaults = common.PRESETS["default"].apply_overrides(device=arguments.device, progress=arguments.progress)
    if not arguments.folds and (settings != defaults or has_pretraining or arguments.end_to_end or arguments.seeds > 1):
        raise InputError("training options need --folds: without it, evaluate trains nothing")
    has_other_recipe = has_pretraining or arguments.end_to_end or arguments.seeds > 1
    if arguments.start_from and (not arguments.folds or has_other_recipe or arguments.model or arguments.held_out):
        raise InputError("--start-from needs --folds, and takes no --model, --held-out, --seeds or pre-training option")
    if arguments.folds and arguments.model and not arguments.held_out:
        raise InputError("--folds trains its own models, so --model needs a --held-out data set to score")
    if arguments.end_to_end and has_pretraining:
        raise InputError("--end-to-end does not pre-train: omit --pretrain-on and --pretrain-each-seed")
