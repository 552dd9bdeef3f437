"""A set of files that is replaced atomically, in a directory that may also hold the user's files."""

import filecmp
import itertools
import json
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ..core import InputError, OutputError, import_on_use, read_json
from ..inputs import hash_file, hash_text, read_file_listing

_STAGING_PREFIX, _LOCK = ".vertebra-fracture-draft-", ".vertebra-fracture.lock"
_MOVES_FILE = "moves.json"  # the plan of a commit, which exists only until the commit is complete
_SIGNATURE_SEARCH_BYTES = 2000
_OWN_CHECKSUM = re.compile(r',\n "sha256": "(\w+)"(?=\n}\n$)')  # the last key of an index file
_MAX_WRITE_DURATION_S = 10  # between the last file of a set and its index file

Checksums = Mapping[str, str]  # SHA-256, by path within the directory


@dataclass(frozen=True)
class FileSet:
    """The files of one run. Only a file that we wrote and that is unchanged since is ever deleted."""

    directory: Path
    index_name: str  # the JSON file that lists the others. It is written last, so it marks a complete set
    signatures: Mapping[str, str]  # by fixed file name: text near its start that identifies the file as ours
    inputs: Collection[Path] = ()

    def check_replaceable(self) -> None:
        """Raise if writing the set would fail or overwrite a foreign file."""
        check_writable(self.directory)
        self.recover()
        listed = self.read_index()
        for name in (self.index_name, *self.signatures):
            if not (path := self.directory / name).exists():
                continue
            if self._is_input(name):
                raise InputError(f"{path} is an input, and the results would replace it; choose another directory")
            if name not in listed and not self._has_signature(name):
                raise InputError(f"{path} was not written by VertebraFracture; move it, or choose another directory")

    def read_index(self) -> dict[str, str | None]:
        """Return the index file and the files that it lists, with their checksums. Empty for another program's file."""
        return read_file_listing(self.directory / self.index_name)

    @contextmanager
    def open_staging(self) -> Iterator[Path]:
        """Yield an empty directory for the new files. Other runs on this directory wait until the block ends."""
        self.check_replaceable()
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            with hold_lock(self.directory / _LOCK):
                self._remove_staging()
                (staging := self.directory / _STAGING_PREFIX / "new").mkdir(parents=True)
                try:
                    yield staging
                finally:
                    self._remove_staging()
        except OSError as error:
            raise OutputError(f"cannot write to {self.directory}: {error.strerror or error}") from error

    def recover(self) -> None:
        """Wait for a commit that is in progress, and roll back one that was killed. Does nothing if read-only."""
        if (self.directory / _STAGING_PREFIX).exists():
            with suppress(OSError), hold_lock(self.directory / _LOCK):
                self._remove_staging()

    def commit(
        self, staging: Path, format_index: Callable[[Checksums], str] | None, keep: Collection[str] = ()
    ) -> None:
        """Replace the previous set with the staged files, all or none.

        Args:
            staging: The directory from `open_staging`. A new file is numbered if a user's file has its name.
            format_index: Returns the index file's text for the new checksums. None only removes the previous set.
            keep: Previous files to keep under another name, as edited files always are.
        """
        moves = self._plan_removals(staging, keep)
        removed_paths = {source for source, _ in moves}
        checksums = {}
        for name in _list_files(staging):
            target = self.directory / name
            target = target if target in removed_paths else find_unused_path(target)
            checksums[target.relative_to(self.directory).as_posix()] = hash_file(staging / name)
            moves.append((staging / name, target))
        if format_index:
            (staging / self.index_name).write_text(_add_own_checksum(format_index(checksums)), encoding="utf-8")
            moves.append((staging / self.index_name, self.directory / self.index_name))
        plan = [[str(path.relative_to(self.directory)) for path in move] for move in moves]
        (staging.parent / _MOVES_FILE).write_text(json.dumps(plan))
        for source, target in moves:  # after an error, `open_staging` rolls these back
            target.parent.mkdir(parents=True, exist_ok=True)
            source.replace(target)
        (staging.parent / _MOVES_FILE).unlink()
        for subdirectory in {path.parent for path in removed_paths} - {self.directory}:
            with suppress(OSError):  # it still holds files
                subdirectory.rmdir()

    def _plan_removals(self, staging: Path, keep: Collection[str]) -> list[tuple[Path, Path]]:
        """Return the source and destination of each previous file, the index file first."""
        listed, moves = self.read_index(), []
        for name in dict.fromkeys([*listed, *self.signatures, *_list_files(staging)]):
            path = self.directory / name
            if not path.is_file() or self._is_input(name):
                continue
            is_rewritten = (staging / name).is_file() and filecmp.cmp(path, staging / name, shallow=False)
            if name not in keep and (is_rewritten or (name in listed and not self._is_edited(name, listed))):
                moves.append((path, staging.with_name("old") / name))
            elif name in listed or self._has_signature(name):
                moves.append((path, find_unused_path(path.with_stem(f"{path.stem}_earlier"))))
        return moves

    def _is_edited(self, name: str, listed: Mapping[str, str | None]) -> bool:
        """Compare a file with its checksum or, if an earlier release stored none, with the time of the set."""
        path = self.directory / name
        if listed[name]:
            return hash_file(path) != listed[name]
        if name != self.index_name:
            return path.stat().st_mtime > (self.directory / self.index_name).stat().st_mtime
        text = path.read_text(encoding="utf-8", errors="replace")
        if "sha256" in read_json(path):
            return _add_own_checksum(_OWN_CHECKSUM.sub("", text)) != text
        times = [file.stat().st_mtime for other in listed if (file := self.directory / other).exists() and file != path]
        return path.stat().st_mtime > max(times, default=0) + _MAX_WRITE_DURATION_S

    def _has_signature(self, name: str) -> bool:
        if name not in self.signatures or not (self.directory / name).is_file():
            return False
        with (self.directory / name).open("rb") as file:
            return self.signatures[name].encode() in file.read(_SIGNATURE_SEARCH_BYTES)

    def _is_input(self, name: str) -> bool:
        path = self.directory / name
        return any(
            candidate.name == path.name and candidate.exists() and candidate.samefile(path) for candidate in self.inputs
        )

    def _remove_staging(self) -> None:
        """Delete staging directories, first undoing the moves of an incomplete `commit`."""
        for staging_root in self.directory.glob(f"{_STAGING_PREFIX}*"):
            for source, target in reversed(self._read_planned_moves(staging_root)):
                if target.exists() and not source.exists():
                    source.parent.mkdir(parents=True, exist_ok=True)
                    target.replace(source)
                    if target.parent != self.directory and not any(target.parent.iterdir()):
                        target.parent.rmdir()
            (staging_root / _MOVES_FILE).unlink(missing_ok=True)
            shutil.rmtree(staging_root, ignore_errors=True)

    def _read_planned_moves(self, staging_root: Path) -> list[tuple[Path, Path]]:
        with suppress(FileNotFoundError, ValueError):  # no move starts before the plan is complete
            moves = read_json(staging_root / _MOVES_FILE)
            if not any(Path(name).anchor or ".." in Path(name).parts for move in moves for name in move):
                return [(self.directory / source, self.directory / target) for source, target in moves]
        old = staging_root / "old"  # earlier releases wrote no plan
        is_incomplete = (old / self.index_name).is_file() and (staging_root / "new" / self.index_name).is_file()
        return [(self.directory / name, old / name) for name in _list_files(old) if is_incomplete]


def check_writable(directory: Path) -> None:
    """Raise OutputError if `directory` cannot be written or created. Creates nothing."""
    existing = next(path for path in (directory.absolute(), *directory.absolute().parents) if os.path.exists(path))  # noqa: PTH110 (never raises)
    if not existing.is_dir():
        raise OutputError(f"cannot write to {directory}: {existing} is a file, not a directory")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise OutputError(f"cannot write to {directory}: {existing} is not writable")


def find_unused_path(path: Path) -> Path:
    """Return `path` if it does not exist, or else the first unused one with the suffix _2, _3 and so on."""
    suffix = ".nii.gz" if path.name.endswith(".nii.gz") else path.suffix
    alternatives = (path.with_name(f"{path.name.removesuffix(suffix)}_{count}{suffix}") for count in itertools.count(2))
    return next(candidate for candidate in itertools.chain([path], alternatives) if not os.path.lexists(candidate))


@contextmanager
def hold_lock(path: Path) -> Iterator[None]:
    """Exclude other processes and threads, also on a network file system."""
    with import_on_use("filelock").FileLock(path):
        try:
            yield
        finally:
            with suppress(OSError):  # on Windows releasing the lock deletes it
                path.unlink()


def _list_files(directory: Path) -> list[str]:
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())


def _add_own_checksum(document: str) -> str:
    """Append the checksum of a JSON object as its last key, so that an edit can be detected."""
    content = document.rstrip().removesuffix("}").rstrip()
    return f'{content},\n "sha256": "{hash_text([content])}"\n}}\n'
