"""`vertebra-fracture summarize`: the statistics of a screened and read cohort."""

import argparse
from pathlib import Path

from .. import cohort
from .console import print_warning


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser(
        "summarize",
        help="count fractures in a cohort, and compare readers and the model",
        description="Prevalence, agreement and accuracy, with intervals over patients. The files go into RESULTS.",
    )
    parser.add_argument("results", type=Path, metavar="RESULTS", help="a directory that batch wrote")
    parser.add_argument(
        "--grades",
        type=Path,
        action="extend",
        nargs="+",
        default=[],
        metavar="FILE",
        help="a table of Genant grades, as one more reader, named after the file",
    )
    parser.add_argument(
        "--levels", nargs="+", default=[], metavar="LEVEL", help="count only these levels or ranges, such as T12-L5"
    )
    parser.set_defaults(run=run_summarize)


def run_summarize(arguments: argparse.Namespace) -> None:
    statistics = cohort.summarize_cohort(arguments.results, arguments.grades, arguments.levels)
    for warning in statistics.warnings:
        print_warning(warning)
    print(cohort.format_statistics(statistics))
    print(f"Open {arguments.results / cohort.STATISTICS_PAGE_FILE}")
