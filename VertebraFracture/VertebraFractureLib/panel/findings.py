"""The summary, the level table and the navigation buttons."""

from collections.abc import Callable, Collection

import qt

from vertebra_fracture.core import Finding, Reason, Study
from vertebra_fracture.outputs import wording

from ..scene.identity import format_patient_caption
from ..scene.result import SceneResult
from ..state.blinding import is_blinded
from .controls import (
    AMBER,
    BLUE,
    RED,
    add_shortcut,
    create_column,
    create_label,
    create_row,
    create_tool_button,
    set_background_color,
)
from .label_naming import replace_labels_advice
from .table import LevelTable

NEXT_KEY, PREVIOUS_KEY = "N", "P"
BLIND_MESSAGE = "Blind: the model's findings and other readers' grades are hidden until you sign."
_DESCRIPTION_LINE_COUNT = 3  # always reserved, so that the buttons below stay in place from level to level
_SUMMARY_COLORS = {"fracture": RED, "caution": AMBER, "neutral": BLUE}


class FindingsBox:
    """Cervical levels are never assessed, so their rows are hidden until the reader checks "Neck"."""

    def __init__(self, on_select: Callable[[int], None]) -> None:
        self._on_select = on_select
        self._result: SceneResult
        self._table_content: object = None
        self.visible_levels: Collection[str] | None = None  # None lists all levels
        self.patient, self.summary = create_label(bold=True), create_label(bold=True)
        self.level_table = LevelTable(on_select)
        self.table = self.level_table.widget
        self.previous = create_tool_button("Previous", f"Towards the head ({PREVIOUS_KEY})", self._select_previous)
        self.next = create_tool_button("Next", f"Towards the feet ({NEXT_KEY})", self._select_next)
        self.flagged_only = qt.QCheckBox("Flagged only")
        self.flagged_only.toolTip = "Step only through levels with height loss, be it mild, or a doubtful mask."
        self.neck = qt.QCheckBox("Neck")
        self.neck.toolTip = "List the cervical levels, which are not assessed."
        self.neck.connect("toggled(bool)", lambda: self.update_from_result(self._result))
        self.description = create_label()
        self.description.setAlignment(qt.Qt.AlignTop)
        self.description.minimumHeight = _DESCRIPTION_LINE_COUNT * self.description.fontMetrics().lineSpacing()
        navigation_row = create_row(self.previous, self.next, self.flagged_only, None, self.neck)
        self.widget = create_column(self.patient, self.summary, self.table, navigation_row, self.description)
        add_shortcut(self.widget, NEXT_KEY, self._select_next)
        add_shortcut(self.widget, PREVIOUS_KEY, self._select_previous)

    def update_from_result(self, result: SceneResult) -> None:
        self._result, study, index = result, result.study, result.selected or 0
        self.patient.text = "\n".join(filter(None, [format_patient_caption(result), wording.format_signature(study)]))
        hidden_by_default = [_is_hidden_by_default(finding, study) for finding in study.vertebrae]
        self.neck.visible = any(hidden_by_default)
        hidden = [
            is_hidden and not self.neck.checked and row != index for row, is_hidden in enumerate(hidden_by_default)
        ]
        if self.visible_levels:
            hidden = [finding.level not in self.visible_levels for finding in study.vertebrae]
        if (content := (study, result.appearance.probability, hidden)) != self._table_content:
            self._table_content = content
            self.level_table.set_rows(study, result.appearance, hidden)
            set_background_color(self.summary, _SUMMARY_COLORS[wording.get_severity(study)])
            warnings = [
                replace_labels_advice(warning, "each segment the name of its level") for warning in study.warnings
            ]
            self.summary.text = " ".join([wording.summary(study), *map(wording.format_sentence, warnings)])
            if is_blinded(study):
                set_background_color(self.summary, BLUE)
                self.summary.text = BLIND_MESSAGE
        self.level_table.set_current_row(index)
        finding = study.vertebrae[index]
        reader_text = " ".join(map(wording.format_sentence, wording.list_reader_statements(finding)))
        description = reader_text if finding.reason is Reason.BLIND else wording.describe_finding(finding)
        self.description.text = description and f"{finding.name}: {description}"

    def _select_next(self) -> None:
        self._move_selection(1)

    def _select_previous(self) -> None:
        self._move_selection(-1)

    def _move_selection(self, direction: int) -> None:
        """Select the next matching row in `direction` (1 or -1), wrapping around at the ends."""
        vertebrae = self._result.study.vertebrae
        for distance in range(1, len(vertebrae) + 1):
            index = (self.table.currentRow() + direction * distance) % len(vertebrae)
            matches_filter = not self.flagged_only.checked or vertebrae[index].is_notable or vertebrae[index].doubts
            if matches_filter and not self.table.isRowHidden(index):
                return self._on_select(index)


def _is_hidden_by_default(finding: Finding, study: Study) -> bool:
    return finding.reason is Reason.CERVICAL and not finding.is_decided and bool(study.in_scope)
