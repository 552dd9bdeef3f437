"""`serve` in Python: receive, screen, send and expire studies until stopped."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import filelock

from ..cohort import BatchOptions, StudyScreener, StudyStore, get_overview_files
from ..core import Cancelled, InputError, Listener, OutputError, import_on_use
from .durable import create_directory
from .intake import Intake
from .options import NodeOptions
from .outbox import Outbox
from .retention import delete_expired_images
from .screening import screen_received_studies
from .spool import Spool
from .watcher import DirectoryWatcher

STATE_DIRECTORY = ".service"
_POLL_INTERVAL_S, _WATCH_INTERVAL_S, _ERROR_INTERVAL_S = 0.2, 1.0, 10.0
_OVERVIEW_INTERVAL_S, _RETENTION_INTERVAL_S = 1.0, 600.0
_IDLE_FACTOR = 10  # a task that grows with the cohort waits this many times its own duration
_logger = logging.getLogger(__name__)


def run_node(options: NodeOptions, analysis: BatchOptions, stop_event: threading.Event) -> None:
    """Run a DICOM node until `stop_event` is set. Work that is unfinished then is resumed by the next run.

    Raises:
        InputError: An option is invalid, or another node uses the output directory.
        OutputError: The output directory cannot be written.
    """
    options.validate()
    if analysis.model and not Path(analysis.model).is_file():  # a worker loads it only for the first study
        raise InputError(f"--model {analysis.model}: no such file")
    listener_module = import_on_use(f"{__package__}.listener", extra="service")
    import_on_use(f"{__package__}.transports", extra="service")
    get_overview_files(options.output_directory).check_replaceable()
    store = StudyStore(options.output_directory)
    state_directory = store.directory / STATE_DIRECTORY
    with ExitStack() as stack:
        screener = stack.enter_context(StudyScreener(store, replace(analysis, dicom=True), options.jobs))
        stack.enter_context(_lock_directory(state_directory))
        spool = Spool(state_directory / "studies", options.idle_timeout_s)
        intake = Intake(spool, state_directory / "incoming", options)
        outboxes = [
            Outbox(state_directory / "outbox", destination, store, options)
            for destination in dict.fromkeys(options.destinations)
        ]
        port = stack.enter_context(listener_module.listen_for_instances(intake, options))
        overview = _OverviewWriter(store)
        overview.write_if_changed()
        stack.callback(overview.write_if_changed)

        tasks: list[tuple[Callable[[], None], float, float]] = [
            (overview.write_if_changed, _OVERVIEW_INTERVAL_S, _IDLE_FACTOR),
            *((partial(outbox.send_pending_results, stop_event), _POLL_INTERVAL_S, 0) for outbox in outboxes),
        ]
        if options.watch_directory:
            watcher = DirectoryWatcher(options.watch_directory, intake, state_directory / "watched.txt")
            tasks.append((watcher.poll_files, _WATCH_INTERVAL_S, 0))
        for task in tasks:
            stack.enter_context(_repeat_in_thread(*task, stop_event))
        _logger.info(
            "listening as %s on %s:%d. For research; not a medical device", options.ae_title, options.host, port
        )
        with suppress(Cancelled):
            _process_studies(spool, screener, outboxes, options, stop_event)


def _process_studies(
    spool: Spool, screener: StudyScreener, outboxes: list[Outbox], options: NodeOptions, stop_event: threading.Event
) -> None:
    """Screen and expire studies in one thread, so that no image is deleted while it is read."""
    listener, retention_time = Listener(progress=lambda _: None, cancelled=stop_event.is_set), 0.0
    while not stop_event.is_set():
        try:
            if time.monotonic() >= retention_time:
                retention_time = time.monotonic() + _RETENTION_INTERVAL_S
                delete_expired_images(spool, screener.store, options.retention_days)
            if studies := spool.list_complete_studies()[: options.jobs]:
                screen_received_studies(studies, spool, screener, outboxes, listener)
            else:
                stop_event.wait(_POLL_INTERVAL_S)
        except (OutputError, OSError) as error:
            _logger.error("%s; next attempt in %g s", error, _ERROR_INTERVAL_S)
            stop_event.wait(_ERROR_INTERVAL_S)


class _OverviewWriter:
    """Rewrites the index page and the tables when a study or a reading has changed."""

    def __init__(self, store: StudyStore) -> None:
        self._store = StudyStore(store.directory)  # its own, so that no other thread consumes the readings' changes
        self._state: object = None

    def write_if_changed(self) -> None:
        self._store.refresh()
        if self._store.readings.refresh():
            self._state = None
        state = [(entry.id, entry.version, entry.priors, entry.error) for entry in self._store.studies]
        if state != self._state:
            self._store.write_overview()
            self._state = state


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    lock = filelock.FileLock(directory / "lock", timeout=0)
    try:
        create_directory(directory)
        lock.acquire()
    except filelock.Timeout as error:
        raise InputError(f"another `serve` is using {directory.parent}") from error
    except OSError as error:
        raise OutputError(f"cannot write to {directory}: {error.strerror or error}") from error
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _repeat_in_thread(
    task: Callable[[], None], interval_s: float, idle_factor: float, stop_event: threading.Event
) -> Iterator[None]:
    """Repeat `task`, pausing for `interval_s` or `idle_factor` times its duration. An error is logged."""

    def repeat_task() -> None:
        delay_s = 0.0
        while not stop_event.wait(delay_s):
            start_time = time.monotonic()
            try:
                task()
                delay_s = max(interval_s, idle_factor * (time.monotonic() - start_time))
            except Exception as error:
                delay_s = _ERROR_INTERVAL_S
                is_expected = isinstance(error, InputError | OutputError)
                _logger.error("%s; next attempt in %g s", error, delay_s, exc_info=not is_expected)

    thread = threading.Thread(target=repeat_task)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
