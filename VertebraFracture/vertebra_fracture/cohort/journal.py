"""The file behind the study store: a header line, then one JSON line per change of a study.

It needs only appending, renaming and a lock file, which network file systems provide. Reading takes no lock.
"""

import json
import os
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..core import InputError, OutputError, write_atomically

FORMAT = 1
Record = dict[str, Any]


class Journal:
    """Reads incrementally. Before writing, the caller must hold the store's lock and have read all changes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.header: Record = {}  # empty if the file does not exist
        self._offset = 0

    def read_changes(self) -> tuple[bool, list[Record]]:
        """Return whether the file was replaced since the last call, and the records not yet returned.

        Raises:
            InputError: The file is damaged, or has a newer format.
        """
        try:
            with self.path.open("rb") as file:
                header = json.loads(file.readline())
                if header["format"] > FORMAT:
                    raise InputError(f"it has format {header['format']}; update VertebraFracture")
                is_replaced = header["generation"] != self.header.get("generation")
                start = file.tell() if is_replaced else file.seek(self._offset)
                complete_lines = file.read().rpartition(b"\n")[0]  # the rest is being written, or was interrupted
            records = list(map(json.loads, complete_lines.splitlines()))
        except (FileNotFoundError, NotADirectoryError):
            had_header, self.header = bool(self.header), {}
            return had_header, []
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(f"{self.path} cannot be read: {error}") from error
        self.header, self._offset = header, start + len(complete_lines) + bool(complete_lines)
        return is_replaced, records

    def append_records(self, records: Iterable[Record]) -> None:
        """Append the records, and flush them to the disk. Raises OutputError."""
        try:
            with self.path.open("r+b") as file:
                file.truncate(file.seek(self._offset))  # removes the partial line of an interrupted write
                file.write(_encode_lines(records))
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise OutputError(f"cannot write to {self.path}: {error.strerror or error}") from error

    def replace_records(self, header: Record, records: Iterable[Record]) -> None:
        """Replace the file atomically. Raises OutputError."""
        with write_atomically(self.path) as temporary_path, temporary_path.open("wb") as file:
            file.write(_encode_lines([{"format": FORMAT, "generation": uuid.uuid4().hex} | header, *records]))
            file.flush()
            os.fsync(file.fileno())


def _encode_lines(records: Iterable[Record]) -> bytes:
    return "".join(f"{json.dumps(record)}\n" for record in records).encode()
