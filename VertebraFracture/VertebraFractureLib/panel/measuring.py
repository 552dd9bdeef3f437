"""Measuring by hand: dragging the rulers, and adding a vertebra that the mask lacks."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import slicer

from vertebra_fracture.core import HeightSite

from ..scene import rulers
from ..scene.input_nodes import Node
from ..scene.layout import SAGITTAL_VIEW_ID
from ..scene.result import SceneResult, remove_node
from ..state import review
from ..state.measurement_lines import HEIGHTS, LOSS
from ..state.parts import Appearance
from .controls import add_shortcut, create_debounce_timer, create_row, create_tool_button
from .decisions import StudyEdit

_MIN_DRAG_MM = 0.01
_Markups = slicer.vtkMRMLMarkupsNode


class MeasuringBox(slicer.util.VTKObservationMixin):
    """Edits are deferred to the event loop, because a markups widget must not be changed in its own event."""

    def __init__(
        self,
        edit_review: Callable[[StudyEdit], None],
        set_appearance: Callable[[Appearance], None],
        set_status: Callable[[str], None],
    ) -> None:
        super().__init__()
        self._edit_review, self._set_appearance, self._set_status = edit_review, set_appearance, set_status
        self._result: SceneResult
        self._sites: dict[Node, HeightSite] = {}  # of the observed rulers
        self.ruler_observer = slicer.util.VTKObservationMixin()  # only `removeObservers()` releases observed nodes
        self._dragged_node: Node | None = None
        self._placement: tuple[Node, Node] | None = None  # the point being placed, and its study's node
        self._drag_timer = create_debounce_timer(0, self._store_dragged_ruler)
        self._placement_timer = create_debounce_timer(0, self._finish_placement)
        self.measure = create_tool_button("Measure", "Measure this vertebra by hand (M).", self._start_measuring)
        self.reset = create_tool_button("Reset", "Remove your measurements of this vertebra.", self._reset_rulers)
        self.add = create_tool_button("Add…", "Add a vertebra that the mask lacks.", self._start_placement)
        self.remove = create_tool_button(
            "Remove", "Remove this vertebra, which you added.", lambda: edit_review(review.remove_vertebra)
        )
        self.widget = create_row(self.measure, self.reset, self.add, self.remove)
        add_shortcut(self.widget, "M", self._start_measuring)

    def update_from_result(self, result: SceneResult) -> None:
        self._result, finding = result, result.study.vertebrae[result.selected or 0]
        self.reset.visible, self.measure.visible = bool(finding.reader_morphometry), not finding.reader_morphometry
        self.remove.visible = finding.is_added
        sites = {node: site for site, node in rulers.get_ruler_nodes(result).items()}
        if sites != self._sites:
            self._sites = sites
            self.ruler_observer.removeObservers()
            for node in sites:
                self.ruler_observer.addObserver(node, _Markups.PointStartInteractionEvent, self._on_drag_started)
                self.ruler_observer.addObserver(node, _Markups.PointModifiedEvent, self._on_point_moved)
                self.ruler_observer.addObserver(node, _Markups.PointEndInteractionEvent, self._on_drag_ended)

    def _start_measuring(self) -> None:
        appearance = self._result.appearance
        rulers.start_measuring(self._result)
        self._set_appearance(appearance if appearance.lines == HEIGHTS else replace(appearance, lines=LOSS))
        self._set_status("Drag the ends of the rulers in the sagittal view. Only those that you move are stored.")

    def _reset_rulers(self) -> None:
        rulers.stop_measuring(self._result)
        self._edit_review(review.clear_heights)

    def _on_drag_started(self, node: Node, _: str) -> None:
        self._dragged_node = node

    def _on_point_moved(self, node: Node, _: str) -> None:
        if node is self._dragged_node:
            rulers.show_length(node, self._sites[node])

    def _on_drag_ended(self, node: Node, _: str) -> None:
        self._dragged_node = node
        self._drag_timer.start()

    def _store_dragged_ruler(self) -> None:
        node, self._dragged_node = self._dragged_node, None
        if node not in self._sites or not self._result.exists:
            return
        site, ends_ras = self._sites[node], slicer.util.arrayFromMarkupsControlPoints(node)
        ruler = rulers.compute_rulers(self._result).get(site)
        if ruler and np.abs(ends_ras - ruler.ends_ras).max() > _MIN_DRAG_MM:
            self._edit_review(lambda study, index: review.set_height(study, index, site, ends_ras))
        rulers.update_rulers(self._result)  # moves the ruler back if the edit was refused

    def _start_placement(self) -> None:
        if self._placement:
            return
        node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode", "Added vertebra")
        node.SetSaveWithScene(False)
        node.CreateDefaultDisplayNodes()
        node.GetDisplayNode().SetViewNodeIDs([SAGITTAL_VIEW_ID])
        node.GetDisplayNode().SetPointLabelsVisibility(False)
        self._placement, application_logic = (node, self._result.node), slicer.app.applicationLogic()
        application_logic.GetSelectionNode().SetReferenceActivePlaceNodeClassName(node.GetClassName())
        application_logic.GetSelectionNode().SetActivePlaceNodeID(node.GetID())
        interaction = application_logic.GetInteractionNode()
        interaction.SwitchToSinglePlaceMode()
        self.addObserver(interaction, interaction.InteractionModeChangedEvent, self._on_placement_ended)
        self._set_status("Click the centre of the missing body in the sagittal view. A right click cancels.")

    def _on_placement_ended(self, *_: Any) -> None:
        self.removeObservers(self._on_placement_ended)
        self._placement_timer.start()

    def _finish_placement(self) -> None:
        assert self._placement
        (node, study_node), self._placement = self._placement, None
        center_ras = node.GetNumberOfDefinedControlPoints() and tuple(node.GetNthControlPointPositionWorld(0))
        remove_node(node)
        self._set_status("")
        if center_ras and study_node is self._result.node and self._result.exists:
            self._edit_review(lambda study, _: review.add_vertebra(study, center_ras))
