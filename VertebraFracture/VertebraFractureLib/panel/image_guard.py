"""Keep a study's findings from standing beside an image that may be another patient's."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import slicer

from vertebra_fracture.core import InputError

from ..scene import foreign_images, plot, visibility
from ..scene.identity import format_patient_caption, get_dicom_item
from ..scene.input_nodes import Node, get_corners_ras, get_segmented_ct
from ..scene.result import SceneResult
from ..scene.source_visibility import hide_segmentations
from .controls import (
    AMBER,
    create_button,
    create_column,
    create_debounce_timer,
    create_label,
    set_background_color,
)
from .inputs import InputsBox


class ImageGuard(slicer.util.VTKObservationMixin):
    """Hides the study while the views show another image. `widget` then replaces the findings in the panel."""

    def __init__(self, inputs: InputsBox, on_changed: Callable[[], None]) -> None:
        super().__init__()
        self._inputs, self._on_changed = inputs, on_changed
        self._result: SceneResult | None = None
        self._foreign_node: Node | None = None
        self._is_module_active = False
        self._timer = create_debounce_timer(0, self._check_views)
        self.message = create_label()
        set_background_color(self.message, AMBER)
        self.show_study = create_button("Show that study again", "Put its own images back.", self._show_study)
        self.widget = create_column(self.message, self.show_study)
        self.widget.visible = False
        inputs.ct.connect("currentNodeIDChanged(QString)", self._on_ct_selected)

    @property
    def is_tripped(self) -> bool:
        """Whether the study is hidden."""
        return self._foreign_node is not None

    def observe_result(self, result: SceneResult | None) -> None:
        """Guard `result`, which the views display, in place of the previous study."""
        self._result, self._foreign_node, self.widget.visible = result, None, False
        self.removeObservers()
        if result:
            self._remove_foreign_images(result)
            for event in (slicer.mrmlScene.NodeAddedEvent, slicer.mrmlScene.EndBatchProcessEvent):
                self.addObserver(slicer.mrmlScene, event, self._schedule_check)
            self.addObserver(slicer.mrmlScene, slicer.mrmlScene.NodeRemovedEvent, self._schedule_check)
            for node in foreign_images.get_composite_nodes():
                self.addObserver(node, "ModifiedEvent", self._schedule_check)

    def set_module_active(self, is_active: bool) -> None:
        """Record whether the module is the active one. In other modules, segmentations are the user's to show."""
        self._is_module_active = is_active
        if is_active and self._result and not foreign_images.find_foreign_volume(self._result):
            hide_segmentations()
        self._timer.start()

    def _remove_foreign_images(self, result: SceneResult) -> None:
        foreign_images.clear_foreign_volumes(result)
        if self._is_module_active:
            hide_segmentations()

    def _schedule_check(self, *_: Any) -> None:
        self._timer.start()

    def _check_views(self) -> None:
        result, displayed = self._result, SceneResult.find_displayed()
        if not (result and displayed and displayed.node is result.node) or slicer.mrmlScene.IsBatchProcessing():
            return  # the panel is about to follow the scene
        node = foreign_images.find_foreign_volume(result)
        if node is None and (self._is_module_active or self.is_tripped):
            node = foreign_images.find_foreign_segmentation(result)
        if node is self._foreign_node:
            return
        self._foreign_node, self.widget.visible = node, node is not None
        if node:
            visibility.hide_result(result)
            plot.hide_plot()
            self.message.text = (
                f"The views show {node.GetName()}, so the findings of another study are hidden: "
                f"{format_patient_caption(result)}."
            )
        else:
            visibility.display_result(result)
        self._on_changed()

    def _show_study(self) -> None:
        if result := self._result:
            self._remove_foreign_images(result)
            self._inputs.select_nodes(result.source, result.ct)
            self._check_views()

    def _on_ct_selected(self) -> None:
        """Show the chosen CT, and replace a chosen mask that belongs to another CT."""
        ct, source, result = self._inputs.ct.currentNode(), self._inputs.source.currentNode(), self._result
        if ct is None or slicer.mrmlScene.IsBatchProcessing():
            return
        if source and _belongs_to_other_ct(source, ct):
            sources = [other.source for other in SceneResult.find_all() if other.ct is ct]
            self._inputs.source.setCurrentNode(sources[-1] if sources else None)
        if result and result.exists and ct is not result.source and (self.is_tripped or ct is not result.ct):
            slicer.app.applicationLogic().GetSelectionNode().SetActiveVolumeID(ct.GetID())
            slicer.app.applicationLogic().PropagateBackgroundVolumeSelection()


def _belongs_to_other_ct(source: Node, ct: Node) -> bool:
    """Return whether `source` is of another DICOM study, was analyzed with another CT, or lies outside `ct`."""
    result = SceneResult.find_by_source(source)
    own_ct = (result and result.ct) or get_segmented_ct(source)
    own_item, item = get_dicom_item(own_ct or source, "Study"), get_dicom_item(ct, "Study")
    if own_item and item:
        return own_item != item
    if own_ct or not result:
        return own_ct not in (None, ct)
    with suppress(InputError):  # an empty volume or an unreadable study; Apply reports it
        corners_ras, centers_ras = get_corners_ras(ct), np.array([finding.center_ras for finding in result.study])
        return not ((centers_ras > corners_ras.min(0)) & (centers_ras < corners_ras.max(0))).all(1).any()
    return False
