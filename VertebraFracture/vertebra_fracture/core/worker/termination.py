"""Terminate a worker's process tree (launcher, interpreter and descendants) and remove its temporary directories."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from ..steps import POLL_INTERVAL_S

CREATION_FLAGS = getattr(subprocess, "CREATE_NO_WINDOW", 0)
_GRACE_PERIOD_S = 1.0


def terminate_process_tree(leader: "subprocess.Popen[bytes]") -> None:
    """Terminate the process group of `leader`, and wait for it.

    SIGTERM precedes SIGKILL so that multiprocessing's resource tracker can remove its semaphores.
    """
    if sys.platform == "win32":
        _run_taskkill(leader.pid)
    else:
        with suppress(ProcessLookupError, PermissionError):  # raised as soon as the group is empty
            os.killpg(leader.pid, signal.SIGTERM)
            deadline = time.monotonic() + _GRACE_PERIOD_S
            while time.monotonic() < deadline:
                time.sleep(POLL_INTERVAL_S)
                leader.poll()  # a zombie counts as a member of the group
                os.killpg(leader.pid, 0)
            os.killpg(leader.pid, signal.SIGKILL)
    leader.wait()


def terminate_own_process_tree(directories: Sequence[str]) -> None:
    """Terminate the calling worker with its descendants, and remove `directories`."""
    remove_directories(directories)
    if sys.platform == "win32":
        _run_taskkill(os.getpid())
    else:  # a shell outside the group removes the directories again, after the last writer has exited
        script = 'kill -s TERM -- "-$0"; sleep 0.5; rm -rf -- "$@"'
        command = ["/bin/sh", "-c", script, str(os.getpgrp()), *directories]
        subprocess.run(command, stderr=subprocess.DEVNULL, start_new_session=True)
    os._exit(1)


def remove_directories(directories: Iterable[str | Path]) -> None:
    for directory in directories:
        shutil.rmtree(directory, ignore_errors=True)


def _run_taskkill(pid: int) -> None:
    subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True, creationflags=CREATION_FLAGS)
