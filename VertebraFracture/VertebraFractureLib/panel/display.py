"""Visibility, opacity and coloring of the models."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import qt

from ..scene.key_points import get_colorings
from ..scene.result import SceneResult
from ..state import parts
from ..state.parts import KEY_POINT_COLORINGS, VERTEBRA_COLORINGS, Appearance
from .controls import Widget, create_combo_box, create_section


class DisplayBox:
    """A check box and an opacity slider for each model part."""

    def __init__(self, on_changed: Callable[[Appearance], None]) -> None:
        self._on_changed = on_changed
        self._appearance, self._colorings = Appearance(), list(KEY_POINT_COLORINGS)
        self.widget = create_section("Display", collapsed=True)
        grid = qt.QGridLayout(self.widget)
        grid.setVerticalSpacing(2)
        self.check_boxes, self.opacity_sliders = {}, {}
        for row, part in enumerate(parts.MODELS):
            self.check_boxes[part], self.opacity_sliders[part] = (
                self._create_check_box(part),
                self._create_opacity_slider(part),
            )
            grid.addWidget(self.check_boxes[part], row, 0)
            grid.addWidget(self.opacity_sliders[part], row, 1)
        self.probability = create_combo_box(
            list(VERTEBRA_COLORINGS.values()),
            "The shape probability is the network's alone, without the measured heights.",
        )
        self.probability.connect(
            "activated(int)", lambda index: self._change_appearance(probability=list(VERTEBRA_COLORINGS)[index])
        )
        self.coloring = create_combo_box([], "An index marks the same place on every vertebra.")
        self.coloring.connect(
            "activated(int)", lambda index: self._change_appearance(key_point_coloring=self._colorings[index])
        )
        for row, (text, combo_box) in enumerate(
            (("Vertebrae by:", self.probability), ("Key points by:", self.coloring))
        ):
            grid.addWidget(qt.QLabel(text), len(parts.MODELS) + row, 0)
            grid.addWidget(combo_box, len(parts.MODELS) + row, 1)

    def update_from_result(self, result: SceneResult) -> None:
        self._appearance = appearance = result.appearance
        for part in parts.MODELS:
            self.check_boxes[part].checked = self.opacity_sliders[part].enabled = part in appearance.shown
            self.opacity_sliders[part].value = round(100 * appearance.opacity[part])
        self.probability.currentIndex = list(VERTEBRA_COLORINGS).index(appearance.probability)
        self.probability.enabled = any(finding.shape_probability is not None for finding in result.study.vertebrae)
        self._colorings = colorings = get_colorings(result)
        self.coloring.clear()
        self.coloring.addItems([KEY_POINT_COLORINGS[name] for name in colorings])
        self.coloring.setCurrentText(KEY_POINT_COLORINGS[appearance.key_point_coloring])

    def _change_appearance(self, **changes: Any) -> None:
        self._on_changed(replace(self._appearance, **changes))

    def _create_check_box(self, part: str) -> Widget:
        check_box = qt.QCheckBox(part.capitalize())
        check_box.connect(
            "clicked(bool)", lambda is_checked: self._on_changed(self._appearance.toggle_part(part, is_checked))
        )
        return check_box

    def _create_opacity_slider(self, part: str) -> Widget:
        def set_opacity(percent: int) -> None:
            if percent != round(100 * self._appearance.opacity[part]):
                self._change_appearance(opacity=self._appearance.opacity | {part: percent / 100})

        slider = qt.QSlider(qt.Qt.Horizontal)
        slider.setRange(5, 100)
        slider.toolTip = "Opacity"
        slider.connect("valueChanged(int)", set_opacity)
        return slider
