"""Run a cooperative task from a Qt timer, so that the event loop stays responsive."""

import time
from collections.abc import Callable
from typing import Any

import qt
import slicer

from vertebra_fracture.core import POLL_INTERVAL_S, Steps, StepState

from .scene.input_nodes import Node

_TIME_SLICE_S = 0.04


class TaskAbortedError(Exception):
    """A task was stopped externally. The message gives the reason."""


class TaskRunner:
    """Runs one task at a time, and calls `on_finished` with its return value or with the exception that ended it."""

    def __init__(self, on_finished: Callable[[Any], None]) -> None:
        self._on_finished = on_finished
        self._steps: Steps[Any] | None = None
        self._required_nodes: list[Node] = []
        self._state, self._is_cancelled = StepState.WORKING, False
        self._timer = qt.QTimer()
        self._timer.setSingleShot(True)  # prevents re-entry while a step shows a modal dialog
        self._timer.connect("timeout()", self._run_time_slice)

    @property
    def is_running(self) -> bool:
        return self._steps is not None

    def start(self, steps: Steps[Any]) -> None:
        """Start `steps` on the next iteration of the event loop."""
        self._steps, self._required_nodes = steps, []
        self._state, self._is_cancelled = StepState.WORKING, False
        self._timer.start(0)

    def require_node(self, node: Node) -> None:
        """Abort the current task if `node` is removed from the scene."""
        self._required_nodes.append(node)

    def cancel(self) -> None:
        """Request cancellation, which takes effect once the scene is in a consistent state."""
        self._is_cancelled = True

    def abort(self, reason: str) -> None:
        """Close the current task immediately, and report `TaskAbortedError(reason)`."""
        if self._steps is not None:
            self._timer.stop()
            self._steps.close()
            self._finish_task(TaskAbortedError(reason))

    def _run_time_slice(self) -> None:
        deadline = time.monotonic() + _TIME_SLICE_S
        while self._steps is not None:
            if reason := self._get_abort_reason():
                return self.abort(reason)
            try:
                self._state = StepState.WAITING if slicer.mrmlScene.IsBatchProcessing() else next(self._steps)
            except StopIteration as end:
                return self._finish_task(end.value)
            except Exception as error:
                return self._finish_task(error)
            if self._state is StepState.WAITING or time.monotonic() > deadline:
                return self._timer.start(round(1000 * POLL_INTERVAL_S) if self._state is StepState.WAITING else 0)

    def _get_abort_reason(self) -> str | None:
        if self._state is StepState.DRAWING:
            return None
        for node in self._required_nodes:
            if not slicer.mrmlScene.IsNodePresent(node):
                return f"stopped, because {node.GetName()} was deleted"
        return "cancelled" if self._is_cancelled else None

    def _finish_task(self, outcome: Any) -> None:
        self._steps, self._required_nodes = None, []
        self._on_finished(outcome)
