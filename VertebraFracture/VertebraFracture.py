"""Slicer module entry point. Slicer imports it at startup, so heavy imports are deferred until `setup`."""

from pathlib import Path
from typing import Any

import slicer
from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleTest,
    ScriptedLoadableModuleWidget,
)

import VertebraFractureLib
from VertebraFractureLib import sample_data, scene_observers


class VertebraFracture(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = "Vertebra Fracture"
        parent.categories = ["Quantification"]
        parent.contributors = ["The VertebraFracture project"]
        parent.helpText = (
            "Finds vertebral fractures in CT from the shape of each vertebra. Choose a CT, a segmentation of its "
            "vertebrae, or both, and press Apply. N and P step through the levels. For research; not a medical device."
        )
        parent.acknowledgementText = sample_data.CREDIT
        slicer.app.connect("startupCompleted()", self._on_startup_completed)

    def _on_startup_completed(self) -> None:
        scene_observers.install_observers()
        sample_data.register_sample()


class VertebraFractureWidget(ScriptedLoadableModuleWidget):
    def setup(self) -> None:
        super().setup()
        scene_observers.install_observers()  # the module may have been added after Slicer's startup
        self.panel = VertebraFractureLib.Panel()
        self.logic = self.panel.logic
        self.layout.addWidget(self.panel.widget)
        if self.parent.isEntered:  # Reload creates a new widget while the module is active
            self.enter()

    def select_model(self, path: Path) -> None:
        """Use the model in `path` from the next Apply on."""
        self.panel.inputs.model.currentPath = str(path)
        self.panel.inputs.set_status(f"The next Apply uses the model {path}.")

    def enter(self) -> None:
        self.panel.enter()

    def exit(self) -> None:
        self.panel.exit()

    def cleanup(self) -> None:
        self.panel.cleanup()


class VertebraFractureTest(ScriptedLoadableModuleTest):
    def runTest(self) -> None:
        VertebraFractureLib.run_self_test(self, self.delayDisplay)
