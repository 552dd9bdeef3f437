"""The worker's side of the training panel: run the headless script and forward its output."""

import io
import runpy
import sys
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout

from vertebra_fracture.core import JobContext


class _LineForwarder(io.TextIOBase):
    def __init__(self, send_line: Callable[[str], None]) -> None:
        self._send_line, self._pending_text = send_line, ""

    def write(self, text: str) -> int:
        *lines, self._pending_text = (self._pending_text + text).split("\n")
        for line in lines:
            self._send_line(line)
        return len(text)


def run_script(context: JobContext, script: str, arguments: list[str]) -> int:
    """Run `script` as a program and return its exit status. Each line of its output is reported as progress."""
    sys.argv, stream = [script, *arguments], _LineForwarder(context.progress)
    try:
        with redirect_stdout(stream), redirect_stderr(stream):
            runpy.run_path(script, run_name="__main__")
    except SystemExit as stop:
        return int(stop.code or 0)
    return 0
