"""Turn the console output of nnU-Net and TotalSegmentator into progress messages and warnings."""

import io
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout

from ...core import Listener

_LIBRARY_WARNINGS = {  # our wording, by the prefix of the library's line
    "Prediction on device was unsuccessful": "the GPU has too little memory, so part of the work moves to the CPU",
}


class StageReporter(io.TextIOBase):
    """Reports stages and warnings to a listener. As a text stream, it adds progress bars' percentages to the stage."""

    def __init__(self, listener: Listener) -> None:
        self._listener, self._console = listener, sys.stderr
        self._stage = self._percentage = ""
        self._reported_warnings: set[str] = set()

    def start_stage(self, stage: str, device: object = None) -> None:
        """Report `stage` and, if given, the torch `device` on which it runs."""
        location = "" if device is None else f" on the {'CPU' if str(device) == 'cpu' else 'GPU'}"
        self._stage, self._percentage = stage + location, ""
        self._listener.progress(self._stage)

    def warn(self, message: str) -> None:
        """Report a warning, unless it has been reported before."""
        if message not in self._reported_warnings:
            self._reported_warnings.add(message)
            self._listener.warn(message)

    def write(self, text: str) -> int:
        for prefix, warning in _LIBRARY_WARNINGS.items():
            if text.startswith(prefix):
                self.warn(warning)
        if not (progress_bar := re.search(r"(\d+%)\|", text)):
            return self._console.write(text)
        if self._stage and progress_bar[1] != self._percentage:
            self._percentage = progress_bar[1]
            self._listener.progress(f"{self._stage}: {self._percentage}")
        return len(text)


@contextmanager
def report_stages(listener: Listener) -> Iterator[StageReporter]:
    """Redirect stdout and stderr to a new reporter."""
    reporter = StageReporter(listener)
    with redirect_stdout(reporter), redirect_stderr(reporter):
        yield reporter
