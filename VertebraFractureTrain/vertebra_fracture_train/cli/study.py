"""`study`: the paper's experiments."""

import argparse
from pathlib import Path

from vertebra_fracture.core import InputError

from .. import common, data, evaluation, experiments
from ..experiments import DEFAULT_PERCENTS, VARIANTS
from . import options
from .options import open_dataset, parse_count


def parse_percent(text: str) -> float:
    """Parse an argument such as 25 or 25%."""
    value = float(text.removesuffix("%"))
    if not 1 <= value <= 100:
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage from 1 to 100")
    return value


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    """Add the command and its options."""
    parser = options.add_command(subparsers, "study", "run the paper's experiments: AUCs, ROC curves and data hold-out")
    options.add_dataset_arguments(parser, "DIR", "the study's directory; the same command resumes it", "train")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--test-split", nargs="+", default=["test"], metavar="SPLIT", help="test on these splits (default: test)")
    add("--folds", type=parse_count, metavar="K", help="cross-validate by patient instead, on all splits by default")
    add = parser.add_argument
    options.add_pretrain_on_argument(parser)
    add("--automatic", type=Path, metavar="DATASET", help="the test scans with automatic masks")
    add("--seeds", type=parse_count, default=10, metavar="N", help="classifiers per model and percentage (default: 10)")
    percents_help = f"percentages of the graded training vertebrae (default: {' '.join(map(str, DEFAULT_PERCENTS))})"
    add("--percents", nargs="+", type=parse_percent, default=DEFAULT_PERCENTS, metavar="P", help=percents_help)
    models_help = f"any of {', '.join(VARIANTS)} (default: all)"
    add("--models", nargs="+", choices=VARIANTS, default=list(VARIANTS), metavar="MODEL", help=models_help)
    add("--jobs", type=parse_count, default=1, metavar="N", help="train N models at a time (default: 1)")
    options.add_training_arguments(parser, "pretrain", "fit", preset="paper", with_blocks=False)
    parser.set_defaults(run=run_study)


def run_study(arguments: argparse.Namespace) -> None:
    """Run or resume the experiments, write the report and print it."""
    options.require_single_process("study")
    settings = options.build_settings(arguments)
    dataset = open_dataset(arguments.dataset, arguments.split or (None if arguments.folds else ["train"]))
    common.validate_report_directory(arguments.output, *experiments.STUDY_FILE_NAMES)
    if arguments.folds:
        partitions = data.split_into_folds(dataset, arguments.folds)
    else:
        partitions = [data.Partition(dataset, open_dataset(arguments.dataset, arguments.test_split))]
        if shared_patients := dataset.patients & partitions[0].test.patients:
            raise InputError(f"--split and --test-split both contain the patient {min(shared_patients)}")
    unlabeled = open_dataset(arguments.pretrain_on) if arguments.pretrain_on else dataset
    automatic = open_dataset(arguments.automatic) if arguments.automatic else None
    variants = [variant for name, variant in VARIANTS.items() if name in arguments.models]
    recipe = evaluation.Recipe(settings, unlabeled, arguments.seeds)
    experiment = experiments.Experiment(partitions, recipe, variants, arguments.percents, automatic)
    outcomes = experiments.run_experiment(experiment, arguments.output / "runs", arguments.jobs)
    print(experiments.write_study_report(experiment, outcomes, arguments.output))
    print(f"The table and plots are in {arguments.output}")
