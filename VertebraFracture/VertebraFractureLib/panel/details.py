"""All measurements of the selected vertebra and of the study."""

import qt

from vertebra_fracture.core import MEASUREMENTS, STUDY_MEASUREMENTS
from vertebra_fracture.outputs import wording

from ..scene.result import SceneResult
from ..state.blinding import is_blinded
from .controls import create_label, create_section, set_label_text

_MEASUREMENTS_PER_ROW = 2


class DetailsBox:
    """Lists the declared measurements that have a value."""

    def __init__(self) -> None:
        self.widget = create_section("Measurements", collapsed=True)
        grid = qt.QGridLayout(self.widget)
        grid.setVerticalSpacing(1)
        self.cells = [(qt.QLabel(), qt.QLabel()) for _ in MEASUREMENTS]
        for index, (name_label, value_label) in enumerate(self.cells):
            row, column = divmod(index, _MEASUREMENTS_PER_ROW)
            grid.addWidget(name_label, row, 2 * column)
            grid.addWidget(value_label, row, 2 * column + 1)
        self.study_label = create_label()
        self.study_label.setContentsMargins(0, 6, 0, 0)
        grid.addWidget(self.study_label, len(self.cells), 0, 1, 2 * _MEASUREMENTS_PER_ROW)

    def update_from_result(self, result: SceneResult) -> None:
        """Show the selected vertebra's measurements, then the study's with their levels."""
        study = result.study
        finding = study.vertebrae[result.selected or 0]
        available = [measurement for measurement in MEASUREMENTS if measurement.format_value(finding)]
        self.widget.visible = not is_blinded(result.study)
        for index, (name_label, value_label) in enumerate(self.cells):
            name_label.visible = value_label.visible = index < len(available)
            if index < len(available):
                name_label.text, value_label.text = f"{available[index].label}:", available[index].format_value(finding)
                name_label.toolTip = value_label.toolTip = available[index].meaning
        lines = [
            f"{measurement.label}: {measurement.format_value(study)} ({measurement.get_extent(study)})"
            for measurement in STUDY_MEASUREMENTS
            if measurement.format_value(study)
        ]
        set_label_text(
            self.study_label, "\n".join(lines + [wording.format_sentence(str(study.density))] * bool(study.density))
        )
