"""`vertebra-fracture batch`: screen a cohort."""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

from .. import cohort
from ..core import Listener
from . import options
from .console import print_warning
from .exit_codes import EXIT_PARTIAL_FAILURE, EXIT_SUCCESS

_MAX_LISTED_FILES = 5  # per reason; the index page lists all


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser(
        "batch",
        help="screen a directory of studies",
        description="Screen every study in a directory. A later run adds its studies, and redoes only changed ones.",
    )
    parser.add_argument("directory", type=Path, nargs="?", metavar="DIRECTORY", help="masks, CTs or both, at any depth")
    parser.add_argument("--output", type=Path, required=True, metavar="DIR", help="the directory for the results")
    parser.add_argument("--manifest", type=Path, metavar="FILE", help="a table of study, mask, ct, patient and date")
    options.add_labels_option(parser)
    execution = parser.add_mutually_exclusive_group()
    execution.add_argument("--jobs", type=int, metavar="N", help="studies at a time (default: one per core, at most 4)")
    execution.add_argument(
        "--scheduler", metavar="ADDRESS", help="run on this Dask cluster, which must see the same files"
    )
    options.add_model_option(parser)
    options.add_device_option(parser)
    options.add_segmenter_option(parser)
    options.add_report_options(parser)
    parser.add_argument("--no-models", action="store_true", help="write no 3D models for each study")
    parser.set_defaults(run=run_batch)


def run_batch(arguments: argparse.Namespace) -> int:
    batch_options = cohort.BatchOptions(
        **options.get_analysis_arguments(arguments),
        report=not arguments.no_report,
        models=not arguments.no_models,
        dicom=arguments.dicom,
    )
    output_directory = arguments.output
    studies = cohort.screen_cohort(
        arguments.directory,
        output_directory,
        batch_options,
        arguments.jobs,
        arguments.scheduler,
        arguments.manifest,
        listener=Listener(warn=print_warning),
    )
    whole_cohort = cohort.open_cohort(output_directory)
    _print_skipped_inputs(whole_cohort)
    failed_studies = [study for study in studies if study.error or not study.has_results]
    for study in failed_studies:
        note = ". Its earlier results are kept, marked as out of date" if study.has_results else ""
        print(f"{study.name} failed: {study.error or study.summary}{note}", file=sys.stderr)
    print(cohort.format_category_counts(whole_cohort.studies))
    if (earlier_count := len(whole_cohort.studies) - len(studies)) > 0:
        print(f"From earlier runs, and not among these inputs: {earlier_count}. The command `remove` removes a study.")
    if reused_count := sum(study.reused for study in studies):
        print(f"Unchanged since an earlier run, and not redone: {reused_count}.")
    index_path, table_path = output_directory / cohort.INDEX_PAGE_FILE, output_directory / cohort.VERTEBRAE_TABLE_FILE
    print(f"Open {index_path}. Every vertebra is in {table_path}.")
    return EXIT_PARTIAL_FAILURE if failed_studies else EXIT_SUCCESS


def _print_skipped_inputs(whole_cohort: "cohort.Cohort") -> None:
    paths_by_reason = defaultdict(list)
    for skipped_input in whole_cohort.passed_over:
        paths_by_reason[skipped_input.reason].append(skipped_input.path)
    for reason, paths in paths_by_reason.items():
        omitted_count = len(paths) - _MAX_LISTED_FILES
        suffix = f" and {omitted_count} more, listed in {cohort.INDEX_PAGE_FILE}" if omitted_count > 0 else ""
        print(f"Skipped ({reason}): {', '.join(paths[:_MAX_LISTED_FILES])}{suffix}", file=sys.stderr)
