"""The view preset buttons, the key point controls, the overlay switch and the selector for measurement lines."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import qt

from ..scene.result import SceneResult
from ..state.blinding import is_blinded
from ..state.measurement_lines import get_line_modes
from ..state.parts import KEY_POINTS, RESTORED, VIEW_PRESETS, Appearance
from .controls import (
    Widget,
    add_shortcut,
    create_column,
    create_combo_box,
    create_row,
    create_tool_button,
    make_checkable,
)
from .view_pointer import ViewPointer

OVERLAYS_KEY = "H"
_SIZE_RANGE_MM = 0.4, 3.0
_TOOL_TIPS = {
    "Findings": "The segmented vertebrae, coloured by your grade, or else by the model's.",
    "Restored": "Each vertebra inside a shell of its shape before any collapse, as the network restores it.",
    "Point cloud": "The surface points that the network saw.",
    "Key points": "The points from which the network draws each vertebra again. Point at one to inspect it.",
    "Reconstruction": "The vertebrae as the network drew them.",
}


class ViewsBox:
    """Enables the presets whose models exist for the study."""

    def __init__(self, on_changed: Callable[[Appearance], None], on_select: Callable[[int], None]) -> None:
        self.pointer = ViewPointer(on_select, lambda: self.widget.visible and self.widget.enabled)
        self._on_changed = on_changed
        self._appearance = Appearance()
        self.deferred_parts: set[str] = set()  # their nodes are created when they are first shown
        self.buttons = {name: self._create_view_button(name) for name in VIEW_PRESETS}
        self.alone = qt.QCheckBox("Selected only")
        self.alone.toolTip = "Show the selected vertebra alone in 3D, with its lines."
        self.alone.connect("clicked(bool)", lambda is_checked: on_changed(replace(self._appearance, alone=is_checked)))
        self.lines = create_combo_box([], "What the sagittal view shows, on the section where it was measured.")
        self.lines.sizeAdjustPolicy = qt.QComboBox.AdjustToContents
        self.lines.minimumWidth = 90
        self.lines.connect(
            "activated(int)", lambda: on_changed(replace(self._appearance, lines=self.lines.currentText))
        )
        buttons = create_row(*self.buttons.values())
        buttons.layout().setSpacing(1)
        self.overlays = qt.QCheckBox("Overlays")
        self.overlays.toolTip = f"Show outlines, lines and labels on the images ({OVERLAYS_KEY})."
        self.overlays.connect("clicked(bool)", self._toggle_overlays)
        self.morph = self._create_slider(
            "collapse", (0.0, 1.0), "Morph the selected vertebra from its restored shape to the scanned one."
        )
        self.size = self._create_slider("key_point_size_mm", _SIZE_RANGE_MM, "The size of the key points.")
        self._size_row = create_row(qt.QLabel("  Size:"), self.size)
        self._morph_row = create_row(qt.QLabel("Restored"), self.morph, qt.QLabel("Collapsed"))
        self._slider_row = create_row(self._morph_row, self._size_row)
        self._slider_row.layout().setStretchFactor(self._morph_row, 2)
        self._slider_row.layout().setStretchFactor(self._size_row, 1)
        lines_row = create_row(qt.QLabel("Lines:"), self.lines, None, self.overlays, self.alone)
        self.widget = create_column(buttons, self._slider_row, lines_row)
        add_shortcut(self.widget, OVERLAYS_KEY, self._toggle_overlays).autoRepeat = False

    def update_from_result(self, result: SceneResult) -> None:
        self._appearance = appearance = result.appearance
        self.pointer.observe_views(result)
        available_parts = {part for _, part in result.get_parts()} | self.deferred_parts
        for name, button in self.buttons.items():
            button.enabled = available_parts >= VIEW_PRESETS[name].keys()
            button.checked = name == appearance.view_preset
        self.alone.checked, self.overlays.checked = appearance.alone, appearance.overlays
        self.morph.value, self.size.value = round(100 * appearance.collapse), round(100 * appearance.key_point_size_mm)
        self._slider_row.visible = appearance.can_morph and KEY_POINTS in available_parts
        self._morph_row.enabled, self._size_row.visible = RESTORED in available_parts, KEY_POINTS in appearance.shown
        self.lines.enabled = not is_blinded(result.study)
        self.lines.clear()
        self.lines.addItems(get_line_modes(result.study))
        self.lines.setCurrentText(appearance.lines)

    def _toggle_overlays(self) -> None:
        self._on_changed(replace(self._appearance, overlays=not self._appearance.overlays))

    def _create_slider(self, field: str, value_range: tuple[float, float], tool_tip: str) -> Widget:
        """Create a slider for the `Appearance` attribute `field`, in hundredths."""

        def set_value(hundredths: int) -> None:
            if hundredths != round(100 * getattr(self._appearance, field)):
                changes: dict[str, Any] = {field: hundredths / 100}
                self._on_changed(replace(self._appearance, **changes))

        slider = qt.QSlider(qt.Qt.Horizontal)
        slider.setRange(*(round(100 * value) for value in value_range))
        slider.toolTip = tool_tip
        slider.connect("valueChanged(int)", set_value)
        return slider

    def _create_view_button(self, name: str) -> Widget:
        button = create_tool_button(
            name, _TOOL_TIPS[name], lambda: self._on_changed(self._appearance.apply_view_preset(name))
        )
        make_checkable(button)
        button.setSizePolicy(qt.QSizePolicy.Preferred, qt.QSizePolicy.Fixed)
        return button
