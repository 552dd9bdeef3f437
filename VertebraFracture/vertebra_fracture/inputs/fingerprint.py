"""Identify an input by the content of its files, independently of their names and location."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from . import dicom, moose
from .files import is_dicom, list_entries, list_mask_files
from .limits import check_directory_depth
from .names import parse_level
from .reading import wrap_input_errors


@dataclass(frozen=True)
class Fingerprint:
    """The content hash of a mask or a CT."""

    sha256: str
    size_bytes: int
    file_status: str  # a hash of the paths, sizes and times. While it is unchanged, no file is hashed again


def compute_fingerprint(path: Path, is_ct: bool = False, cached: Fingerprint | None = None) -> Fingerprint:
    """Hash the files that reading `path` would use.

    Args:
        path: An image file, a zip archive, a directory of masks or slices, or one slice of a series.
        is_ct: Whether `path` is read as a CT, so that masks in the same directory are ignored.
        cached: An earlier result, which is returned if no file has changed.

    Raises:
        InputError: A file cannot be read.
    """
    with wrap_input_errors(path):
        file_status = _hash_file_status(path, is_ct)
        if cached and cached.file_status == file_status:
            return cached
        files = _list_source_files(path, is_ct)
        # In a directory of masks, a file's name gives its level. No other name is part of the content.
        digests = sorted(f"{path.is_dir() and parse_level(file.name)} {hash_file(file)}" for file in files)
        return Fingerprint(hash_text(digests), sum(file.stat().st_size for file in files), file_status)


def is_unmodified(path: Path, is_ct: bool, fingerprint: Fingerprint) -> bool:
    """Return whether no file has been touched since `fingerprint` was computed. Raises InputError."""
    with wrap_input_errors(path):
        return _hash_file_status(path, is_ct) == fingerprint.file_status


def measure_input_size(path: Path, is_ct: bool) -> int:
    """Return the fingerprint's `size_bytes` without hashing. Raises InputError."""
    with wrap_input_errors(path):
        return sum(file.stat().st_size for file in _list_source_files(path, is_ct))


def hash_file(path: Path) -> str:
    """Return the SHA-256 of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_text(lines: Iterable[str]) -> str:
    """Return the SHA-256 of the joined lines."""
    return hashlib.sha256("\n".join(lines).encode(errors="backslashreplace")).hexdigest()


def _hash_file_status(path: Path, is_ct: bool) -> str:
    """The change time reveals a replacement that preserves the size and the modification time."""
    statuses = {file: file.stat() for file in _list_candidate_files(path, is_ct)}
    return hash_text(
        f"{file} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}" for file, status in statuses.items()
    )[:32]


def _list_source_files(path: Path, is_ct: bool) -> list[Path]:
    candidates = _list_candidate_files(path, is_ct)
    dicom_files = [file for file in candidates if is_dicom(file)]
    return (dicom_files and dicom.select_source_files(path, dicom_files)) or candidates


def _walk_files(directory: Path) -> Iterator[Path]:
    for parent, _, names in os.walk(directory):
        check_directory_depth(len(Path(parent).relative_to(directory).parts))
        yield from (Path(parent, name) for name in names if name[0] != ".")


def _list_candidate_files(path: Path, is_ct: bool) -> list[Path]:
    """List a superset of the source files, opening at most one of them."""
    if path.is_dir():
        masks = [] if is_ct else [file for file in list_mask_files(path) if parse_level(file.name)]
        return masks or sorted(filter(Path.is_file, _walk_files(path)))
    if names_file := moose.find_names_file(path):
        return [path, names_file]
    if path.suffix.lower() in (".mhd", ".nhdr"):  # a header whose voxels are in a sibling file
        return [file for file in list_entries(path.parent) if file.name.startswith(f"{path.stem}.")] or [path]
    if is_dicom(path) and dicom.is_ct_slice(path):
        return [file for file in list_entries(path.parent) if file.is_file()]
    return [path]
