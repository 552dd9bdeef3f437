"""Progress reporting: a bar in a terminal, and complete lines elsewhere."""

import sys
from typing import Any

from tqdm import tqdm

LINE_INTERVAL_S = 10


class _LineProgressBar(tqdm):
    """Prints each state on its own line: logs do not handle carriage returns, and Slicer buffers output by line."""

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg != "":  # an empty message clears the bar
            write_progress_line(str(self))


def write_progress_line(text: str) -> None:
    """Write a line among the progress bars. Unlike logging, this needs no configuration in worker processes."""
    print(text, file=sys.stderr, flush=True)


def create_progress_bar(**options: Any) -> tqdm:
    """Return a tqdm bar on stderr with the given options."""
    if sys.stderr.isatty():
        return tqdm(mininterval=1, **options)
    return _LineProgressBar(mininterval=LINE_INTERVAL_S, ascii=True, **options)
