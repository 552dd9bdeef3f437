"""The progress bar, the live loss plot and the newest picture of reconstructions."""

import io
import re
from pathlib import Path

import numpy as np
import qt

from vertebra_fracture.core import import_on_use
from vertebra_fracture_train.common import LOSS_FILE_NAME, PREVIEW_DIRECTORY_NAME
from VertebraFractureLib.panel.controls import create_column

_WIDTH_PX, _PLOT_HEIGHT_PX, _DPI = 400, 170, 100
_MAX_PLOT_POINTS = 400
# A line of tqdm.
_PROGRESS_LINE = re.compile(r"(?P<task>[^|]+): +\d+%\|.*\| (?P<done>\d+)/(?P<total>\d+) \[[\d:]+<(?P<left>[\d:]*)")


class ProgressView:
    """Shows a run directory's files, and redraws only what has changed."""

    def __init__(self, plot_path: Path) -> None:
        self.loss, self.preview = qt.QLabel(), qt.QLabel()
        self.bar = qt.QProgressBar()
        self.widget = create_column(self.bar, self.loss, self.preview)
        self._plot_path = plot_path
        self.clear()

    def clear(self) -> None:
        self.bar.visible = self.loss.visible = self.preview.visible = False
        self._loss_text, self._preview_path = "", Path()

    def update_from_line(self, line: str) -> bool:
        """Move the progress bar if `line` of the script's output reports progress, and return whether it does."""
        if not (match := _PROGRESS_LINE.match(line.strip())):
            return False
        self.bar.setRange(0, int(match["total"]))
        self.bar.setValue(int(match["done"]))
        remaining = f", {match['left']} left" if match["left"] else ""
        self.bar.setFormat(f"{match['task']}: %v of %m{remaining}")
        self.bar.visible = True
        return True

    def update_from_run(self, run_directory: Path) -> None:
        """Show the newest loss and reconstructions of a run, which may have stages in subdirectories."""
        if loss_path := _find_newest(run_directory, LOSS_FILE_NAME):
            text = loss_path.read_text(encoding="utf-8").rpartition("\n")[0]  # the last line may be incomplete
            if text and text != self._loss_text:
                self._loss_text = text
                _write_loss_plot(np.loadtxt(io.StringIO(text), delimiter=",", ndmin=2), self._plot_path)
                _show_image(self.loss, self._plot_path)
        preview_path = _find_newest(run_directory, f"{PREVIEW_DIRECTORY_NAME}/step-*.png")
        if preview_path and preview_path != self._preview_path:
            self._preview_path = preview_path
            _show_image(self.preview, preview_path)


def _find_newest(directory: Path, pattern: str) -> Path | None:
    return max(directory.rglob(pattern), key=lambda path: path.stat().st_mtime_ns, default=None)


def _show_image(label: qt.QLabel, path: Path) -> None:
    image = qt.QImage(str(path)).scaledToWidth(_WIDTH_PX, qt.Qt.SmoothTransformation)  # QPixmap caches by file name
    label.setPixmap(qt.QPixmap.fromImage(image))
    label.visible = True


def _write_loss_plot(rows: np.ndarray, path: Path) -> None:
    """Plot rows (N, 2) of step and loss, averaged in groups so that a long run stays readable."""
    rows = rows[np.argsort(rows[:, 0], kind="stable")]  # a resumed run repeats the steps after its checkpoint
    steps, losses = np.transpose([group.mean(0) for group in np.array_split(rows, min(len(rows), _MAX_PLOT_POINTS))])
    figure = import_on_use("matplotlib.figure").Figure((_WIDTH_PX / _DPI, _PLOT_HEIGHT_PX / _DPI), layout="constrained")
    axes = figure.add_subplot()
    axes.plot(steps, losses, linewidth=1)
    axes.set_xlabel("Step", size=8)
    axes.set_ylabel("Loss", size=8)
    axes.tick_params(labelsize=7)
    figure.savefig(path, dpi=_DPI)
