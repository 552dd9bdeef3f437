"""The worker's side: `python -m vertebra_fracture.core.worker.server DIRECTORY`."""

import json
import os
import pkgutil
import sys
import threading
import time
import traceback
from collections.abc import Callable, Generator
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import VertebraFractureError, WorkerError
from ..progress import JobContext
from ..steps import POLL_INTERVAL_S, run_to_completion
from ..threads import limit_openmp_spinning
from .mailbox import CONFIGURATION_FILE, Mailbox, Reply
from .termination import terminate_own_process_tree

_EXIT_LOCK_TIMEOUT_S = 30


def serve_jobs(directory: Path) -> None:
    """Run the parent's requests in order, until the parent stops this process or dies."""
    configuration = json.loads((directory / CONFIGURATION_FILE).read_bytes())
    sys.path += [path for path in configuration["sys_path"] if path not in sys.path]
    os.chdir(configuration["working_directory"])
    limit_openmp_spinning()
    requests, replies = Mailbox(directory, "request"), Mailbox(directory, "reply")
    reply_lock, stop_event = threading.RLock(), threading.Event()

    def send_reply(kind: Any, payload: Any) -> None:
        with reply_lock:
            run_to_completion(replies.send_message(Reply(kind, payload)))

    context = JobContext(partial(send_reply, "progress"), partial(send_reply, "warning"), stop_event.is_set)
    watchdog = threading.Thread(
        target=_exit_on_stop, args=(stop_event, context, directory, configuration["cleanup_directories"]), daemon=True
    )
    watchdog.start()
    threading.Thread(target=_watch_parent, args=(_detach_stdin(), stop_event), daemon=True).start()
    try:
        if configuration["initializer"]:
            pkgutil.resolve_name(configuration["initializer"])()
        while True:
            delay_s = POLL_INTERVAL_S / 20  # back off, since the jobs of a batch follow each other immediately
            while not requests.has_message():
                time.sleep(delay_s := min(1.5 * delay_s, POLL_INTERVAL_S))
            try:
                _run_next_job(requests, context, partial(send_reply, "result"))
            except VertebraFractureError as error:
                send_reply("error", error)
            except (Exception, SystemExit) as error:  # TotalSegmentator and nnU-Net call sys.exit
                summary = " ".join(traceback.format_exception_only(error)[0].split())
                failure = WorkerError(summary)
                failure.add_note(traceback.format_exc())
                send_reply("error", failure)
    except Exception:
        traceback.print_exc()
        stop_event.set()
        watchdog.join()


def _run_next_job(requests: Mailbox, context: JobContext, send_result: Callable[[Any], None]) -> None:
    """Run one request. Its arguments, which may hold a CT, are released on return."""
    job, arguments = run_to_completion(requests.receive_message())
    result = (pkgutil.resolve_name(job) if isinstance(job, str) else job)(context, *arguments)
    for value in result if isinstance(result, Generator) else [result]:
        send_result(value)


def _detach_stdin() -> int:
    """Move stdin to a private descriptor: on Windows, a pending read of stdin blocks every DLL import."""
    descriptor = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    return descriptor


def _watch_parent(stdin: int, stop_event: threading.Event) -> None:
    """Set `stop_event` when the pipe closes. The first byte proves that the launcher has forwarded the pipe."""
    if os.read(stdin, 1):
        os.read(stdin, 1)
        stop_event.set()


def _exit_on_stop(stop_event: threading.Event, context: JobContext, directory: Path, cleanup: list[str]) -> None:
    while (directory / CONFIGURATION_FILE).exists() and not stop_event.wait(10 * POLL_INTERVAL_S):
        pass
    stop_event.set()
    context.exit_lock.acquire(timeout=_EXIT_LOCK_TIMEOUT_S)
    terminate_own_process_tree([str(directory), *cleanup])


if __name__ == "__main__":
    serve_jobs(Path(sys.argv[1]))
