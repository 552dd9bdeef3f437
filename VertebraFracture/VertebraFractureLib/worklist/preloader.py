"""Read a cohort and its first study while the reader is still filling in the worklist's form."""

from pathlib import Path

from vertebra_fracture.cohort import StudyStore
from vertebra_fracture.core import Steps, StepState

from ..task_runner import TaskRunner
from .loader import StudyLoader
from .worklist import StatusFilter, Worklist, open_store


class WorklistPreloader:
    """Holds one cohort's store and loader until `take_cohort`. Errors are ignored, because opening raises them."""

    def __init__(self) -> None:
        self._task_runner = TaskRunner(lambda _: None)
        self._cohort: tuple[StudyStore, StudyLoader] | None = None

    def preload_worklist(self, directory: Path, name: str, blind: bool, adjudicator: bool) -> None:
        """Start loading the study on which this reader's worklist would open."""
        self._task_runner.abort("superseded")
        self._task_runner.start(self._run_preloading(directory, name or "unnamed", blind, adjudicator))

    def take_cohort(self, directory: Path) -> tuple[StudyStore, StudyLoader]:
        """Return the store and the loader of `directory`, preloaded or not. The caller must stop the loader.

        Raises:
            InputError: `directory` is no cohort that can be read.
        """
        self._task_runner.abort("superseded")
        cohort, self._cohort = self._ensure_cohort(directory), None
        return cohort

    def stop(self) -> None:
        """Release what was preloaded."""
        self._task_runner.abort("stopped")
        self._release_cohort()

    def _run_preloading(self, directory: Path, name: str, blind: bool, adjudicator: bool) -> Steps[None]:
        store, loader = self._ensure_cohort(directory)
        yield StepState.WAITING  # lets the form respond between two long reads
        worklist = Worklist(store, name, blind, adjudicator)
        yield from worklist.apply_filters(None, StatusFilter.UNREAD)
        first_study = worklist.rows[0] if worklist.rows else None
        loader.evict_studies(keep=[first_study])
        loader.prefetch_study(first_study)

    def _ensure_cohort(self, directory: Path) -> tuple[StudyStore, StudyLoader]:
        if not (self._cohort and self._cohort[0].directory == directory.absolute()):
            self._release_cohort()
            loader = StudyLoader(directory)  # first, so that its process starts while the store is read
            try:
                self._cohort = open_store(directory), loader
            except BaseException:
                loader.stop()
                raise
        return self._cohort

    def _release_cohort(self) -> None:
        if self._cohort:
            self._cohort[1].stop()
        self._cohort = None
