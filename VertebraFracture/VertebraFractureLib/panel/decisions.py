"""The reader's controls and keys for the selected vertebra."""

from collections.abc import Callable
from typing import get_args

import qt

from vertebra_fracture.core import LEVELS, Acuity, Shape, Study
from vertebra_fracture.outputs import wording

from ..scene.result import SceneResult
from ..state import review
from .controls import (
    Widget,
    add_shortcut,
    create_column,
    create_combo_box,
    create_row,
    create_tool_button,
    make_checkable,
)

StudyEdit = Callable[[Study, int], Study]  # (study, selected index) -> edited study
_SHAPES, _ACUITIES = get_args(Shape), (None, *get_args(Acuity))


class DecisionsBox:
    """Passes each decision to `edit_review` as a function of the study and the selected index."""

    def __init__(self, edit_review: Callable[[StudyEdit], None]) -> None:
        self._edit_review = edit_review
        self.confirm = create_tool_button("Confirm", "Agree with the model's grade.", self._confirm_grade)
        self.grades = [self._create_grade_button(grade) for grade in range(4)]
        self.deformity = create_tool_button("Deformity", "Deformity, not fracture (D).", self._toggle_deformity)
        self.ungradable = create_tool_button("Ungradable", "Give this level no grade (U).", self._toggle_ungradable)
        for button in (*self.grades, self.deformity, self.ungradable):
            make_checkable(button)
        grade_buttons = self.confirm, *self.grades, self.deformity, self.ungradable
        for button in grade_buttons:
            button.setSizePolicy(qt.QSizePolicy.Expanding, qt.QSizePolicy.Fixed)

        self.level = create_combo_box(LEVELS, "Rename this vertebra. The analysis runs again.")
        self.level.connect("activated(int)", self._rename_level)
        self.shift_up = self._create_shift_button("All up", "Count all levels one higher: L1 becomes T12.", -1)
        self.shift_down = self._create_shift_button("All down", "Count all levels one lower: T12 becomes L1.", 1)
        self.shape = create_combo_box(_SHAPES, "Correct the shape of this fracture. That confirms its grade.")
        self.shape.connect("activated(int)", self._correct_shape)
        self.acuity = create_combo_box(
            [acuity or "age not stated" for acuity in _ACUITIES], "The fracture's age or cause. It confirms the grade."
        )
        self.acuity.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Fixed)
        self.acuity.connect("activated(int)", self._set_acuity)
        corrections = create_row(self.level, self.shift_up, self.shift_down, self.shape, self.acuity)
        corrections.layout().setStretchFactor(self.acuity, 1)
        self.widget = create_column(create_row(*grade_buttons), corrections)
        for key, edit in _create_key_edits().items():
            self._add_key(key, edit)

    def update_from_result(self, result: SceneResult) -> None:
        finding = result.study.vertebrae[result.selected or 0]
        self.confirm.enabled = finding.grade is not None
        for grade, button in enumerate(self.grades):
            button.checked = finding.reader_grade == grade
        self.deformity.checked = finding.is_deformity
        self.ungradable.checked = bool(finding.review and finding.review.ungradable)
        self.level.currentIndex = LEVELS.index(finding.name)
        shape = finding.effective_shape if finding.effective_grade else None
        self.shape.enabled = self.acuity.enabled = bool(finding.effective_grade)
        self.shape.currentIndex = _SHAPES.index(shape) if shape else -1
        self.acuity.currentIndex = _ACUITIES.index(finding.review and finding.review.acuity)

    def _confirm_grade(self) -> None:
        self._edit_review(lambda study, index: review.set_decision(study, index, study.vertebrae[index].grade))

    def _toggle_deformity(self) -> None:
        is_checked = self.deformity.checked
        self._edit_review(lambda study, index: review.set_decision(study, index, deformity=is_checked))

    def _toggle_ungradable(self) -> None:
        is_checked = self.ungradable.checked
        self._edit_review(lambda study, index: review.set_decision(study, index, ungradable=is_checked))

    def _rename_level(self, item_index: int) -> None:
        self._edit_review(lambda study, index: review.rename_level(study, index, LEVELS[item_index]))

    def _correct_shape(self, item_index: int) -> None:
        self._edit_review(_create_shape_edit(_SHAPES[item_index]))

    def _set_acuity(self, item_index: int) -> None:
        self._edit_review(lambda study, index: review.set_acuity(study, index, _ACUITIES[item_index]))

    def _add_key(self, key: str, edit: StudyEdit) -> None:
        add_shortcut(self.widget, key, lambda: self._edit_review(edit)).autoRepeat = False

    def _create_grade_button(self, grade: int) -> Widget:
        tool_tip = f"Your grade: Genant {wording.format_grade(grade)}. Click again to withdraw it."
        button = create_tool_button(
            str(grade), tool_tip, lambda: self._edit_review(_create_grade_edit(grade if button.checked else None))
        )
        return button

    def _create_shift_button(self, text: str, tool_tip: str, step: int) -> Widget:
        def shift_levels() -> None:
            self._edit_review(lambda study, _: review.shift_levels(study, step))

        return create_tool_button(text, tool_tip, shift_levels)


def _create_key_edits() -> dict[str, StudyEdit]:
    return {
        **{str(grade): _create_grade_edit(grade) for grade in range(4)},
        **{shape[0].upper(): _create_shape_edit(shape) for shape in _SHAPES},
        "D": lambda study, index: review.set_decision(study, index, deformity=True),
        "U": lambda study, index: review.set_decision(study, index, ungradable=True),
        "X": _create_grade_edit(None),
    }


def _create_grade_edit(grade: int | None) -> StudyEdit:
    return lambda study, index: review.set_decision(study, index, grade)


def _create_shape_edit(shape: Shape) -> StudyEdit:
    return lambda study, index: review.correct_shape(study, index, shape)
