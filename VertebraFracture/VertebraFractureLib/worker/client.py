"""Slicer's configuration of the library's `Worker`."""

import os

from vertebra_fracture.core import Worker, WorkerOptions

# nnU-Net opens a socket up to 56 bytes below the temporary directory, and macOS limits a socket's path to 103 bytes.
_MAX_TEMPORARY_PATH_BYTES = 47


def create_worker(temporary_directory: str, warm_up: bool = True) -> Worker:
    """Return a worker that never blocks Slicer, and that is not terminated while a job writes a user's files.

    Args:
        temporary_directory: The parent of the worker's private directory.
        warm_up: Whether the process loads the default model as soon as it starts.
    """
    if os.name == "posix" and len(os.fsencode(temporary_directory)) > _MAX_TEMPORARY_PATH_BYTES:
        temporary_directory = "/tmp"
    initializer = f"{__package__}.startup:{'initialize_and_warm_up' if warm_up else 'initialize_worker'}"
    return Worker(WorkerOptions(initializer, temporary_directory=temporary_directory, blocking_stop=False))
