"""`vertebra-fracture remove`: remove studies from a cohort."""

import argparse
from pathlib import Path

from .. import cohort, inputs
from ..core import InputError


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser(
        "remove",
        help="remove studies from a cohort",
        description="Delete the results of studies, and take them out of the cohort's index and tables. "
        "Scans, masks, files that you edited and the readers' files are not deleted.",
    )
    parser.add_argument("results", type=Path, metavar="RESULTS", help="a directory that batch wrote")
    parser.add_argument("studies", nargs="+", metavar="STUDY", help="a name or an ID, as in studies.csv")
    parser.set_defaults(run=run_remove)


def run_remove(arguments: argparse.Namespace) -> None:
    store = cohort.StudyStore(arguments.results)
    known = {study.id: study for study in store.studies} | {study.name: study for study in store.studies}
    names = list(map(inputs.path_to_text, arguments.studies))
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"{arguments.results} has no study {', '.join(unknown)}; nothing was removed")
    studies = {known[name].id: known[name] for name in names}.values()
    store.remove_studies(studies)
    store.write_overview()
    for study in studies:
        directory = store.get_results_directory(study)
        print(f"Removed {study.name}." + (f" Other files remain in {directory}" if directory.exists() else ""))
    if (store.directory / cohort.STATISTICS_PAGE_FILE).exists():
        print("Run `summarize` again to update the statistics.")
