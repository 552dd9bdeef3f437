"""The worker process: results, errors, cancellation, and no leftover process or file however it ends."""

import os
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import psutil
import pytest

import worker_jobs
from child_processes import is_alive, wait_until
from vertebra_fracture.core import (
    Cancelled,
    InputError,
    Listener,
    Worker,
    WorkerCrashError,
    WorkerError,
    WorkerOptions,
    run_to_completion,
)

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the tests use POSIX signals and a shell script")


@pytest.fixture(autouse=True)
def temporary_directory(tmp_path, monkeypatch):
    """Every test must leave the temporary directory empty."""
    directory = tmp_path / "temporary é $HOME"
    directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    monkeypatch.setenv("TMPDIR", str(directory))
    yield directory
    assert not list(directory.iterdir())


@pytest.fixture
def worker():
    worker = Worker()
    yield worker
    worker.stop()


def test_one_process_serves_several_jobs_and_survives_invalid_input(worker):
    pid = worker.run_job(worker_jobs.get_pid)
    array = np.asfortranarray(np.arange(20_000_000, dtype=np.uint8).reshape(5, -1))  # more than one chunk
    np.testing.assert_array_equal(worker.run_job("worker_jobs:return_argument", array), array)
    with pytest.raises(InputError, match="invalid mask"):
        worker.run_job(worker_jobs.raise_error, InputError("invalid mask"))
    assert worker.run_job(worker_jobs.get_pid) == pid != os.getpid()


def test_a_generator_sends_messages_and_results_in_order(worker):
    events = []
    with worker.open_job(Listener(events.append, lambda text: events.append(text.upper()))) as connection:
        run_to_completion(connection.send_job(worker_jobs.yield_two_results))
        for _ in range(2):
            events.append(run_to_completion(connection.receive_result()))
    assert events == ["progress", 1, "WARNING", 2]


def test_a_failure_and_a_crash_name_their_cause_and_the_next_job_runs(worker):
    with pytest.raises(WorkerError, match="SystemExit: no weights") as failure:
        worker.run_job(worker_jobs.raise_error, SystemExit("no weights"))
    assert "in raise_error" in failure.value.__notes__[0]
    # Once another test has started the stand-in for Slicer, a launcher reports the signal as an exit status.
    with pytest.raises(WorkerCrashError, match=r"(?s)(killed by signal 9|exit status 137).*last output: .*allocating"):
        worker.run_job(worker_jobs.kill_own_process)
    assert worker.run_job(worker_jobs.return_argument, 7) == 7


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_hanging_worker_is_terminated_with_its_descendants_behind_a_launcher(is_cancelled, tmp_path, monkeypatch):
    """Like PythonSlicer, the launcher starts the interpreter as its child."""
    launcher = tmp_path / "PythonSlicer"
    launcher.write_text(f'#!/bin/sh\n"{sys.executable}" "$@"\nexit $?\n')
    launcher.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(launcher))
    worker, processes = Worker(), []
    listener = Listener(
        lambda pids: processes.extend(psutil.Process(int(pid)) for pid in pids.split()),
        cancelled=lambda: is_cancelled and bool(processes),
    )
    with pytest.raises(Cancelled) if is_cancelled else nullcontext():
        worker.run_job(worker_jobs.start_endless_tasks, is_cancelled, listener=listener)
    del worker
    assert len(processes) == 2 and not any(map(is_alive, processes))


def test_a_worker_that_is_still_writing_leaves_nothing_when_its_parent_is_killed(temporary_directory, tmp_path):
    staging_directory = tmp_path / "staging"
    script = (
        "import sys; from vertebra_fracture.core import Worker, WorkerOptions\n"
        "Worker(WorkerOptions(cleanup_directories=sys.argv[1:])).run_job('worker_jobs:write_forever', sys.argv[1])"
    )
    with subprocess.Popen([sys.executable, "-c", script, staging_directory], cwd=Path(__file__).parents[1]) as parent:
        wait_until((staging_directory / "200").exists)
        [worker_process] = psutil.Process(parent.pid).children()
        parent.kill()
    wait_until(lambda: not is_alive(worker_process))
    wait_until(lambda: not (staging_directory.exists() or any(temporary_directory.iterdir())), timeout_s=20)


def test_a_non_blocking_stop_waits_for_a_job_that_holds_the_exit_lock(tmp_path):
    worker = Worker(WorkerOptions(blocking_stop=False))
    with worker.open_job() as connection:
        run_to_completion(connection.send_job(worker_jobs.write_after_stop, tmp_path / "report.html"))
        assert run_to_completion(connection.receive_result()) == "locked"
    worker.stop()
    connection.process.wait(60)
    assert (tmp_path / "report.html").read_text() == "complete"
