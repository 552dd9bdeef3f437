"""The training module's panel: run each step through the headless script, and watch it."""

from pathlib import Path
from typing import Any

import ctk
import qt
import slicer

from vertebra_fracture.core import InputError, Listener, Steps, Worker, WorkerOptions
from vertebra_fracture_train.common import find_missing_packages
from VertebraFractureLib.panel import controls
from VertebraFractureLib.task_runner import TaskAbortedError, TaskRunner

from .command_panel import CommandPanel
from .progress_view import ProgressView
from .project import FOLD_COUNT, TrainingProject

STEPS = {  # the caption and the tooltip of each command
    "prepare": ("Prepare", "Measure the masks and store them as a data set."),
    "pretrain": ("Pre-train", "Optional: learn shapes from scratch, without grades. This can take hours."),
    "fit": ("Fit", "Learn from the grades. Without pre-training, the built-in model is adapted."),
    "evaluate": ("Evaluate", f"Score the model on the test masks. Without them, cross-validate in {FOLD_COUNT} folds."),
}
_REFRESH_INTERVAL_MS = 2000
_MAX_LOG_LINES = 2000


class TrainingPanel:
    """Runs one step at a time in a background process, which ends with Slicer."""

    def __init__(self, script: Path) -> None:
        self._script, self._run_directory = str(script), Path()
        self.worker = Worker(WorkerOptions(temporary_directory=slicer.app.temporaryPath))
        self.task_runner = TaskRunner(self._on_finished)
        self.masks = _create_path_edit("Vertebra masks, or a cohort that has been read.")
        self.grades = _create_path_edit("A CSV or xlsx table. Default: grades.csv among the masks.", is_directory=False)
        self.test_masks = _create_path_edit("Optional: masks of other patients, to evaluate on.")
        self.directory = _create_path_edit("Receives the data set, the runs, the model and the evaluation.")
        self.options = qt.QLineEdit()
        self.options.placeholderText = "Optional, such as --steps 2000 --device cpu"
        self.buttons = {step: self._create_step_button(step) for step in STEPS}
        self.cancel = controls.create_button("Cancel", "Stop. The same step resumes later.", self.task_runner.cancel)
        self.use_model = controls.create_button("Use this model", "Analyse with the fitted model.", self._use_model)
        self.status, self.log = controls.create_label(), qt.QPlainTextEdit()
        self.log.readOnly, self.log.maximumBlockCount = True, _MAX_LOG_LINES
        self.log.setLineWrapMode(qt.QPlainTextEdit.NoWrap)
        self.log.setFont(qt.QFontDatabase.systemFont(qt.QFontDatabase.FixedFont))
        self.progress = ProgressView(Path(slicer.app.temporaryPath) / "vertebra-fracture-loss.png")
        terminal_section = controls.create_section("Commands for a terminal", collapsed=True)
        self.commands = CommandPanel(qt.QVBoxLayout(terminal_section), script)
        rows = {
            "Masks:": self.masks,
            "Grades:": self.grades,
            "Test masks:": self.test_masks,
            "Output:": self.directory,
            "Options:": self.options,
        }
        self.widget = controls.create_column(
            controls.create_form(rows),
            controls.create_row(*self.buttons.values(), self.cancel),
            *(self.status, self.use_model, self.progress.widget, self.log, terminal_section),
            stretch_widget=self.log,
        )
        self._refresh_timer = qt.QTimer()
        self._refresh_timer.connect("timeout()", self._refresh_progress)
        self._set_status("Choose the masks and an output directory, then press the buttons from left to right.")

    def cleanup(self) -> None:
        self.task_runner.abort("stopped")
        self.worker.stop()

    def get_project(self) -> TrainingProject:
        """Return the user's choices. Raises InputError if there is no output directory."""
        if not self.directory.currentPath:
            raise InputError("choose an output directory")
        masks, grades, test_masks = (edit.currentPath for edit in (self.masks, self.grades, self.test_masks))
        return TrainingProject(Path(self.directory.currentPath), masks, grades, test_masks, self.options.text)

    def start_step(self, step: str) -> None:
        """Start one of STEPS, after offering to install what training needs."""
        try:
            project = self.get_project()
            commands = project.build_commands(step)
        except InputError as error:
            return self._on_finished(error)
        if missing := ", ".join(requirement.name for requirement in find_missing_packages()):
            if not slicer.util.confirmOkCancelDisplay(f"Training needs the Python packages {missing}. Install them?"):
                return self._on_finished(TaskAbortedError("nothing was installed"))
            commands[0].insert(0, "--install-packages")
        self.progress.clear()
        self.task_runner.start(self._run_commands(commands, STEPS[step][0]))
        if run_directory := project.get_run_directory(step):
            self._run_directory = run_directory
            self._refresh_timer.start(_REFRESH_INTERVAL_MS)
        self._set_status(f"{STEPS[step][0]} is running…")

    def _create_step_button(self, step: str) -> Any:
        return controls.create_button(*STEPS[step], lambda: self.start_step(step))

    def _run_commands(self, commands: list[list[str]], caption: str) -> Steps[str]:
        lines: list[str] = []

        def show_line(line: str) -> None:
            if not self.progress.update_from_line(line):
                lines[:] = [line]
                self.log.appendPlainText(line)

        for arguments in commands:
            job = f"{__package__}.script_job:run_script"
            if (yield from self.worker.submit_job(job, self._script, arguments, listener=Listener(show_line))):
                raise InputError(f"{caption} failed: {''.join(lines).partition('error: ')[2] or 'see the log'}")
        return f"{caption} has finished."

    def _on_finished(self, outcome: Any) -> None:
        self.worker.stop()  # frees the memory of the GPU too
        self.progress.bar.visible = False
        if self._refresh_timer.active:
            self._refresh_timer.stop()
            self._refresh_progress()
        text = str(outcome)
        self._set_status(text[:1].upper() + text[1:], not isinstance(outcome, str | TaskAbortedError))

    def _refresh_progress(self) -> None:
        self.progress.update_from_run(self._run_directory)

    def _set_status(self, text: str, is_error: bool = False) -> None:
        is_running = self.task_runner.is_running
        controls.set_label_text(self.status, text)
        controls.set_background_color(self.status, controls.RED if is_error else None)
        for button in self.buttons.values():
            button.enabled = not is_running
        self.cancel.visible = is_running
        has_model = bool(self.directory.currentPath) and self.get_project().model_path.is_file()
        self.use_model.visible = has_model and not is_running

    def _use_model(self) -> None:
        slicer.util.getModuleWidget("VertebraFracture").select_model(self.get_project().model_path)
        slicer.util.selectModule("VertebraFracture")


def _create_path_edit(tool_tip: str, is_directory: bool = True) -> Any:
    widget = ctk.ctkPathLineEdit()
    widget.toolTip = tool_tip
    if is_directory:
        widget.filters = ctk.ctkPathLineEdit.Dirs
    return widget
