"""Load studies in a separate worker process, and prefetch the next one while the reader views the current one."""

from collections.abc import Iterable
from pathlib import Path

import slicer

from vertebra_fracture.cohort import Cohort, CohortStudy
from vertebra_fracture.core import Steps, StepState
from vertebra_fracture.outputs import RESULTS_FILE

from ..task_runner import TaskRunner
from ..worker.client import create_worker
from . import jobs


class StudyLoader:
    """Caches a few loaded studies, each until its files change."""

    def __init__(self, directory: Path) -> None:
        self.cohort = Cohort(str(directory.absolute()))  # has no studies, so it is small enough to send with each job
        self._worker = create_worker(slicer.app.temporaryPath, warm_up=False)
        # A failed prefetch is ignored, because `get_study` repeats the load and raises the error.
        self._prefetch_runner = TaskRunner(lambda _: self._start_pending_prefetch())
        self._pending_study: CohortStudy | None = None
        self._cache: dict[str, tuple[object, jobs.LoadedStudy]] = {}
        self._worker.start()

    @property
    def is_prefetching(self) -> bool:
        """Whether a prefetch is in progress."""
        return self._prefetch_runner.is_running

    def get_study(self, study: CohortStudy) -> Steps[jobs.LoadedStudy]:
        """Return the study from the cache, or else load it. Cancelling the wait leaves the worker running."""
        self.prefetch_study(study)
        while self.is_prefetching and not self._is_cached(study):
            yield StepState.WAITING
        if not self._is_cached(study):  # the prefetch failed
            yield from self._load_study(study)
        return self._cache[study.name][1]

    def prefetch_study(self, study: CohortStudy | None) -> None:
        """Start loading `study` once the worker is idle. This replaces an earlier request that is still waiting."""
        self._pending_study = study
        if not self.is_prefetching:
            self._start_pending_prefetch()

    def evict_studies(self, keep: Iterable[CohortStudy | None]) -> None:
        """Remove all studies from the cache except those in `keep`."""
        kept_names = {study.name for study in keep if study}
        self._cache = {name: entry for name, entry in self._cache.items() if name in kept_names}

    def stop(self) -> None:
        """Stop the worker process and clear the cache."""
        self._pending_study = None
        self._prefetch_runner.abort("stopped")
        self._worker.stop()
        self._cache.clear()

    def _start_pending_prefetch(self) -> None:
        study, self._pending_study = self._pending_study, None
        if study and not self._is_cached(study):
            self._prefetch_runner.start(self._load_study(study))

    def _load_study(self, study: CohortStudy) -> Steps[None]:
        modification_times = self._get_modification_times(study)
        loaded = yield from self._worker.submit_job(jobs.load_study, self.cohort, study)
        self._cache[study.name] = modification_times, loaded

    def _is_cached(self, study: CohortStudy) -> bool:
        return study.name in self._cache and self._cache[study.name][0] == self._get_modification_times(study)

    def _get_modification_times(self, study: CohortStudy) -> object:
        """Return a cache key that changes when another reader edits the mask or `batch` runs again."""
        try:
            paths = self.cohort.get_results_directory(study) / RESULTS_FILE, self.cohort.get_mask_source(study)[0]
            return study.id, study.version, [(path, path.stat().st_mtime_ns) for path in paths if path]
        except OSError:
            return None  # loading the study reports the cause
