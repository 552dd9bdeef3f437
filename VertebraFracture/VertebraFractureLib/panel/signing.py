"""The row that finishes a reading: Mend, All as shown and Sign. It serves one study and a worklist's study alike."""

from collections.abc import Callable
from typing import Any

import qt
import slicer

from vertebra_fracture.core import InputError, Steps

from ..scene import mask_editing
from ..scene.input_nodes import Node
from ..scene.layout import SAGITTAL_VIEW_ID
from ..scene.result import SceneResult
from ..scene.seen_levels import find_levels_on_screen
from ..state import signing
from ..state.blinding import is_blinded
from .controls import add_shortcut, create_button, create_debounce_timer, create_row, create_tool_button
from .worklist import READER_SETTING, ParentPanel, WorklistBox

KEYBOARD_HELP = (
    "N, P: next and previous level. 0 to 3: grade. W, B, C: wedge, biconcave, crush. D: deformity. U: ungradable. "
    "X: withdraw. M: measure. A: all as shown; in a worklist it signs and goes on. S: sign. "
    "Shift+N, Shift+P: next and previous study."
)
_MIN_VIEWING_TIME_MS = 200  # the view must rest this long for its levels to count as seen
_ACCEPT_TOOL_TIP = "Each open level takes the model's grade or, if you are blind and it has been on screen, grade 0."


class SigningBox(slicer.util.VTKObservationMixin):
    """Also tracks which levels have been on screen since the study was opened."""

    def __init__(self, panel: ParentPanel, worklist: WorklistBox) -> None:
        super().__init__()
        self._panel, self._worklist = panel, worklist
        self._study_node: Node | None = None
        self._seen_levels: set[str] = set()
        self._view_timer = create_debounce_timer(_MIN_VIEWING_TIME_MS, self._record_seen_levels)
        self.reader = qt.QLineEdit(qt.QSettings().value(READER_SETTING, ""))
        self.reader.placeholderText = "Your name"
        self.reader.setFocusPolicy(qt.Qt.ClickFocus)
        self.reader.connect("returnPressed()", lambda: self.reader.clearFocus())
        self.accept = create_button("All as shown", f"{_ACCEPT_TOOL_TIP} (A)", self._accept_grades)
        self.sign = create_button("Sign", f"{_ACCEPT_TOOL_TIP} Then sign (S).", lambda: self._sign_study(advance=False))
        self.mend = create_tool_button(
            "Mend…",
            "Edit the mask in Segment Editor. Then come back and press Apply.",
            lambda: panel.launch_task(self._open_segment_editor),
        )
        keys = create_tool_button("Keys", KEYBOARD_HELP, lambda: panel.inputs.set_status(KEYBOARD_HELP))
        self.widget = create_row(keys, self.mend, self.accept, self.reader, self.sign)
        for key, button in (("A", self.accept), ("S", self.sign)):
            add_shortcut(self.widget, key, _create_click_action(button)).autoRepeat = False  # one study per press

    def update_from_result(self, result: SceneResult) -> None:
        if result.node is not self._study_node:
            self._study_node, self._seen_levels = result.node, set()
        view = slicer.mrmlScene.GetNodeByID(SAGITTAL_VIEW_ID)
        if view and not self.hasObserver(view, "ModifiedEvent", self._on_view_modified):
            self.addObserver(view, "ModifiedEvent", self._on_view_modified)
        self._record_seen_levels()
        controller = self._worklist.controller
        self.reader.visible = controller is None
        accept_text = "Rest normal" if is_blinded(result.study) else "All as shown"
        self.accept.text = "Sign and go on" if controller and controller.worklist.reader.adjudicator else accept_text
        self.sign.text = "Signed" if result.study.signature else "Sign"

    def _on_view_modified(self, *_: Any) -> None:
        self._view_timer.start()

    def _record_seen_levels(self) -> None:
        result = self._panel.result
        if result and result.node is self._study_node and result.exists and not self._panel.image_guard.is_tripped:
            self._seen_levels |= find_levels_on_screen(result)

    def _accept_grades(self) -> None:
        if self._worklist.controller:
            self._sign_study(advance=True)
        else:
            self._panel.edit_review(lambda study, _: signing.accept_displayed_grades(study))

    def _sign_study(self, advance: bool) -> None:
        self._record_seen_levels()
        self._panel.launch_task(lambda: self._prepare_signing(advance))

    def _prepare_signing(self, advance: bool) -> Steps[str]:
        if not (controller := self._worklist.controller):
            return self._run_signing()
        if self._panel.input_observer.is_checking and controller.has_unsaved_edits():
            raise InputError("you have edited the mask; press Apply first")
        return controller.sign_study(advance, set(self._seen_levels))

    def _run_signing(self) -> Steps[str]:
        assert self._panel.result
        yield from self._panel.logic.sign_study(self._panel.result, self.reader.text)
        qt.QSettings().setValue(READER_SETTING, self.reader.text.strip())
        return ""

    def _open_segment_editor(self) -> None:
        assert self._panel.result
        mask_editing.prepare_editing(self._panel.result)
        self._panel.show_result(self._panel.result)  # its input may now be a copy
        slicer.util.selectModule("SegmentEditor")
        mask_editing.select_segment(self._panel.result)


def _create_click_action(button: Any) -> Callable[[], None]:
    return lambda: button.click()  # has no effect while the button is disabled
