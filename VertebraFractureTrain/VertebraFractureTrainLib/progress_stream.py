"""Progress output for the Slicer application, which buffers output until a newline. A progress bar writes none."""

import math
import time
from typing import Any, TextIO

_WRITE_INTERVAL_S = 5.0


class LineBufferedProgressStream:
    """A stream wrapper that writes a progress bar's state as a full line periodically and at its end."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._pending_line, self._written_at = stream, "", -math.inf

    def write(self, text: str) -> int:
        if text.startswith("\r"):
            self._pending_line = text.strip() and text.strip() + "\n"
            if self._pending_line and time.monotonic() - self._written_at >= _WRITE_INTERVAL_S:
                self._write_pending_line()
                self._written_at = time.monotonic()
        elif text:
            self._write_pending_line()
            self._stream.write(text)
        return len(text)

    def isatty(self) -> bool:
        """Return True, because progress bars disable themselves on other streams."""
        return True

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _write_pending_line(self) -> None:
        self._stream.write(self._pending_line)
        self._pending_line = ""
