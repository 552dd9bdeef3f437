"""Received instances on disk, and the queue of studies that await analysis.

Each study has a directory `studies/<hash of its UID>` with:
    ct/, masks/     The instances, each named by the hash of its UID.
    pending         An empty file that exists from before the first instance is stored until the study is analysed.
    deleted.txt     The names of the CT instances that retention has deleted.
"""

import filecmp
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ..core import write_atomically
from ..inputs import hash_text
from .backoff import Backoff
from .durable import create_directory, create_marker, sync_path

CT_DIRECTORY, MASK_DIRECTORY = "ct", "masks"
_PENDING_FILE, _DELETED_FILE = "pending", "deleted.txt"
_FIRST_RETRY_S, _MAX_RETRY_S = 60, 24 * 3600


@dataclass(frozen=True, eq=False)
class PendingStudy:
    """A study that awaits analysis. Each new instance replaces this object."""

    directory: Path
    due_time: float  # by time.monotonic
    backoff: Backoff = field(default_factory=lambda: Backoff(_FIRST_RETRY_S, _MAX_RETRY_S))


class Spool:
    """The received studies. Thread-safe, for one process.

    Args:
        directory: The parent of the studies' directories. Studies that an earlier process left pending are queued.
        idle_timeout_s: How long after its last instance a study is complete.
    """

    def __init__(self, directory: Path, idle_timeout_s: float) -> None:
        self.directory, self._idle_timeout_s = directory, idle_timeout_s
        self._lock = threading.Lock()
        self._pending: dict[Path, PendingStudy] = {}
        create_directory(directory)
        for marker in sorted(directory.glob(f"*/{_PENDING_FILE}"), key=lambda path: path.stat().st_mtime_ns):
            self._restart_timer(marker.parent)

    def get_study_directory(self, study_uid: str) -> Path:
        return self.directory / _hash_uid(study_uid)

    def add_instance(self, file: Path, study_uid: str, instance_uid: str, is_ct: bool) -> None:
        """Move `file` into its study, durably. An unchanged copy of a stored instance causes no new analysis."""
        study = self.get_study_directory(study_uid)
        target = study / (CT_DIRECTORY if is_ct else MASK_DIRECTORY) / f"{_hash_uid(instance_uid)}.dcm"
        sync_path(file)
        with self._lock:
            if study not in self._pending and target.exists() and filecmp.cmp(file, target, shallow=False):
                return
            create_marker(study / _PENDING_FILE)
            self._restart_timer(study)
            create_directory(target.parent)
            file.replace(target)
            sync_path(target.parent)

    def list_complete_studies(self) -> list[PendingStudy]:
        """List the studies that are due for analysis, in order of arrival."""
        with self._lock:
            now = time.monotonic()
            return [study for study in self._pending.values() if study.due_time <= now and study.backoff.is_due()]

    def is_unchanged(self, study: PendingStudy) -> bool:
        """Return whether no instance has arrived since `study` was listed."""
        return self._pending.get(study.directory) is study

    def mark_finished(self, study: PendingStudy) -> None:
        """Remove `study` from the queue, unless an instance has arrived meanwhile."""
        with self._lock:
            if self.is_unchanged(study):
                (study.directory / _PENDING_FILE).unlink(missing_ok=True)
                del self._pending[study.directory]

    def count_deleted_instances(self, directory: Path) -> int:
        """Count the study's CT instances that retention has deleted and that have not been received again."""
        path = directory / _DELETED_FILE
        names = path.read_text(encoding="ascii").split() if path.exists() else []
        return sum(not (directory / CT_DIRECTORY / name).exists() for name in names)

    def list_stored_studies(self) -> list[Path]:
        """List the directories of the studies that still have instances."""
        return [directory for directory in self.directory.iterdir() if _list_instance_directories(directory)]

    def get_receive_time(self, directory: Path) -> float:
        """Return when the study's last instance arrived, in seconds since the epoch."""
        return max(path.stat().st_mtime for path in _list_instance_directories(directory))

    @contextmanager
    def lock_study(self, directory: Path) -> Iterator[bool]:
        """Block new instances, and yield whether the study is settled: analysed, skipped or failed."""
        with self._lock:
            study = self._pending.get(directory)
            yield not study or study.backoff.failure_count > 0

    def delete_instances(self, directory: Path, has_results: bool) -> None:
        """Delete a study's instances, inside `lock_study`. If it `has_results`, their names are recorded."""
        if has_results and not self.count_deleted_instances(directory):
            with write_atomically(directory / _DELETED_FILE) as path:
                path.write_text("\n".join(file.name for file in directory.glob(f"{CT_DIRECTORY}/*")), encoding="ascii")
        (directory / _PENDING_FILE).unlink(missing_ok=True)
        self._pending.pop(directory, None)
        for path in _list_instance_directories(directory) if has_results else [directory]:
            shutil.rmtree(path)

    def _restart_timer(self, directory: Path) -> None:
        self._pending[directory] = PendingStudy(directory, time.monotonic() + self._idle_timeout_s)


def _list_instance_directories(directory: Path) -> list[Path]:
    return [path for path in (directory / CT_DIRECTORY, directory / MASK_DIRECTORY) if path.is_dir()]


def _hash_uid(uid: str) -> str:
    """Return a file name for a UID, which is a sender's text and never part of a path."""
    return hash_text([uid])[:24]
