"""Progress, warnings and cancellation of a long operation."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listener:
    """Callbacks of a long operation. By default messages are logged and nothing cancels."""

    progress: Callable[[str], None] = _logger.info
    warn: Callable[[str], None] = _logger.warning
    cancelled: Callable[[], bool] = lambda: False  # polled; True ends the operation with `Cancelled`


@dataclass(frozen=True)
class JobContext(Listener):
    """The first argument of a worker's job. Its messages go to the parent's listener."""

    # A job holds it while it writes a user's files. A worker that stops itself waits for it.
    exit_lock: threading.Lock = field(default_factory=threading.Lock)
