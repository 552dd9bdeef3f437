"""Runs `batch` from the worklist's form. It has its own process, so that reading can begin meanwhile."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import ctk
import qt
import slicer

from vertebra_fracture import AnalysisOptions
from vertebra_fracture.core import InputError, Listener, Steps
from vertebra_fracture.outputs import format_sentence

from .. import install
from ..task_runner import TaskAbortedError, TaskRunner
from ..worker.client import create_worker
from ..worklist import jobs
from .controls import (
    RED,
    create_button,
    create_column,
    create_label,
    create_row,
    create_tool_button,
    set_background_color,
    set_label_text,
)


class ScreeningBox:
    """`form_row` chooses the scans and starts. `widget` shows the progress, also while a worklist is open."""

    def __init__(self, get_request: Callable[[], tuple[str, AnalysisOptions]], on_progress: Callable[[], None]) -> None:
        """`get_request` returns the results directory and the options. `on_progress` follows each finished study."""
        self._get_request, self._on_progress = get_request, on_progress
        self.worker = create_worker(slicer.app.temporaryPath, warm_up=False)
        self.task_runner = TaskRunner(self._on_finished)
        self.scans = ctk.ctkPathLineEdit()
        self.scans.filters = ctk.ctkPathLineEdit.Dirs
        self.scans.toolTip = "CTs or masks, at any depth. Studies that are already in the results are not redone."
        self.start = create_button("Screen a directory", "Analyse all these scans into the results.", self._start)
        self.form_row = create_row(self.scans, self.start)
        self.status, self.progress_bar = create_label(), qt.QProgressBar()
        self.cancel = create_tool_button("Cancel", "Finished studies are kept.", self.task_runner.cancel)
        self._progress_row = create_row(self.progress_bar, self.cancel)
        self.widget = create_column(self.status, self._progress_row)
        self._set_status("")

    def cleanup(self) -> None:
        self.task_runner.abort("stopped")
        self.worker.stop()

    def _start(self) -> None:
        self.start.enabled = False  # Slicer processes clicks while pip runs
        try:
            results, options = self._get_request()
            if not (self.scans.currentPath and results):
                raise InputError("choose the directory of scans, and a directory for the results")
            if not (status := install.ensure_analysis(options.segmenter, needs_segmenter=bool(options.segmenter))):
                raise TaskAbortedError("nothing was installed, and the scans cannot be screened without it")
        except (InputError, TaskAbortedError) as error:
            return self._on_finished(error)
        options = replace(options, download=status.allow_download)
        self.progress_bar.setRange(0, 0)
        self.task_runner.start(self._screen(Path(self.scans.currentPath), Path(results), options))
        self._set_status("Finding the studies…")

    def _screen(self, scans: Path, results: Path, options: AnalysisOptions) -> Steps[str]:
        warnings: list[str] = []
        listener = Listener(self._show_progress, warnings.append)
        summary = yield from self.worker.submit_job(jobs.screen_directory, scans, results, options, listener=listener)
        return " ".join(map(format_sentence, [summary, *warnings]))

    def _show_progress(self, message: str) -> None:
        words = message.split()
        if len(words) > 2 and words[0].isdecimal() and words[2].isdecimal():  # "3 of 20 studies"
            self.progress_bar.setRange(0, int(words[2]))
            self.progress_bar.setValue(int(words[0]))
            self._on_progress()
        self._set_status(f"Screening: {message}. You can open the worklist and begin reading.")

    def _on_finished(self, outcome: Any) -> None:
        self.worker.stop()
        self._set_status(format_sentence(str(outcome)), not isinstance(outcome, str | TaskAbortedError))
        self._on_progress()

    def _set_status(self, text: str, is_error: bool = False) -> None:
        set_label_text(self.status, text)
        set_background_color(self.status, RED if is_error else None)
        self.widget.visible, self._progress_row.visible = bool(text), self.task_runner.is_running
        self.start.enabled = not self.task_runner.is_running
