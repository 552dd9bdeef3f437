"""The selector for a prior scan."""

from collections.abc import Callable
from dataclasses import replace

import qt

from ..scene.result import SceneResult
from ..scene.side_by_side import get_prior_to_current_transform
from ..state.parts import Appearance
from .controls import create_combo_box, create_row


class PriorBox:
    """Lists the scene's other studies, and is hidden while there are none."""

    def __init__(
        self, on_compare: Callable[[SceneResult | None], None], on_changed: Callable[[Appearance], None]
    ) -> None:
        self._appearance = Appearance()
        self._candidates: list[SceneResult | None] = []
        self.choice = create_combo_box([], "An earlier scan of this patient. Analyse it first.")
        self.choice.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Fixed)
        self.choice.connect("activated(int)", lambda index: on_compare(self._candidates[index]))
        self.side_by_side = qt.QCheckBox("Side by side")
        self.side_by_side.toolTip = "Show the prior scan in the same plane. The two views move together."
        self.side_by_side.connect(
            "clicked(bool)", lambda is_checked: on_changed(replace(self._appearance, side_by_side=is_checked))
        )
        self.widget = create_row(qt.QLabel("Prior:"), self.choice, self.side_by_side)
        self.widget.layout().setStretchFactor(self.choice, 1)

    def update_from_result(self, result: SceneResult) -> None:
        """List the candidates. If the prior was deleted, its comparison remains and no item is selected."""
        self._appearance, prior = result.appearance, result.prior
        other_results = [other for other in SceneResult.find_all() if other.node is not result.node]
        self._candidates = [None, *other_results]
        self.choice.clear()
        self.choice.addItems(["None", *(other.name for other in other_results)])
        prior_indices = [index for index, other in enumerate(other_results, 1) if prior and other.node is prior.node]
        self.choice.currentIndex = prior_indices[0] if prior_indices else -1 if result.study.prior else 0
        self.side_by_side.enabled = get_prior_to_current_transform(result) is not None
        self.side_by_side.checked = self.side_by_side.enabled and self._appearance.side_by_side
        self.widget.visible = bool(other_results or result.study.prior)
