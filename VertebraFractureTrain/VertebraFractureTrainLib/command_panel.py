"""Display the command of each training step with this installation's paths, ready to paste into a terminal."""

import shutil
import sys
from pathlib import Path

import qt
import slicer

from vertebra_fracture_train.common import find_missing_packages, format_shell_command

TERMINAL = "PowerShell" if sys.platform == "win32" else "a terminal"
INTRODUCTION = (
    f"To train without this window, as on a server, use {TERMINAL}. Copy each step's command, and replace "
    "the words in capitals with your own paths. Add --help to a command for its options."
)
STEPS = {
    "1. Prepare a data set from masks and grades": "prepare MASK_DIRECTORY --grades GRADES.csv --output DATASET",
    "2. Pre-train on shapes, without grades": "pretrain DATASET --output RUN",
    "3. Fit the classifier": "fit DATASET --pretrained RUN --output MODEL.safetensors",
    "4. Evaluate on other patients": "evaluate TEST_DATASET --model MODEL.safetensors --output EVALUATION",
    "Cross-validate": "evaluate DATASET --folds 5 --seeds 3 --output EVALUATION",
    "Run the paper's experiments": "study DATASET --output STUDY",
    "Train a segmenter on CTs and masks": "segmenter CT_AND_MASK_DIRECTORY --output MODEL_DIRECTORY",
}
LAUNCHERS = ("PythonSlicer (needs no display)", "Slicer, without its window")


class CommandPanel:
    """The commands of the training module's panel."""

    def __init__(self, layout: qt.QVBoxLayout, script: Path) -> None:
        self._script, self._installation_label = str(script), _create_wrapped_label("")
        self.step, self.launcher = qt.QComboBox(), qt.QComboBox()
        self.command, self.copy = qt.QPlainTextEdit(), qt.QPushButton("Copy command")
        self.command.readOnly = True
        self.command.maximumHeight = 140
        form = qt.QFormLayout()
        for label, combo_box, items in (("Step:", self.step, STEPS), ("Start with:", self.launcher, LAUNCHERS)):
            combo_box.addItems(list(items))
            combo_box.connect("currentIndexChanged(int)", self._show_command)
            form.addRow(label, combo_box)
        self.copy.connect("clicked()", self._copy_command)

        layout.addWidget(_create_wrapped_label(INTRODUCTION))
        layout.addLayout(form)
        layout.addWidget(self.command)
        layout.addWidget(self.copy)
        layout.addWidget(self._installation_label)
        layout.addStretch(1)
        self._show_command(0)

    def _show_command(self, _index: int) -> None:
        if self.launcher.currentIndex == 0:
            launcher_arguments = [shutil.which("PythonSlicer") or "PythonSlicer", self._script]
        else:
            application = slicer.app.launcherExecutableFilePath or "Slicer"
            launcher_arguments = [application, "--no-splash", "--no-main-window", "--python-script", self._script, "--"]
        step = STEPS[self.step.currentText].split()
        missing = ", ".join(
            requirement.name for requirement in find_missing_packages("segmenter" if "segmenter" in step else "train")
        )
        self._installation_label.text = missing and f"--install-packages downloads and installs {missing}."
        arguments = [*launcher_arguments, *["--install-packages"] * bool(missing), *step]
        self.command.setPlainText(format_shell_command(arguments, windowed=self.launcher.currentIndex == 1))

    def _copy_command(self) -> None:
        self.command.selectAll()
        self.command.copy()


def _create_wrapped_label(text: str) -> qt.QLabel:
    label = qt.QLabel(text)
    label.wordWrap = True
    return label
