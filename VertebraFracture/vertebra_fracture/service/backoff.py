"""Exponential backoff between the attempts of an operation."""

import time
from dataclasses import dataclass


@dataclass
class Backoff:
    """The delay doubles with each failure, from `first_delay_s` up to `max_delay_s`."""

    first_delay_s: float
    max_delay_s: float
    failure_count: int = 0
    _delay_s: float = 0.0
    _due_time: float = 0.0

    def is_due(self) -> bool:
        return time.monotonic() >= self._due_time

    def record_failure(self) -> float:
        """Postpone the next attempt, and return the delay in seconds."""
        self._delay_s = min(2 * self._delay_s if self.failure_count else self.first_delay_s, self.max_delay_s)
        self._due_time = time.monotonic() + self._delay_s
        self.failure_count += 1
        return self._delay_s

    def record_success(self) -> None:
        self.failure_count = 0
