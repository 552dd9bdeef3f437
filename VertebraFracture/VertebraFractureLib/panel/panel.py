"""The module's panel, which connects the widgets to the logic and observes the scene."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

import qt
import slicer
import vtk

from vertebra_fracture.core import InputError, Steps, VertebraFractureError
from vertebra_fracture.outputs import wording

from .. import install, saved_studies
from ..logic import Logic, requires_segmentation
from ..scene import STUDY_ATTRIBUTE, mask_editing, visibility
from ..scene.foreign_images import find_foreign_volume
from ..scene.input_nodes import Node
from ..scene.result import SceneResult
from ..state import review
from ..state.parts import Appearance
from ..task_runner import TaskAbortedError, TaskRunner
from .controls import (
    AMBER,
    Widget,
    create_column,
    create_debounce_timer,
    create_form,
    create_label,
    create_node_selector,
    create_row,
    set_background_color,
    set_label_text,
)
from .decisions import DecisionsBox, StudyEdit
from .details import DetailsBox
from .display import DisplayBox
from .exports import ExportsBox
from .findings import FindingsBox
from .image_guard import ImageGuard
from .input_observer import InputObserver
from .inputs import InputsBox
from .label_naming import replace_labels_advice
from .measuring import MeasuringBox
from .note import NoteBox
from .panel_space import PanelSpace
from .prior import PriorBox
from .signing import SigningBox
from .views import ViewsBox
from .welcome import WelcomeBox
from .worklist import WorklistBox

STALE_MESSAGE = (
    "Out of date: the input or its levels have changed. Press Apply; your decisions on unchanged vertebrae are kept."
)


class ResultBox(Protocol):
    """A panel section that displays the current study. To add one, list it in `Panel.boxes`."""

    widget: Widget

    def update_from_result(self, result: SceneResult) -> None:
        """Update the widgets. Called after every change of the study, its selection or its appearance."""


class Panel(slicer.util.VTKObservationMixin):
    """Shows the study that the views display, whether the panel or a script displayed it."""

    def __init__(self) -> None:
        super().__init__()
        self.result: SceneResult | None = None
        self.logic = Logic()
        self.task_runner = TaskRunner(self._on_task_finished)
        self.input_observer = InputObserver(self.logic, self._update_widgets)
        self.inputs = InputsBox(self.start_analysis, self.task_runner.cancel, WelcomeBox(self.launch_task))
        self.logic.progress = lambda text: self.inputs.set_status(f"{text}…")
        self.logic.on_segmented, self.logic.on_result = self._on_segmented, self._on_result
        self._dropped_levels: list[str] = []
        self._is_preparing = False
        self._missing_package_status = ""  # the status text while a saved study awaits an installation

        self.image_guard = ImageGuard(self.inputs, self._update_widgets)
        self.worklist = WorklistBox(self)
        self.prior = PriorBox(self._compare_with_prior, self._set_appearance)
        self.findings = FindingsBox(self._select_vertebra)
        self.decisions = DecisionsBox(self.edit_review)
        self.note = NoteBox(self.edit_review)
        self.measuring = MeasuringBox(self.edit_review, self._set_appearance, self.inputs.set_status)
        self.signing = SigningBox(self, self.worklist)
        self.views = ViewsBox(self._set_appearance, self._select_vertebra)
        self.exports = ExportsBox(self.logic, self.launch_task, self.inputs.set_status)
        self.inputs.advanced.layout().addRow("Report:", self.exports.anonymous)
        self.inputs.advanced.layout().addRow("Send to:", self.exports.destination)
        self.inputs.advanced.layout().addRow("For training:", self.exports.with_ct)
        self.details = DetailsBox()
        self.display = DisplayBox(self._set_appearance)
        self.boxes: list[ResultBox] = [
            self.prior,
            self.findings,
            self.decisions,
            self.note,
            self.measuring,
            self.signing,
            self.views,
            self.exports,
            self.details,
            self.display,
        ]

        self.studies = create_node_selector(["vtkMRMLTextNode"], "The study that the views show.", None)
        self.studies.addAttribute("vtkMRMLTextNode", STUDY_ATTRIBUTE, "true")
        self.studies.setMRMLScene(slicer.mrmlScene)
        self.studies_row = create_form({"Study:": self.studies})
        self.stale = create_label()
        set_background_color(self.stale, AMBER)
        rows = [box.widget for box in self.boxes if box is not self.measuring]
        rows[rows.index(self.note.widget)] = create_row(self.note.widget, self.measuring.widget)
        self.results = create_column(self.stale, *rows)
        end_marker = qt.QWidget()  # unlike the exports, it is never hidden
        end_marker.setFixedHeight(0)
        self.results.layout().insertWidget(self.results.layout().indexOf(self.exports.widget) + 1, end_marker)
        self.footer = create_label()
        self._space = PanelSpace(self.findings.level_table, end_marker, self.footer)
        widgets = (
            self.inputs.widget,
            self.studies_row,
            self.image_guard.widget,
            self.results,
            self.worklist.form,
            self.inputs.advanced,
            None,
            self.footer,
        )
        self.widget = create_column(self.worklist.widget, *widgets)

        scene = slicer.mrmlScene
        self._update_timer = create_debounce_timer(0, self._update_from_scene)
        self.studies.connect("currentNodeIDChanged(QString)", self._on_scene_changed)
        for event in (scene.NodeAddedEvent, scene.NodeRemovedEvent, scene.EndBatchProcessEvent):
            self.addObserver(scene, event, self._on_scene_changed)
        self.addObserver(scene, scene.StartCloseEvent, self._on_scene_closing)
        self._study_observer = slicer.util.VTKObservationMixin()  # only `removeObservers()` releases observed nodes
        self._study_node: Node | None = None  # set even if the study is unreadable
        self._input_nodes: tuple[Node, Node] | None = None
        self._module_panel = (window := slicer.util.mainWindow()) and slicer.util.findChild(window, "ModulePanel")
        if self._module_panel:  # it emits this signal before the next module is entered
            self._module_panel.connect("moduleRemoved(QString)", self._on_module_switching)
        self._update_from_scene()

    def enter(self) -> None:
        self.launch_task(saved_studies.offer_installation)
        self._set_module_active(True)
        if self.result and self.result.exists and not self.image_guard.is_tripped:
            mask_editing.remove_canvas(self.result)
            if not find_foreign_volume(self.result):
                self._select_vertebra(self.result.selected or 0)  # Segment Editor replaces every view's image
        if not install.find_missing_modules(install.ANALYSIS_MODULES):
            self.logic.worker.start()  # loads torch while the user selects the input

    def exit(self) -> None:
        self.note.commit()
        self._set_module_active(False)
        if self.result and self.result.exists:
            mask_editing.select_study_in_editor(self.result)

    def _on_module_switching(self, *_: Any) -> None:
        is_displayed = self.result and self.result.exists and not self.image_guard.is_tripped
        if self.result and is_displayed and slicer.util.selectedModule() == "SegmentEditor":
            mask_editing.select_label_map_in_editor(self.result)
            self.show_result(self.result)  # its input may now be a copy

    def _set_module_active(self, is_active: bool) -> None:
        self.input_observer.set_module_active(is_active)
        self.image_guard.set_module_active(is_active)
        self._space.claim() if is_active else self._space.release()
        self._space.update_from_panel(is_reading=bool(self.result or self.worklist.controller))

    def cleanup(self) -> None:
        self.removeObservers()
        self._study_observer.removeObservers()
        if self._module_panel:
            self._module_panel.disconnect("moduleRemoved(QString)", self._on_module_switching)
        self.task_runner.abort("stopped")
        self._update_timer.stop()  # after the abort, which starts it
        self._set_module_active(False)
        self._space.cleanup()
        self.input_observer.observe_result(None)
        for observer in (self.measuring, self.measuring.ruler_observer, self.signing):
            observer.removeObservers()
        self.image_guard.observe_result(None)
        self.logic.worker.stop()
        self.worklist.cleanup()
        self.views.pointer.remove_observers()
        for selector in (self.studies, self.inputs.source, self.inputs.ct):
            selector.blockSignals(True)
            selector.setMRMLScene(None)

    def start_analysis(self) -> None:
        self.launch_task(self._prepare_analysis)
        for node in filter(None, (self.inputs.source.currentNode(), self.inputs.ct.currentNode())):
            self.task_runner.require_node(node)

    def _prepare_analysis(self) -> Steps[str] | None:
        source, ct, options = self.inputs.source.currentNode(), self.inputs.ct.currentNode(), self.inputs.get_options()
        if not (status := install.ensure_analysis(options.segmenter, requires_segmentation(source, ct))):
            raise TaskAbortedError("nothing was installed, and the analysis cannot run without it")
        return self._run_analysis(self.logic.analyze(source, ct, replace(options, download=status.allow_download)))

    def _run_analysis(self, analysis: Steps[SceneResult]) -> Steps[str]:
        yield from analysis
        dropped_levels = ", ".join(self._dropped_levels)
        return f"Your decision on {dropped_levels} was dropped: the mask changed." if dropped_levels else ""

    def launch_task(self, prepare: Callable[[], Steps[str] | None]) -> None:
        """Call `prepare`, which may show dialogs, and start the task that it returns, if any."""
        if self.task_runner.is_running or self._is_preparing:  # Slicer processes clicks while pip runs
            return
        self.note.commit()
        self._is_preparing = True
        try:
            if steps := prepare():
                self.task_runner.start(steps)
                self._update_widgets()
        except Exception as error:
            self._on_task_finished(error)
        finally:
            self._is_preparing = False

    def _on_task_finished(self, outcome: Any) -> None:
        if isinstance(outcome, VertebraFractureError | TaskAbortedError):
            for note in getattr(outcome, "__notes__", ()):  # the traceback or console output of a failed worker
                logging.error(note)
            message = replace_labels_advice(
                str(outcome), "each label its level below, or choose a Numbering under Advanced"
            )
            self.inputs.set_status(
                message[:1].upper() + message[1:].rstrip(".") + ".", is_error=str(outcome) != "cancelled"
            )
            if "--labels" in str(outcome) and self.worklist.controller is None:
                self.inputs.offer_label_naming()
        elif isinstance(outcome, Exception):
            logging.error("VertebraFracture failed", exc_info=outcome)
            self.inputs.set_status(f"{type(outcome).__name__}: {outcome}", is_error=True)
        else:
            self.inputs.set_status(outcome)
        self._update_widgets()
        self._update_timer.start()

    def _on_segmented(self, source: Node) -> None:
        self.inputs.source.setCurrentNode(source)
        self.task_runner.require_node(source)

    def _on_result(self, result: SceneResult, dropped_levels: list[str]) -> None:
        self._dropped_levels = dropped_levels
        self.task_runner.require_node(result.node)
        self.show_result(result)

    def _on_scene_changed(self, *_: Any) -> None:
        self._update_timer.start()

    def _on_scene_closing(self, *_: Any) -> None:
        self.inputs.set_status("")
        self.task_runner.abort("stopped, because the scene was closed")
        self.show_result(None)

    def _update_from_scene(self) -> None:
        if slicer.mrmlScene.IsBatchProcessing() or self.task_runner.is_running:
            return  # called again when either ends
        saved_studies.migrate_if_installed()
        if self._missing_package_status and saved_studies.is_installed():  # read the study again
            if self.inputs.status.text == self._missing_package_status:
                self.inputs.set_status("")
            self._missing_package_status = ""
            self._observe_study_node(None)
        self.inputs.update_from_scene()
        selected_node, displayed_result = self.studies.currentNode(), SceneResult.find_displayed()
        is_user_selection = (
            selected_node and selected_node is not self._study_node and slicer.mrmlScene.IsNodePresent(self._study_node)
        )
        result = SceneResult(selected_node) if is_user_selection else displayed_result
        if controller := self.worklist.controller:  # never substitute another patient for a removed study
            result = controller.current.nodes.result if controller.current else None
        node = result and result.node
        try:
            if node is not self._study_node or (result and self._input_nodes != (result.source, result.ct)):
                if result and node is not self._study_node:
                    visibility.display_result(result)
                self.show_result(result)
        except InputError as error:
            self.show_result(None)
            self._observe_study_node(node)
            self.inputs.set_status(f"{node and node.GetName()}: {error}.", is_error=True)
            self._missing_package_status = "" if saved_studies.is_installed() else self.inputs.status.text
        self._update_widgets()

    def show_result(self, result: SceneResult | None) -> None:
        """Update the panel from `result`, which the views already display."""
        self.result = result
        self._observe_study_node(result and result.node)
        self.image_guard.observe_result(result)
        if result:
            self.inputs.select_nodes(result.source, result.ct)
        self.input_observer.observe_result(result)
        self._update_widgets()

    def _observe_study_node(self, node: Node | None) -> None:
        """Observe `node`, which a script modifies when it reanalyzes the study or displays another."""
        self._study_observer.removeObservers()
        self._study_node, self._input_nodes = node, None
        if node:
            self._input_nodes = SceneResult(node).source, SceneResult(node).ct
            self._study_observer.addObserver(node, vtk.vtkCommand.ModifiedEvent, self._on_scene_changed)
            self.studies.setCurrentNode(node)

    def _update_widgets(self) -> None:
        result, is_busy = self.result, self.task_runner.is_running
        self.studies.enabled = self.results.enabled = not is_busy
        self.inputs.selector_row.visible = self.exports.training.visible = self.worklist.controller is None
        self.inputs.set_busy(is_busy)
        self.studies_row.visible = self.studies.nodeCount() > 1 and self.worklist.controller is None
        self.findings.visible_levels = (
            open_study.disputed_levels if (open_study := self.worklist.get_open_study(result)) else None
        )
        self.exports.series_files = open_study.loaded.series_files if open_study else ()
        self.views.deferred_parts = open_study.nodes.deferred_parts if open_study else set()
        self.worklist.update_widgets()
        self.results.visible = result is not None and not self.image_guard.is_tripped
        self._space.update_from_panel(is_reading=bool(result or self.worklist.controller))
        self.footer.text = wording.RESEARCH_ONLY
        if result:
            set_label_text(self.stale, STALE_MESSAGE if result.stale else "")
            for box in self.boxes:
                box.update_from_result(result)
            if self.worklist.controller:  # a screened study has its own comparison, and a blinded one must have none
                self.prior.widget.hide()
            controller = self.worklist.controller
            self.decisions.ungradable.enabled = not (controller and controller.worklist.reader.adjudicator)
            model, device = result.study.model, result.study.device.upper()
            self.footer.text += f" Model {model.name}, threshold {model.threshold:.0%}, on {device}."

    def _select_vertebra(self, index: int) -> None:
        if self.result and not self.image_guard.is_tripped:
            visibility.select_vertebra(self.result, index)
            self._update_widgets()

    def _set_appearance(self, appearance: Appearance) -> None:
        if self.result:
            with slicer.util.RenderBlocker():
                if open_study := self.worklist.get_open_study(self.result):
                    open_study.nodes.draw_details(appearance)
                visibility.set_appearance(self.result, appearance)
            self._update_widgets()

    def _compare_with_prior(self, prior: SceneResult | None) -> None:
        def prepare() -> None:
            assert self.result
            self.inputs.set_status("")
            with slicer.util.WaitCursor():
                self.logic.compare_with_prior(self.result, prior)

        self.launch_task(prepare)
        self._update_widgets()

    def edit_review(self, edit: StudyEdit) -> None:
        """Apply `edit` to the study and the selected vertebra, and store or reanalyze the outcome."""

        def prepare() -> Steps[str] | None:
            result = self.result
            assert result
            reviewed = edit(result.study, result.selected or 0)
            if controller := self.worklist.controller:
                controller.record_review(reviewed)
                self.inputs.set_status("")
            elif not review.has_renamed_masks(result.study, reviewed):
                self.logic.store_review(result, reviewed)
                self.inputs.set_status("")
            elif install.ensure_modules(install.ANALYSIS_MODULES):
                return self._run_analysis(self.logic.rename_levels(result, reviewed, self.inputs.get_options()))
            return None

        self.launch_task(prepare)
        self._update_widgets()
