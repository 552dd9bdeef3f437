"""Copy the DICOM files that appear in a directory into the spool. The directory itself is never changed."""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..core import InputError, write_atomically
from ..inputs import hash_text, is_dicom
from .intake import Intake

_logger = logging.getLogger(__name__)


class DirectoryWatcher:
    """Polls a directory tree, which also works on a network share.

    Args:
        directory: The watched directory.
        intake: Takes the files.
        state_path: Lists the files already taken, as hashes of their path, size and time. Paths can hold names.
    """

    def __init__(self, directory: Path, intake: Intake, state_path: Path) -> None:
        self._directory, self._intake, self._state_path = directory.absolute(), intake, state_path
        self._taken = set(state_path.read_text(encoding="ascii").split()) if state_path.exists() else set()
        self._previous: set[str] = set()

    def poll_files(self) -> None:
        """Take each new file that is unchanged since the previous call. Raises OutputError if the disk is full."""
        files = dict(self._list_files())
        stable, self._previous = self._previous - self._taken, set(files)
        taken_before = self._taken
        # An empty listing may be a share that is not mounted, so nothing is forgotten then.
        self._taken = self._taken & files.keys() if files else self._taken
        try:
            for signature, path in files.items():
                if signature in stable:
                    self._take_file(path)
                    self._taken.add(signature)
        finally:
            if self._taken != taken_before:
                with write_atomically(self._state_path) as temporary_path:
                    temporary_path.write_text("\n".join(self._taken), encoding="ascii")

    def _list_files(self) -> Iterator[tuple[str, Path]]:
        for parent, directory_names, file_names in os.walk(self._directory):
            directory_names[:] = [name for name in directory_names if not name.startswith(".")]
            for path in (Path(parent, name) for name in file_names if not name.startswith(".")):
                with suppress(OSError):  # it was removed meanwhile
                    status = path.stat()
                    yield hash_text([f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"])[:24], path

    def _take_file(self, path: Path) -> None:
        try:
            if is_dicom(path) and path.name.upper() != "DICOMDIR":
                self._intake.accept_instance(path.stat().st_size, partial(shutil.copyfile, path))
        except (InputError, OSError) as error:
            _logger.warning("skipped a file in the watched directory: %s", getattr(error, "strerror", error))
