"""`batch` in Python: discover studies, screen them into a cohort, and write its overview."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from ..core import InputError, Listener
from ..inputs import StudyFiles, discover_studies, path_to_text, read_manifest
from ..outputs import list_unmanaged_results
from .listing import CohortStudy, SkippedInput
from .overview import get_overview_files
from .screener import StudyScreener
from .sources import BatchOptions
from .store import StudyStore

_MAX_LISTED_NAMES = 5


def screen_cohort(
    directory: str | Path | None,
    output_directory: str | Path,
    options: BatchOptions | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    manifest: str | Path | None = None,
    *,
    listener: Listener | None = None,
) -> list[CohortStudy]:
    """Add studies to a cohort, screen those that are new or changed, and write the overview.

    Args:
        directory: The masks and CTs, at any depth. It may be None if there is a `manifest`.
        output_directory: The directory for the results. It keeps the studies of earlier runs.
        options: The options of `batch`.
        jobs: The number of worker processes. `StudyScreener` gives the default.
        scheduler: The address of a Dask scheduler to use instead of local processes.
        manifest: A table of the studies.
        listener: Receives the progress and the warnings, and can cancel the run.

    Returns:
        The studies of this run in descending order of suspicion. One that could not be screened has an `error`, and
        the category "failed" unless it has earlier results.

    Raises:
        InputError: An argument is invalid.
        OutputError: The cohort's own files cannot be written.
    """
    if not (source := manifest or directory):
        raise InputError("give a directory of studies, or a --manifest")
    options, listener = options or BatchOptions(), listener or Listener()
    get_overview_files(Path(output_directory), [Path(source)]).check_replaceable()
    store = StudyStore(output_directory)
    with StudyScreener(store, options, jobs, scheduler) as screener:
        discovery = (
            read_manifest(manifest, directory, store.directory)
            if manifest
            else discover_studies(Path(source).absolute(), store.directory)
        )
        inputs = list(_restore_unreachable_cts(discovery.studies, discovery.skipped, store))
        with tqdm(total=len(inputs), unit="study", mininterval=0.5, miniters=1) as progress_bar:
            entries = screener.screen_studies(inputs, listener, lambda _: progress_bar.update())
    cohort = store.write_overview(
        [SkippedInput(path_to_text(path), reason) for path, reason in discovery.skipped.items()]
    )
    for warning in _list_warnings(store, inputs, entries, options):
        listener.warn(warning)
    is_reused = {entry.id: entry.reused for entry in entries}
    return [replace(study, reused=is_reused[study.id]) for study in cohort.studies if study.id in is_reused]


def _restore_unreachable_cts(
    inputs: Sequence[StudyFiles], skipped: dict[Path, str], store: StudyStore
) -> Iterator[StudyFiles]:
    """Keep a listed CT that has gone missing, so that its study fails and does not lose its density."""
    missing_cts = {
        study.files.mask: study.files.ct
        for study in store.studies
        if study.ct_fingerprint and (ct := study.files.ct) and ct in skipped and not ct.exists()
    }
    return (replace(files, ct=files.ct or missing_cts.get(files.mask)) for files in inputs)


def _list_warnings(
    store: StudyStore, inputs: Sequence[StudyFiles], entries: Sequence[CohortStudy], options: BatchOptions
) -> Iterator[str]:
    store.readings.refresh()
    yield from store.readings.warnings
    if renamed := [
        f"{files.name} is {entry.name}"
        for files, entry in zip(inputs, entries, strict=False)
        if files.has_given_name and path_to_text(files.name).casefold() != entry.name.casefold()
    ]:
        yield f"other studies already have these names, so in this cohort {_abbreviate_list(renamed)}"
    if options.anonymous:
        directories = [store.directory, *filter(Path.is_dir, store.directory.iterdir())]
        if paths := [str(path) for directory in directories for path in list_unmanaged_results(directory)]:
            yield f"these edited or exported files are kept, and may identify patients: {', '.join(paths)}"


def _abbreviate_list(items: Sequence[str]) -> str:
    omitted_count = len(items) - _MAX_LISTED_NAMES
    return ", ".join(items[:_MAX_LISTED_NAMES]) + (f", and {omitted_count} more" if omitted_count > 0 else "")
