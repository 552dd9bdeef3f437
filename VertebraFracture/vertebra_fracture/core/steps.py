"""Cooperative execution of long operations: generators that yield often.

Python threads starve inside Slicer, so its panel resumes these generators from a timer and cancels one by closing it.
Other callers use `run_to_completion`.
"""

import time
from collections.abc import Generator
from enum import Enum, auto
from typing import TypeVar

POLL_INTERVAL_S = 0.01


class StepState(Enum):
    """How the scheduler must treat a suspended generator."""

    WORKING = auto()  # resume immediately
    WAITING = auto()  # resume after POLL_INTERVAL_S
    DRAWING = auto()  # resume immediately and do not cancel: the scene is partially updated


Value = TypeVar("Value")
Steps = Generator[StepState, None, Value]


def run_to_completion(steps: Steps[Value]) -> Value:
    """Resume `steps` until it ends, and return its value."""
    try:
        while True:
            if next(steps) is StepState.WAITING:
                time.sleep(POLL_INTERVAL_S)
    except StopIteration as stop:
        return stop.value
