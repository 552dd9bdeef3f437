"""Observe the input nodes of the displayed study."""

import logging
from collections.abc import Callable
from typing import Any

import slicer

from ..logic import Logic
from ..scene.result import SceneResult
from ..scene.source_visibility import set_sources_hidden
from ..task_runner import TaskAbortedError, TaskRunner
from .controls import create_debounce_timer

_DEBOUNCE_MS = 300
_EDIT_EVENTS = {
    "vtkMRMLTransformableNode": [slicer.vtkMRMLTransformableNode.TransformModifiedEvent],
    "vtkMRMLVolumeNode": [slicer.vtkMRMLVolumeNode.ImageDataModifiedEvent, "ModifiedEvent"],
    "vtkMRMLSegmentationNode": [
        slicer.vtkSegmentation.SourceRepresentationModified,
        slicer.vtkSegmentation.SegmentAdded,
        slicer.vtkSegmentation.SegmentRemoved,
        slicer.vtkSegmentation.SegmentModified,
    ],
}


class InputObserver(slicer.util.VTKObservationMixin):
    """Keeps the result's `stale` flag up to date, and hides input segmentations while the module is active."""

    def __init__(self, logic: Logic, on_checked: Callable[[], None]) -> None:
        super().__init__()
        self._logic, self._on_checked = logic, on_checked
        self._result: SceneResult | None = None
        self._is_module_active = False
        self._task_runner = TaskRunner(self._on_check_finished)
        self._debounce_timer = create_debounce_timer(_DEBOUNCE_MS, self._start_check)

    @property
    def is_checking(self) -> bool:
        """Whether a fingerprint check is scheduled or running."""
        return self._debounce_timer.active or self._task_runner.is_running

    def observe_result(self, result: SceneResult | None) -> None:
        """Observe the input nodes of `result` instead of the previous ones, and schedule a check."""
        self.removeObservers()
        self._abort_check()
        set_sources_hidden(self._is_module_active)
        self._result = result
        if result is None:
            return
        for node in filter(None, (result.source, result.ct)):
            for event in (
                event for node_class, events in _EDIT_EVENTS.items() if node.IsA(node_class) for event in events
            ):
                self.addObserver(node, event, self._on_input_edited)
        self._debounce_timer.start()

    def set_module_active(self, is_active: bool) -> None:
        """Record whether the module is the active one in Slicer."""
        self._is_module_active = is_active
        self.observe_result(self._result)

    def _on_input_edited(self, *_: Any) -> None:
        self._abort_check()
        # Avoids rechecking on every paint stroke.
        if self._result and (self._is_module_active or not self._result.stale):
            self._debounce_timer.start()

    def _abort_check(self) -> None:
        self._debounce_timer.stop()
        self._task_runner.abort("superseded")

    def _start_check(self) -> None:
        if self._result and self._result.exists:
            self._task_runner.start(self._logic.update_stale_flag(self._result))

    def _on_check_finished(self, outcome: Any) -> None:
        if isinstance(outcome, TaskAbortedError) or self._result is None:
            return
        if isinstance(outcome, Exception):  # it was readable when analyzed, so it has changed
            logging.warning("The analysed input cannot be read any more: %s", outcome)
            self._result.stale = True
        self._on_checked()
