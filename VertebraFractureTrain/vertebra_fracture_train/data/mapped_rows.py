"""A memory-mapped file of fixed-size rows."""

import mmap
import sys
from pathlib import Path

import numpy as np


class MappedRows:
    """Read-only access to the rows of a binary file."""

    def __init__(self, path: Path, row_dtype: np.dtype, row_count: int) -> None:
        """Map `row_count` rows. Raise ValueError if the file is too short; with no rows it need not exist."""
        self._row_dtype, self._arguments = row_dtype, (path.absolute(), row_dtype, row_count)
        if row_count:
            with path.open("rb") as file:
                self._map = mmap.mmap(file.fileno(), row_count * row_dtype.itemsize, access=mmap.ACCESS_READ)

    def __reduce__(self) -> tuple[type, tuple]:
        """Pickle the path, so that another process maps the file itself."""
        return MappedRows, self._arguments

    def view_rows(self, start: int, row_count: int = 1) -> np.ndarray:
        """Return a read-only view, which is read from disk only on access."""
        return np.frombuffer(self._map, self._row_dtype, row_count, start * self._row_dtype.itemsize)

    def read_rows(self, start: int, row_count: int = 1) -> np.ndarray:
        """Return a copy. The mapped pages stay in the page cache but leave this process's resident memory."""
        rows = self.view_rows(start, row_count).copy()
        if sys.platform != "win32":
            self._map.madvise(mmap.MADV_DONTNEED)
        return rows
