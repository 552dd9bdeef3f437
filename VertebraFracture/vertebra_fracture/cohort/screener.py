"""Screen studies into a store, each after the earlier scans that it is compared with."""

import uuid
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Self

from .. import ct as segmenters
from ..core import Cancelled, Exam, InputError, Listener, get_core_count, import_on_use, is_gpu_requested
from ..inputs import StudyFiles, find_convention, path_to_text, read_labels
from ..models import validate_threshold
from ..outputs import RESULTS_FILE, anonymize_results, check_dicom_export, read_results
from .consensus import summarize_study
from .listing import Cohort, CohortStudy
from .migration import complete_entry
from .patients import PatientRegistry
from .processes import WorkerPool
from .sources import BatchOptions, read_sources, restore_options
from .store import StudyStore
from .task import StudyTask, TaskOutcome, run_task

MAX_DEFAULT_JOBS = 4


class StudyScreener:
    """Screens studies in worker processes, which keep the model and the segmenter loaded until `close`.

    Args:
        store: The cohort.
        options: The options of `batch`.
        jobs: The number of worker processes. Defaults to one per core, at most 4, or one if a CT must be segmented,
            unless the built-in segmenter does that on a GPU.
        scheduler: The address of a Dask scheduler to use instead of local processes.

    Raises:
        InputError: An argument is invalid.
    """

    def __init__(
        self, store: StudyStore, options: BatchOptions, jobs: int | None = None, scheduler: str | None = None
    ) -> None:
        if jobs is not None and jobs < 1:
            raise InputError(f"--jobs must be 1 or more, not {jobs}")
        if options.anonymous and any(
            study.key and study.has_results and not study.is_anonymous for study in store.studies
        ):
            raise InputError(f"--anonymous: {store.directory} holds received DICOM studies; choose another directory")
        self.store, self.options = store, _resolve_options(options)
        self._jobs, self._scheduler = jobs, scheduler
        self._pool, self._run_id = WorkerPool(), uuid.uuid4().hex

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the worker processes."""
        self._pool.close()

    def screen_studies(
        self,
        inputs: Sequence[StudyFiles],
        listener: Listener | None = None,
        on_finished: Callable[[CohortStudy], None] = lambda _: None,
    ) -> list[CohortStudy]:
        """Add or update studies, and screen those whose results are missing or out of date.

        Other studies of the same patients are screened again if their earlier scans have changed. With the
        option `anonymous`, all other studies lose their identity too.

        Args:
            inputs: The studies' files.
            listener: Receives the number of finished studies, and can cancel the run.
            on_finished: Called with the entry of each of `inputs` once it is stored.

        Returns:
            The entry of each of `inputs`. One that could not be screened has an `error`, and keeps earlier results.

        Raises:
            InputError: The model, the device or the scheduler is invalid.
            OutputError: The store cannot be written.
            Cancelled: The listener cancelled the run. Finished studies are kept.
        """
        store, options, listener = self.store, self.options, listener or Listener()
        with store.open_transaction():
            store.save_studies([complete_entry(study, store.get_results_directory(study)) for study in store.studies])
            labels = None if options.labels is None else path_to_text(str(options.labels))
            entries = store.add_studies(inputs, labels, options.anonymous)
        files_by_id = {entry.id: files for entry, files in zip(entries, inputs, strict=True)}
        patients, reused_ids, finished_ids = PatientRegistry(store, files_by_id), set[str](), set[str]()

        def create_task(study: CohortStudy) -> StudyTask:
            files, study_options = files_by_id.get(study.id), options
            if not files:
                files, study_options = (
                    study.files,
                    restore_options(store.get_results_directory(study), study.labels, options),
                )
            cohort = Cohort(str(store.directory))
            return StudyTask(study, files, cohort, study_options, self._run_id, patients.get_priors(study))

        def screen_in_rounds(studies: Iterable[CohortStudy]) -> None:
            for round_studies in patients.group_into_rounds(studies):
                with closing(self._run_tasks(list(map(create_task, round_studies)), listener)) as outcomes:
                    for outcome in outcomes:
                        study_id, entry = outcome.task.study.id, _store_outcome(store, outcome, patients)
                        (reused_ids.add if outcome.reused else reused_ids.discard)(study_id)
                        if entry and study_id in files_by_id and study_id not in finished_ids:
                            finished_ids.add(study_id)
                            listener.progress(f"{len(finished_ids)} of {len(files_by_id)} studies")
                            on_finished(entry)
                        if listener.cancelled():
                            raise Cancelled

        try:
            screen_in_rounds(entries)
        except InputError:
            store.remove_studies(study for study in _get_current(store, entries) if study.category == "pending")
            store.delete_if_unused()
            raise
        screen_in_rounds(patients.list_outdated_comparisons())
        if options.anonymous:
            _anonymize_studies(store, patients)
        return [replace(study, reused=study.id in reused_ids) for study in _get_current(store, entries)]

    def _run_tasks(self, tasks: Sequence[StudyTask], listener: Listener) -> Generator[TaskOutcome, None, None]:
        if self._scheduler:
            return import_on_use(f"{__package__}.cluster", extra="cluster").run_on_cluster(tasks, self._scheduler)
        return self._pool.run_tasks(tasks, self._jobs or _get_default_job_count(tasks), listener.cancelled)


def rescreen_study(store: StudyStore, study: CohortStudy, options: BatchOptions) -> CohortStudy:
    """Screen one study again in this process, with its stored options and the model and device of `options`.

    Raises:
        InputError: The study was screened with another model, or cannot be screened.
    """
    store.refresh()
    if not (current := store.get_study(study.id)):
        raise InputError(f"{study.name} has been removed from the cohort")
    directory = store.get_results_directory(current)
    if not (model_checksum := read_sources(directory).get("model")):
        raise InputError(f"{directory} has no readable sources.json; run `vertebra-fracture batch` again")
    if options.get_pipeline().model.identity.sha256 != model_checksum:
        raise InputError(
            "the mask is saved, but this cohort was screened with another model; "
            "choose that one under Advanced and press Apply, or run `vertebra-fracture batch` again"
        )
    content_hash = current.hash_current_input()
    if content_hash != current.content_hash and any(other.content_hash == content_hash for other in store.studies):
        raise InputError(f"the input of {study.name} is now another study's scan; run `vertebra-fracture batch` again")
    store.save_studies([current := complete_entry(current, directory)])
    priors = tuple(filter(None, map(store.get_study, current.priors)))
    options = restore_options(directory, current.labels, options)
    outcome = run_task(StudyTask(current, current.files, Cohort(str(store.directory)), options, model_checksum, priors))
    entry = _store_outcome(store, outcome, PatientRegistry(store, {current.id: current.files}))
    if outcome.failure or not entry:
        raise InputError(outcome.failure or f"{study.name} has been removed from the cohort")
    return entry


def _anonymize_studies(store: StudyStore, patients: PatientRegistry) -> None:
    """Remove the identity from every study that still has it, such as one whose scans are gone."""
    for study in store.studies:
        if study.category != "pending" and not study.is_anonymous:
            if ((directory := store.get_results_directory(study)) / RESULTS_FILE).exists():
                anonymize_results(directory)
            anonymous_study = patients.assign_patient(study, Exam(study.patient_id), anonymous=True)
            store.save_studies([replace(anonymous_study, exam=study.exam.without_identity(), columns={})])


def _store_outcome(store: StudyStore, outcome: TaskOutcome, patients: PatientRegistry) -> CohortStudy | None:
    """Update the study's entry and return it, or return None if the study was removed meanwhile."""
    task = outcome.task
    with store.open_transaction():
        if not (previous := store.get_study(task.study.id)):
            return None
        if outcome.failure and not previous.has_results:
            study = replace(previous, category="failed", summary=outcome.failure, error=outcome.failure)
            study = patients.assign_patient(study, task.files.exam, task.options.anonymous)
        elif outcome.failure:
            study = replace(previous, error=outcome.failure)
        else:
            study = replace(previous, **outcome.changes, error=None, prior=task.priors[0].name if task.priors else None)
            study = replace(study, mended_masks=study.mended_masks | previous.mended_masks)
            study = patients.assign_patient(study, outcome.exam, task.options.anonymous)
            if study != previous:
                store.readings.refresh()
                results = read_results(store.get_results_directory(study))
                study = summarize_study(study, results, store.readings.get_readings(study))[0]
        store.save_studies([study])
        return study


def _get_current(store: StudyStore, studies: Iterable[CohortStudy]) -> list[CohortStudy]:
    return [current for study in studies if (current := store.get_study(study.id))]


def _resolve_options(options: BatchOptions) -> BatchOptions:
    """Validate `options`, and make their paths absolute for workers with another working directory."""
    validate_threshold(options.threshold)
    labels = options.labels
    if isinstance(labels, Mapping):
        raise InputError("a cohort's labels must be a convention or a file, which later runs can read again")
    if labels is not None:
        read_labels(labels)
        labels = find_convention(str(labels)) or Path(labels).absolute()
    if options.dicom:
        check_dicom_export(options.anonymous)
    if segmenter := options.segmenter and segmenters.resolve_segmenter(options.segmenter):
        segmenters.list_segmenter_files(segmenter)
    return replace(options, labels=labels, model=options.model and Path(options.model).absolute(), segmenter=segmenter)


def _get_default_job_count(tasks: Sequence[StudyTask]) -> int:
    if options := next((task.options for task in tasks if task.files.mask is None), None):
        segmenter = segmenters.resolve_segmenter(options.segmenter, options.download)
        if not (is_gpu_requested(options.device) and segmenters.is_builtin_segmenter(segmenter)):
            return 1  # the segmenter uses all cores and several gigabytes
    return min(get_core_count(), MAX_DEFAULT_JOBS)
