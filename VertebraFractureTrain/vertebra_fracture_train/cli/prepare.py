"""`prepare`: convert directories of masks to a data set."""

import argparse
from pathlib import Path

from vertebra_fracture.cli import add_labels_option

from .. import common, data
from .options import add_command


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    """Add the command and its options."""
    parser = add_command(subparsers, "prepare", "measure directories of vertebra masks and store them as a data set")
    add = parser.add_argument
    add("directories", nargs="+", type=Path, metavar="DIR", help="VerSe, TotalSegmentator, plain masks, a read cohort")
    add("--output", type=Path, required=True, metavar="DATASET", help="the directory to store the data set in")
    add("--grades", type=Path, metavar="FILE", help="a CSV or xlsx table (default: each DIR's grades.csv, if any)")
    add_labels_option(parser)
    add("--intensities", action="store_true", help="also store the CT of each graded vertebra, for --encoder image")
    parser.set_defaults(run=run_prepare)


def run_prepare(arguments: argparse.Namespace) -> None:
    """Write the data set and its summary."""
    output = arguments.output
    result = data.prepare_dataset(
        arguments.directories, output, arguments.grades, arguments.labels, arguments.intensities
    )
    common.write_text(output / "prepared.txt", data.summarize_preparation(result, list_all_files=True) + "\n")
    print(f"{data.summarize_preparation(result)}\n\nThe data set is in {output}")
