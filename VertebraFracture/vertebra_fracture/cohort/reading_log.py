"""The format of a reader's file: JSON Lines, to which each change appends one line.

A line of format 2 holds all of the reader's decisions on one study, so only the last line is needed. A line of
format 1 holds only the changed decisions, and names the study, which has since become its ID.
"""

import json
import os
import re
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core import InputError, OutputError

FORMAT = 2
_DECISIONS_KEY = b', "decisions": '  # the keys before it are parsed on opening, and the rest on demand
_BUFFER_BYTES = 1 << 16
_TAIL_BYTES = 64  # of the part that was read, by which a replaced file is detected
_CHECKSUM_LENGTH = len(b'"00000000"}')
_INTERRUPTED_SUFFIX = b" (interrupted)"  # ends the partial line of a write that was never reported as saved
_STUDY_ID = re.compile(rb'"(?:study|end_of)": ("(?:[^"\\]|\\.)*")')


@dataclass(slots=True)
class StudyLog:
    """The lines on one study in one file. They stay unparsed, which takes a fraction of the time and memory."""

    reader: str
    lines: list[bytes] = field(default_factory=list)
    revision: int = 0  # counts the changes, so that the newest of several copies of a file can be told
    time: str = ""
    signed: str | None = None
    signs: bool = False  # the last line is the signature
    grades: str | None = None  # see `Reading.grade_summary`; None in format 1
    is_damaged: bool = False  # a newer line is unreadable


class ReadingLog:
    """One reader's file, read incrementally."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.studies: dict[str, StudyLog] = {}  # by study ID
        self.damaged_line_numbers: list[int] = []
        self._offset = self._line_count = 0
        self._last_bytes = b""

    def is_appended_only(self) -> bool:
        """Return whether the part that was read is still in place, and not replaced by a backup, for example."""
        with self.path.open("rb") as file:
            file.seek(self._offset - len(self._last_bytes))
            return file.read(len(self._last_bytes)) == self._last_bytes

    def read_new_lines(self) -> list[str]:
        """Index the appended lines, and return the IDs of their studies.

        Raises:
            InputError: A line has a newer format.
        """
        study_ids = []
        with self.path.open("rb", _BUFFER_BYTES) as file:
            file.seek(self._offset)
            for raw_line in file:
                header = self._parse_header(line := raw_line.strip())
                if not (header or raw_line.endswith(b"\n")):  # partial; a valid line may lose its newline in an editor
                    break
                self._offset, self._line_count = self._offset + len(raw_line), self._line_count + 1
                self._last_bytes = (self._last_bytes + raw_line[-_TAIL_BYTES:])[-_TAIL_BYTES:]
                if header:
                    self._index_line(line, header)
                    study_ids.append(header["study"])
                elif line and not line.endswith(_INTERRUPTED_SUFFIX):
                    self.damaged_line_numbers.append(self._line_count)
                    study_ids += self._mark_damaged(line)
        return study_ids

    def append_line(self, header: dict[str, Any], decisions: list[Any]) -> None:
        """Append one line and flush it to the disk. Call `read_new_lines` first. Raises OutputError."""
        record = {"format": FORMAT, **header, "decisions": decisions, "end_of": header["study"]}
        content = json.dumps(record).encode().removesuffix(b"}") + b', "crc32": '
        try:
            self.path.parent.mkdir(exist_ok=True)
            with self.path.open("ab") as file:
                if file.tell() > self._offset:
                    file.write(_INTERRUPTED_SUFFIX + b"\n")
                elif file.tell() and not self._last_bytes.endswith(b"\n"):
                    file.write(b"\n")
                file.write(content + _format_checksum(content) + b"\n")
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise OutputError(f"cannot save the decision in {self.path}: {error.strerror or error}") from error

    def _parse_header(self, line: bytes) -> dict[str, Any] | None:
        """Return the line's record, possibly without its decisions, or None if the line is damaged."""
        is_verified = line[-_CHECKSUM_LENGTH:] == _format_checksum(line[:-_CHECKSUM_LENGTH])
        try:
            record = dict(json.loads(line.partition(_DECISIONS_KEY)[0] + b"}" if is_verified else line))
            is_newer = record["format"] > FORMAT and (is_verified or "crc32" not in record)
            is_valid = is_verified or (
                record["format"] == 1 and record.keys() >= {"study", "time", "signs", "decisions"}
            )
            is_valid = is_valid and isinstance(record["reader"]["name"], str)
        except (ValueError, KeyError, TypeError, RecursionError):
            return None
        if is_newer:
            raise InputError(f"{self.path} has format {record['format']}; update VertebraFracture")
        return record if is_valid else None

    def _index_line(self, line: bytes, header: dict[str, Any]) -> None:
        log = self.studies.setdefault(header["study"], StudyLog(header["reader"]["name"]))
        log.time, log.signs = header["time"], header["signs"]
        if header["format"] == FORMAT:
            log.lines, log.revision, log.is_damaged = [line], header["revision"], False
            log.signed, log.grades = header["signed"], header["grades"]
        else:
            log.lines, log.revision, log.grades = [*log.lines, line], log.revision + 1, None
            log.signed = header["time"] if header["signs"] else log.signed

    def _mark_damaged(self, line: bytes) -> list[str]:
        """Mark the studies that a damaged line names, so that their older lines do not pass for current."""
        quoted_ids = {match[1].decode(errors="replace") for match in _STUDY_ID.finditer(line)}
        study_ids = [study_id for study_id in self.studies if json.dumps(study_id) in quoted_ids]
        for log in map(self.studies.__getitem__, study_ids):
            log.revision, log.is_damaged = log.revision + 1, True
        return study_ids


def _format_checksum(content: bytes) -> bytes:
    return b'"%08x"}' % zlib.crc32(content)
