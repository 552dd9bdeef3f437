"""Slicer entry point for training. As a module it shows the training panel; as a script it runs a command."""

import sys
import traceback
from pathlib import Path


def run_and_exit() -> None:
    """Run the command line and always exit explicitly, because Slicer stays open when a script ends or raises."""
    slicer = sys.modules.get("slicer")
    exit_process = slicer.util.exit if slicer and getattr(slicer, "app", None) else sys.exit
    try:
        directory = Path(__file__).resolve().parent
        sys.path[:0] = [str(directory), str(directory.parent / "VertebraFracture")]  # the second is for a checkout
        from vertebra_fracture_train.cli import main
        from VertebraFractureTrainLib.progress_stream import LineBufferedProgressStream

        if exit_process is not sys.exit:
            sys.stderr = LineBufferedProgressStream(sys.stderr)
        exit_status = main(sys.argv[2:] if sys.argv[1:2] == ["--"] else sys.argv[1:])
    except SystemExit as stop:
        exit_status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except BaseException:
        traceback.print_exc()
        exit_status = 1
    exit_process(exit_status)


if __name__ == "__main__":
    run_and_exit()
else:
    from slicer.ScriptedLoadableModule import ScriptedLoadableModule, ScriptedLoadableModuleWidget

    class VertebraFractureTrain(ScriptedLoadableModule):
        def __init__(self, parent: object) -> None:
            super().__init__(parent)
            self.parent.title = "Vertebra Fracture Training"
            self.parent.categories = ["Quantification"]
            self.parent.contributors = ["The VertebraFracture project"]
            self.parent.helpText = "Trains and evaluates a fracture model. For research only."
            self.parent.acknowledgementText = "Implements the paper Shape Matters (arXiv 2312.05220)."

    class VertebraFractureTrainWidget(ScriptedLoadableModuleWidget):
        def setup(self) -> None:
            from VertebraFractureTrainLib.training_panel import TrainingPanel

            super().setup()
            self.panel = TrainingPanel(Path(__file__).resolve())
            self.layout.addWidget(self.panel.widget)

        def cleanup(self) -> None:
            self.panel.cleanup()
