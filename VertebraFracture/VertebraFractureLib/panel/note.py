"""The reader's free text on the selected vertebra."""

from collections.abc import Callable

import qt

from vertebra_fracture.core import Study

from ..scene.input_nodes import Node
from ..scene.result import SceneResult
from ..state import review
from .controls import create_debounce_timer
from .decisions import StudyEdit

_COMMIT_DELAY_MS = 1500
_MAX_NOTE_LENGTH = 2000


class NoteBox:
    """Stores the text when typing pauses or ends, on the vertebra that was selected while it was typed."""

    def __init__(self, edit_review: Callable[[StudyEdit], None]) -> None:
        self._edit_review = edit_review
        self._target: tuple[Node, str] | None = None  # the study's node and the selected level
        self._pending: tuple[Node, str, str] | None = None  # the same, and the text that is not stored yet
        self._timer = create_debounce_timer(_COMMIT_DELAY_MS, self.commit)
        self.widget = qt.QLineEdit()
        self.widget.maxLength = _MAX_NOTE_LENGTH
        self.widget.toolTip = "Free text for the report. Enter gives the keyboard back to the grading keys."
        self.widget.setFocusPolicy(qt.Qt.ClickFocus)
        self.widget.connect("textEdited(QString)", self._on_text_edited)
        self.widget.connect("editingFinished()", self.commit)
        self.widget.connect("returnPressed()", lambda: self.widget.clearFocus())

    def update_from_result(self, result: SceneResult) -> None:
        finding = result.study.vertebrae[result.selected or 0]
        note, target = finding.review.note if finding.review else "", (result.node, finding.level)
        self.widget.placeholderText = f"Note on {finding.name}"
        if target != self._target:
            self._target, self.widget.text = target, note
            self.widget.clearFocus()
        elif not self._pending and " ".join(self.widget.text.split()) != note:
            self.widget.text = note

    def commit(self) -> None:
        """Store the text that has been typed since the last call, if any."""
        pending, self._pending = self._pending, None
        if pending and self._target and pending[0] is self._target[0]:
            _, level, text = pending

            def set_note(study: Study, _: int) -> Study:
                return review.set_note(study, [finding.level for finding in study.vertebrae].index(level), text)

            self._edit_review(set_note)

    def _on_text_edited(self, text: str) -> None:
        self._pending = self._target and (*self._target, text)
        self._timer.start()
