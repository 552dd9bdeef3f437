"""Run tasks in worker processes on this machine."""

import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing, suppress

from ..core import (
    Cancelled,
    JobContext,
    Steps,
    Worker,
    WorkerCrashError,
    WorkerOptions,
    get_core_count,
    is_gpu_requested,
)
from ..models import gpu_worker
from .task import StudyTask, TaskOutcome, run_task

WORKER_CRASH_MESSAGE = "the worker died on this study more than once; it may need more memory"
_WORKER_INITIALIZER = "vertebra_fracture.core:import_nibabel_without_pydicom"
_MAX_ATTEMPTS = 2
_POLL_INTERVAL_S = 0.002  # an unchanged study takes about this long


class WorkerPool:
    """Worker processes that start on demand and stay alive until `close`.

    They read, measure and write. If the tasks use a GPU, one further process owns it and runs their networks.
    """

    def __init__(self) -> None:
        self._workers: list[Worker] = []
        self._gpu_worker = Worker()
        self._gpu_endpoint: gpu_worker.Endpoint | None = None

    def run_tasks(
        self, tasks: Sequence[StudyTask], worker_count: int, is_cancelled: Callable[[], bool]
    ) -> Generator[TaskOutcome, None, None]:
        """Yield each task's outcome as it completes. A crashed worker is replaced, and only its task is retried."""
        pending_tasks, outcomes = deque(tasks), deque[TaskOutcome]()
        options = WorkerOptions(_WORKER_INITIALIZER, {"OPENBLAS_NUM_THREADS": "1"})
        self._workers += [Worker(options) for _ in range(worker_count - len(self._workers))]
        thread_count = max(get_core_count() // max(min(worker_count, len(tasks)), 1), 1)

        def consume_tasks(worker: Worker) -> Steps[None]:
            while pending_tasks:
                outcomes.append((yield from self._run_with_retry(worker, pending_tasks.popleft(), thread_count)))

        with ExitStack() as stack:
            consumers = [stack.enter_context(closing(consume_tasks(worker))) for worker in self._workers[:worker_count]]
            while consumers:
                if is_cancelled():
                    raise Cancelled
                time.sleep(_POLL_INTERVAL_S)
                consumers = [consumer for consumer in consumers if next(consumer, None)]
                while outcomes:
                    yield outcomes.popleft()

    def close(self) -> None:
        """Stop the processes."""
        for worker in (*self._workers, self._gpu_worker):
            worker.stop()

    def _run_with_retry(self, worker: Worker, task: StudyTask, thread_count: int) -> Steps[TaskOutcome]:
        for _ in range(_MAX_ATTEMPTS):
            with suppress(WorkerCrashError):
                endpoint = self._get_gpu_endpoint() if is_gpu_requested(task.options.device) else None
                return (yield from worker.submit_job(_run_task_job, task, thread_count, endpoint))
        return TaskOutcome(task, WORKER_CRASH_MESSAGE)

    def _get_gpu_endpoint(self) -> gpu_worker.Endpoint | None:
        """Start the GPU worker, or replace it if it has stopped."""
        if not self._gpu_worker.is_running:
            self._gpu_endpoint = self._gpu_worker.run_job(gpu_worker.start_server)
        return self._gpu_endpoint


def _run_task_job(
    _context: JobContext, task: StudyTask, thread_count: int, gpu_endpoint: gpu_worker.Endpoint | None
) -> TaskOutcome:
    gpu_worker.set_endpoint(gpu_endpoint)
    return run_task(task, thread_count)
