"""Run tasks on a Dask cluster whose workers share the file system."""

import logging
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import CancelledError

from distributed import Client, KilledWorker, as_completed

from ..core import InputError
from .processes import WORKER_CRASH_MESSAGE
from .task import StudyTask, TaskOutcome, run_task

CONNECT_TIMEOUT_S = 10

_logger = logging.getLogger(__name__)
logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # a lost scheduler gets one message, not tracebacks


def run_on_cluster(tasks: Sequence[StudyTask], address: str) -> Generator[TaskOutcome, None, None]:
    """Yield each task's outcome as it completes.

    Dask fails every task that a crashed worker held, so each of those is retried alone.

    Raises:
        InputError: The scheduler at `address` is unreachable, or the connection is lost.
    """
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach the Dask scheduler at {address}: {error}") from error
    with client:
        if not client.nthreads():
            _logger.warning("The cluster has no workers yet; waiting for one.")
        crashed_tasks = []
        try:
            for outcome in _run_concurrently(client, tasks):
                if outcome.failure == WORKER_CRASH_MESSAGE:
                    crashed_tasks.append(outcome.task)
                else:
                    yield outcome
            for task in crashed_tasks:
                yield from _run_concurrently(client, [task])
        except CancelledError as error:
            raise InputError(f"lost the Dask scheduler at {address}; run the command again to resume") from error


def _run_concurrently(client: Client, tasks: Sequence[StudyTask]) -> Iterator[TaskOutcome]:
    tasks_by_future = {client.submit(run_task, task, pure=False): task for task in tasks}
    for future in as_completed(list(tasks_by_future), loop=client.loop):
        task = tasks_by_future.pop(future)
        try:
            yield future.result()
        except KilledWorker:
            yield TaskOutcome(task, WORKER_CRASH_MESSAGE)
        future.release()
