"""The worklist section of the panel."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import ctk
import qt
import slicer

from vertebra_fracture import AnalysisOptions
from vertebra_fracture.cohort import CATEGORY_DESCRIPTIONS, Decision
from vertebra_fracture.core import Finding, InputError, Steps
from vertebra_fracture.outputs import check_writable, format_sentence, join_names

from .. import install
from ..logic import Logic
from ..scene.result import SceneResult
from ..task_runner import TaskAbortedError, TaskRunner
from ..worklist.controller import OpenStudy, WorklistController
from ..worklist.preloader import WorklistPreloader
from ..worklist.worklist import StatusFilter, Worklist
from .controls import (
    AMBER,
    Widget,
    add_shortcut,
    create_button,
    create_column,
    create_combo_box,
    create_debounce_timer,
    create_form,
    create_label,
    create_row,
    create_section,
    create_tool_button,
    set_background_color,
    set_label_text,
)
from .decisions import StudyEdit
from .image_guard import ImageGuard
from .input_observer import InputObserver
from .inputs import InputsBox
from .screening import ScreeningBox

_CATEGORIES = [None, *(category for category in CATEGORY_DESCRIPTIONS if category != "failed")]
_DIRECTORY_SETTING, _BLIND_SETTING = "VertebraFracture/Cohort", "VertebraFracture/Blind"  # QSettings keys
READER_SETTING = "VertebraFracture/Reader"
_PRELOAD_DELAY_MS = 400
_MIN_READER_WIDTH_PX = 60


class ParentPanel(Protocol):
    """The members of `Panel` that the worklist and signing use."""

    result: SceneResult | None
    logic: Logic
    inputs: InputsBox
    task_runner: TaskRunner
    input_observer: InputObserver
    image_guard: ImageGuard

    def launch_task(self, prepare: Callable[[], Steps[str] | None]) -> None: ...
    def show_result(self, result: SceneResult | None) -> None: ...
    def edit_review(self, edit: StudyEdit) -> None: ...


class WorklistBox:
    """`form` opens a worklist. `widget` then shows the reading controls in place of the panel's inputs."""

    def __init__(self, panel: ParentPanel) -> None:
        self.controller: WorklistController | None = None
        self._panel = panel
        self._rows: object = None  # the rows that the combo box lists
        self._is_navigating = False  # the running task only changes the study or the filters, so it can be replaced
        self._has_shown_notices = False
        self.screening = ScreeningBox(self._get_screening_request, self._append_screened_studies)
        self.form, self.reading = self._create_open_form(), self._create_reading_controls()
        self._preloader = WorklistPreloader()
        self._preload_timer = create_debounce_timer(_PRELOAD_DELAY_MS, self._preload_worklist)
        for widget, signal in (
            (self.form, "contentsCollapsed(bool)"),
            (self.directory, "currentPathChanged(QString)"),
            (self.reader, "textChanged(QString)"),
            (self.blind, "toggled(bool)"),
            (self.adjudicator, "toggled(bool)"),
        ):
            widget.connect(signal, lambda *_: self._preload_timer.start())
        self.widget = create_column(self.screening.widget, self.reading)
        add_shortcut(self.reading, "Shift+N", lambda: self.next.click()).autoRepeat = False
        add_shortcut(self.reading, "Shift+P", lambda: self.previous.click()).autoRepeat = False

    def get_open_study(self, result: SceneResult | None) -> OpenStudy | None:
        """Return the worklist's open study if it is `result`, or else None."""
        current = self.controller and self.controller.current
        return current if current and result and current.nodes.result.node is result.node else None

    def update_widgets(self) -> None:
        """Update the controls. Called after every change of the panel."""
        controller, result, is_busy = self.controller, self._panel.result, self._panel.task_runner.is_running
        self.form.visible, self.reading.visible = controller is None, controller is not None
        self.form.enabled = not is_busy
        if controller is None:
            return
        worklist, current = controller.worklist, self.get_open_study(result)
        self._update_study_list(controller)
        self.count_label.text = f"{len(worklist.remaining):,} of {len(worklist.rows):,} left"
        self.category.currentIndex = _CATEGORIES.index(worklist.category)
        self.status_filter.setCurrentText(str(worklist.status_filter))
        self.close.text = "Cancel" if is_busy else "Close"
        self.previous.enabled = self.next.enabled = not is_busy
        for combo_box in (self.studies, self.category, self.status_filter):
            combo_box.enabled = not is_busy or self._is_navigating
        self.apply.visible, self.apply.enabled = bool(current and result and result.stale), not is_busy
        if current and result:
            finding = result.study.vertebrae[result.selected or 0]
        warnings = _format_warnings(current, controller.get_outdated_decisions()) if current else ""
        other_readings = (
            _format_other_readings(worklist, current, finding)
            if current and result and not self._panel.image_guard.is_tripped
            else ""
        )
        set_label_text(self.warnings_label, warnings)
        set_label_text(self.other_readings_label, other_readings)

    def cleanup(self) -> None:
        """Stop the background processes, leaving the scene unchanged."""
        self.screening.cleanup()
        self._preload_timer.stop()
        self._preloader.stop()
        if self.controller:
            self.controller.loader.stop()

    def _get_screening_request(self) -> tuple[str, AnalysisOptions]:
        return self.directory.currentPath, self._panel.inputs.get_options(with_label_names=False)

    def _append_screened_studies(self) -> None:
        controller = self.controller
        if controller and not self._panel.task_runner.is_running and controller.worklist.append_new_studies():
            self.update_widgets()
            if controller.row < 0:  # the list was empty
                self._go_to_row(0)

    def _preload_worklist(self) -> None:
        directory, is_form_open = self.directory.currentPath, not (self.form.collapsed or self.controller)
        if directory and is_form_open and not install.find_missing_modules(install.FILE_IO_MODULES):
            self._preloader.preload_worklist(
                Path(directory), self.reader.text.strip(), self.blind.checked, self.adjudicator.checked
            )
        else:
            self._preloader.stop()

    def _prepare_open(self) -> Steps[str]:
        directory, name = self.directory.currentPath, self.reader.text.strip()
        if not directory:
            raise InputError("choose a directory of results, or screen a directory of scans first")
        if not install.ensure_modules(install.FILE_IO_MODULES):
            raise TaskAbortedError("nothing was installed, and the scans cannot be read without it")
        self._preload_timer.stop()
        store, loader = self._preloader.take_cohort(Path(directory))
        try:
            check_writable(store.directory)
            worklist = Worklist(store, name, self.blind.checked, self.adjudicator.checked)
        except BaseException:
            loader.stop()
            raise
        blind = "true" if self.blind.checked else ""
        for key, value in ((_DIRECTORY_SETTING, directory), (READER_SETTING, name), (_BLIND_SETTING, blind)):
            qt.QSettings().setValue(key, value)
        self.controller = WorklistController(worklist, loader, self._panel.logic, self._panel.show_result)
        self.category.visible = not worklist.reader.blind
        self.status_filter.clear()
        status_filters = (StatusFilter.UNREAD, StatusFilter.ALL) if worklist.reader.adjudicator else StatusFilter
        self.status_filter.addItems(list(map(str, status_filters)))
        self.reader_label.text = name + ", blind" * bool(blind) + ", adjudicating" * worklist.reader.adjudicator
        self._has_shown_notices = False
        return self._run_navigation(self.controller.apply_filters(None, StatusFilter.UNREAD, self.update_widgets))

    def _close_worklist(self, controller: WorklistController) -> Steps[str] | None:
        controller.close()
        self.controller = self._rows = None
        self._panel.inputs.set_status("")
        self._panel.show_result(None)
        should_update = controller.worklist.has_recorded and install.ensure_modules(install.REPORT_MODULES)
        return controller.update_overview() if should_update else None

    def _close_or_cancel(self) -> None:
        if self._panel.task_runner.is_running:
            self._panel.task_runner.cancel()
        else:
            self._leave_study(self._close_worklist)

    def _leave_study(self, navigate: Callable[[WorklistController], Steps[str] | None]) -> None:
        """Run `navigate` after confirming the loss of unsaved mask edits. Decisions are already on disk."""

        def prepare() -> Steps[str] | None:
            controller, result = self.controller, self._panel.result
            assert controller
            is_verified = result and self.get_open_study(result) and not result.stale
            may_be_edited = not is_verified or self._panel.input_observer.is_checking
            question = "You have edited the mask and not pressed Apply. Throw the edits away?"
            if may_be_edited and controller.has_unsaved_edits() and not slicer.util.confirmOkCancelDisplay(question):
                self.update_widgets()
                return None
            steps = navigate(controller)
            return self._run_navigation(steps) if steps and self.controller else steps

        if self._is_navigating:
            self._panel.task_runner.abort("cancelled")
        self._panel.launch_task(prepare)

    def _run_navigation(self, steps: Steps[str]) -> Steps[str]:
        """Run `steps` with the list and the filters enabled. The first status after opening includes the notices."""
        assert self.controller
        self._is_navigating = True
        try:
            self.update_widgets()
            status = yield from self._run_with_focus(steps)
        finally:
            self._is_navigating = False
        notices = "" if self._has_shown_notices else _format_notices(self.controller.worklist)
        self._has_shown_notices = True
        return f"{status} {notices}".strip()

    def _run_with_focus(self, steps: Steps[str]) -> Steps[str]:
        """Run `steps` after moving the focus away from any field that would consume the shortcut keys."""
        self.reading.setFocus()
        return (yield from steps)

    def _apply_filters(self) -> None:
        category, status_filter = _CATEGORIES[self.category.currentIndex], StatusFilter(self.status_filter.currentText)
        self._leave_study(lambda controller: controller.apply_filters(category, status_filter, self.update_widgets))

    def _go_to_adjacent(self, direction: int) -> None:
        self._leave_study(lambda controller: controller.go_to_adjacent(direction))

    def _go_to_row(self, row: int) -> None:
        self._leave_study(lambda controller: controller.go_to_row(row))

    def _prepare_reanalysis(self) -> Steps[str]:
        assert self.controller
        if not install.ensure_modules(install.ANALYSIS_MODULES + install.REPORT_MODULES):
            raise TaskAbortedError("nothing was installed, and the analysis cannot run without it")
        return self._run_with_focus(self.controller.reanalyze_study(self._panel.inputs.get_options()))

    def _update_study_list(self, controller: WorklistController) -> None:
        worklist = controller.worklist
        if self._rows is not worklist.rows:
            self._rows = worklist.rows
            self.studies.clear()
            self.studies.addItems([worklist.format_caption(study) for study in worklist.rows])
        for row in {self.studies.currentIndex, controller.row} - {-1}:
            self.studies.setItemText(row, worklist.format_caption(worklist.rows[row]))
        self.studies.currentIndex = controller.row

    def _create_open_form(self) -> Widget:
        settings = qt.QSettings()
        self.directory = ctk.ctkPathLineEdit()
        self.directory.filters = ctk.ctkPathLineEdit.Dirs
        self.directory.currentPath = settings.value(_DIRECTORY_SETTING, "")
        self.reader = qt.QLineEdit(settings.value(READER_SETTING, ""))
        self.directory.toolTip = "The cohort: written by Screen a directory, or by vertebra-fracture batch."
        self.reader.placeholderText = "Your name"
        self.blind = qt.QCheckBox("Blind")
        self.blind.checked = bool(settings.value(_BLIND_SETTING, ""))
        self.blind.toolTip = "Hide the model's findings and order, and other readers' grades, until you sign a study."
        self.adjudicator = qt.QCheckBox("Adjudicator")
        self.adjudicator.toolTip = "See only the levels on which readers differ. Your grade is final."
        self.open = create_button("Open", "Read this cohort.", lambda: self._panel.launch_task(self._prepare_open))
        reader = create_row(self.reader, self.blind, self.adjudicator, self.open)
        rows = {"Scans:": self.screening.form_row, "Results:": self.directory, "Reader:": reader}
        return create_form(rows, create_section("Worklist", collapsed=True))

    def _create_reading_controls(self) -> Widget:
        self.previous = create_tool_button("Back", "The study before (Shift+P)", lambda: self._go_to_adjacent(-1))
        self.next = create_tool_button("Next study", "Without signing (Shift+N)", lambda: self._go_to_adjacent(1))
        self.close = create_tool_button("Close", "All decisions are saved already.", self._close_or_cancel)
        self.studies = create_combo_box([], "The studies that pass the filters.")
        self.studies.sizeAdjustPolicy = qt.QComboBox.AdjustToMinimumContentsLengthWithIcon  # measures no items
        self.studies.setSizePolicy(qt.QSizePolicy.Expanding, qt.QSizePolicy.Fixed)
        self.studies.placeholderText = "Choose a study"
        self.studies.view().uniformItemSizes = True
        self.studies.connect("activated(int)", self._go_to_row)
        descriptions = "\n".join(f"{name}: {CATEGORY_DESCRIPTIONS[name]}" for name in _CATEGORIES if name)
        self.category = create_combo_box([(name or "any category").capitalize() for name in _CATEGORIES], descriptions)
        self.status_filter = create_combo_box([], "Unread: still to be signed by you.")
        for combo_box in (self.category, self.status_filter):
            combo_box.connect("activated(int)", self._apply_filters)
        self.count_label, self.reader_label = create_label(), create_label()
        self.warnings_label, self.other_readings_label = create_label(), create_label()
        self.count_label.wordWrap = self.reader_label.wordWrap = False
        self.reader_label.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Preferred)
        self.reader_label.minimumWidth = _MIN_READER_WIDTH_PX
        set_background_color(self.warnings_label, AMBER)

        self.apply = create_button(
            "Apply", "Keep the mask, and analyse it.", lambda: self._panel.launch_task(self._prepare_reanalysis)
        )
        filters = create_row(self.reader_label, self.category, self.status_filter, self.count_label)
        filters.layout().setStretchFactor(self.reader_label, 1)
        navigation_row = create_row(self.previous, self.studies, self.next, self.close)
        return create_column(filters, navigation_row, self.apply, self.warnings_label, self.other_readings_label)


def _format_notices(worklist: Worklist) -> str:
    """Return the number of studies that `batch` failed on, and the warnings about the readers' files."""
    failed_count = len(worklist.cohort.studies) - len(worklist.cohort.screened_studies)
    notices = [f"not listed, because batch failed on them: {failed_count}"] if failed_count else []
    return " ".join(map(format_sentence, notices + worklist.readings.warnings))


def _format_warnings(current: OpenStudy, outdated: list[Decision]) -> str:
    texts = [current.loaded.ct_warning]
    if outdated:
        decisions_text = join_names(f"{decision.level} ({_format_decision(decision)})" for decision in outdated)
        texts.append(f"the mask has changed since you decided on {decisions_text}")
    return " ".join(format_sentence(text) for text in texts if text)


def _format_other_readings(worklist: Worklist, current: OpenStudy, finding: Finding) -> str:
    """Return the other readers' decisions on `finding`, and the disputed levels."""
    readings = worklist.get_other_readings(current.entry)
    if not readings:
        return ""
    decisions = [
        f"{reading.reader}: {_format_decision(decision)}"
        for reading in readings
        if (decision := reading.find_decision(finding))
    ]
    disputed = worklist.get_disputed_levels(current.entry)
    names = [vertebra.name for vertebra in current.nodes.result.study.vertebrae if vertebra.level in disputed]
    text = f"{finding.name} by {'; '.join(decisions)}." if decisions else f"No other reader has graded {finding.name}."
    return f"{text} Disputed: {join_names(names)}." if names else text


def _format_decision(decision: Decision) -> str:
    review = decision.review
    if review.grade is not None:
        return " ".join(filter(None, [f"grade {review.grade}", review.shape, review.acuity]))
    if review.deformity or review.ungradable:
        return "deformity" if review.deformity else "ungradable"
    return f"named {review.level}" if review.level else "no grade"
