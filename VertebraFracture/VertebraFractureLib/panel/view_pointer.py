"""Observe the mouse in the views: a click selects a vertebra, and pointing at a key point describes it."""

import math
from collections.abc import Callable
from typing import Any

import slicer

from ..scene import key_point_probe, layout, picking
from ..scene.result import SceneResult
from ..state import parts

_MAX_CLICK_TRAVEL_PX = 4  # a longer movement rotates the camera or drags a ruler
_PRIORITY = 10.0  # above Slicer's own observers, which may consume an event
_EVENTS = ("LeftButtonPressEvent", "LeftButtonReleaseEvent", "MouseMoveEvent", "LeaveEvent")


class ViewPointer:
    """Reacts only while `is_active()` holds, so that it never interferes with another module's tools."""

    def __init__(self, on_select: Callable[[int], None], is_active: Callable[[], bool]) -> None:
        self._on_select, self._is_active = on_select, is_active
        self._result: SceneResult | None = None
        self._observer_tags: dict[Any, list[int]] = {}  # by interactor
        self._press_position_px: picking.Pixel | None = None

    def observe_views(self, result: SceneResult) -> None:
        """Pick from `result`, in any views that were created since the last call too."""
        self._result = result
        for view_id in layout.VIEW_IDS:
            if (view := layout.get_view(view_id)) and (
                interactor := view.renderWindow().GetInteractor()
            ) not in self._observer_tags:
                callback = self._create_callback(view_id)
                self._observer_tags[interactor] = [interactor.AddObserver(e, callback, _PRIORITY) for e in _EVENTS]

    def remove_observers(self) -> None:
        """Stop observing the views."""
        for interactor, tags in self._observer_tags.items():
            for tag in tags:
                interactor.RemoveObserver(tag)
        self._observer_tags.clear()

    def _create_callback(self, view_id: str) -> Callable[[Any, str], None]:
        return lambda interactor, event: self._on_event(view_id, event, interactor.GetEventPosition())

    def _on_event(self, view_id: str, event: str, position_px: picking.Pixel) -> None:
        press_position_px = self._press_position_px
        if event != "MouseMoveEvent":
            self._press_position_px = position_px if event == "LeftButtonPressEvent" else None
        result, interaction = self._result, slicer.app.applicationLogic().GetInteractionNode()
        if not (result and self._is_active() and result.exists and result.shown):
            return
        if event == "LeftButtonReleaseEvent" and interaction.GetCurrentInteractionMode() != interaction.Place:
            is_click = press_position_px and math.dist(press_position_px, position_px) <= _MAX_CLICK_TRAVEL_PX
            index = picking.pick_vertebra(result, view_id, position_px) if is_click else None
            if index is not None and index != result.selected:
                self._on_select(index)
        elif parts.KEY_POINTS in result.appearance.shown:
            is_pointing = event == "MouseMoveEvent" and not press_position_px
            if is_pointing and (indices := picking.pick_key_point(result, view_id, position_px)):
                key_point_probe.show_probe(result, view_id, *indices)
            else:
                key_point_probe.hide_probe()
