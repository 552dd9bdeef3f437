"""The level table."""

from collections.abc import Callable
from itertools import groupby

import qt

from vertebra_fracture.core import MEASUREMENTS, Finding, Reason, Study
from vertebra_fracture.outputs import to_hex, wording

from ..state.parts import Appearance
from .controls import Widget

_COLUMN_MEASUREMENTS = [measurement for measurement in MEASUREMENTS if measurement.short_label]
_ALWAYS_VISIBLE_FIELDS = ("probability", "height_loss", "density_hu", "change")  # the others show if they fit
_HEADERS = [
    ("Level", "! marks a doubt, metal or cement"),
    ("Grade", "The model's Genant grade and shape"),
    *((measurement.short_label, measurement.meaning) for measurement in _COLUMN_MEASUREMENTS),
    ("Reader", "Your decision. + marks your measurement, acuity or note"),
]
_FIRST_MEASUREMENT_COLUMN, _READER_COLUMN = 2, len(_HEADERS) - 1
_MIN_VISIBLE_ROWS, _INITIAL_HEIGHT_PX = 6, 300


class LevelTable:
    """A table that fills the panel's remaining height and never scrolls horizontally."""

    def __init__(self, on_select: Callable[[int], None]) -> None:
        self._on_select = on_select
        self._widths_px = [0] * len(_HEADERS)  # 0 for an empty column
        self._row_count, self._available_height_px = 0, _INITIAL_HEIGHT_PX
        self.widget = table = qt.QTableWidget(0, len(_HEADERS))
        for column, (text, tool_tip) in enumerate(_HEADERS):
            header = qt.QTableWidgetItem(text)
            header.setToolTip(tool_tip)
            header.setTextAlignment(_get_alignment(column))
            table.setHorizontalHeaderItem(column, header)
        table.setSelectionBehavior(qt.QAbstractItemView.SelectRows)
        table.setSelectionMode(qt.QAbstractItemView.SingleSelection)
        table.setEditTriggers(qt.QAbstractItemView.NoEditTriggers)
        table.setHorizontalScrollBarPolicy(qt.Qt.ScrollBarAlwaysOff)
        table.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Fixed)
        table.showGrid = table.wordWrap = table.tabKeyNavigation = False
        table.alternatingRowColors = True
        table.verticalHeader().visible = False
        table.verticalHeader().minimumSectionSize = 10
        table.verticalHeader().defaultSectionSize = table.fontMetrics().height() + 3
        table.horizontalHeader().highlightSections = False
        table.horizontalHeader().minimumSectionSize = 20
        table.horizontalHeader().connect("geometriesChanged()", self._fit_columns)
        table.connect("currentCellChanged(int,int,int,int)", self._on_row_selected)
        table.connect("cellClicked(int,int)", self._on_row_selected)  # also emitted for the current row

    def set_rows(self, study: Study, appearance: Appearance, hidden: list[bool]) -> None:
        """Create one row per vertebra, and hide the rows where `hidden` is True."""
        table, rows = self.widget, [_format_row(finding) for finding in study.vertebrae]
        table.blockSignals(True)
        table.setRowCount(len(rows))
        for row, (finding, texts) in enumerate(zip(study.vertebrae, rows, strict=True)):
            table.setRowHidden(row, hidden[row])
            for column, text in enumerate(texts):
                table.setItem(row, column, _create_cell(finding, column, text))
            table.item(row, 0).setIcon(_create_color_icon(to_hex(appearance.get_color(finding, study))))
        table.blockSignals(False)

        font = qt.QFont(table.font)
        font.setBold(True)
        metrics = qt.QFontMetrics(font)
        for column, (header, _) in enumerate(_HEADERS):
            texts = [row[column] for row in rows if row[column]] + ["confirmed +"] * (column == _READER_COLUMN)
            max_width_px = max(metrics.size(0, text).width() for text in (header, *texts))
            self._widths_px[column] = max_width_px + (26 if column == 0 else 9) if texts else 0
        self._row_count = hidden.count(False)
        self.set_available_height(self._available_height_px)
        self._fit_columns()

    def set_available_height(self, height_px: int) -> None:
        """Show as many whole rows as fit into `height_px`."""
        table, self._available_height_px = self.widget, height_px
        header_and_frame_px = table.horizontalHeader().sizeHint.height() + 2 * table.frameWidth
        row_px = table.verticalHeader().defaultSectionSize
        row_count = min(self._row_count, max((height_px - header_and_frame_px) // row_px, _MIN_VISIBLE_ROWS))
        table.setFixedHeight(header_and_frame_px + row_px * row_count)

    def set_current_row(self, index: int) -> None:
        """Select row `index` without emitting signals."""
        if self.widget.currentRow() != index:
            self.widget.blockSignals(True)
            self.widget.setCurrentCell(index, 0)
            self.widget.blockSignals(False)

    def _fit_columns(self) -> None:
        """Hide optional columns until the table fits, and give the remaining width to the grade column.

        Columns of the same field, such as the three heights, are hidden together.
        """
        table, widths_px = self.widget, list(self._widths_px)
        available_px = table.viewport().width
        optional_columns = [
            column
            for column, measurement in enumerate(_COLUMN_MEASUREMENTS, _FIRST_MEASUREMENT_COLUMN)
            if measurement.field not in _ALWAYS_VISIBLE_FIELDS
        ]
        for _, columns in groupby(
            reversed(optional_columns), lambda column: _COLUMN_MEASUREMENTS[column - _FIRST_MEASUREMENT_COLUMN].field
        ):
            if sum(widths_px) > available_px:
                for column in columns:
                    widths_px[column] = 0
        widths_px[1] = max(widths_px[1] + available_px - sum(widths_px), 30)
        for column, width_px in enumerate(widths_px):
            table.setColumnHidden(column, not width_px)
            if width_px:
                table.setColumnWidth(column, width_px)
        if current := table.currentItem():
            table.scrollToItem(current)

    def _on_row_selected(self, row: int) -> None:
        if row >= 0:
            self._on_select(row)


def _format_row(finding: Finding) -> list[str]:
    grade = "not assessed" if finding.reason else f"{wording.format_grade(finding.grade)} {finding.shape or ''}".strip()
    grade = "hidden" if finding.reason is Reason.BLIND else "not in the mask" if finding.is_added else grade
    decision = f"{_format_decision(finding)} {'+' * finding.is_annotated}".strip()
    values = [measurement.format_cell(finding) for measurement in _COLUMN_MEASUREMENTS]
    return [finding.name + (" !" if wording.list_remarks(finding) else ""), grade, *values, decision]


def _format_decision(finding: Finding) -> str:
    if finding.reader_grade is None:
        return (
            "deformity" if finding.is_deformity else "ungradable" * bool(finding.review and finding.review.ungradable)
        )
    agrees = (finding.reader_grade, finding.effective_shape) == (finding.grade, finding.shape)
    return "confirmed" if agrees else f"{finding.reader_grade} {_format_shape_or_grade_name(finding)}"


def _format_shape_or_grade_name(finding: Finding) -> str:
    return (finding.review and finding.review.shape) or wording.GRADE_NAMES[finding.reader_grade or 0]


def _create_cell(finding: Finding, column: int, text: str) -> Widget:
    item = qt.QTableWidgetItem(text)
    item.setToolTip(wording.describe_finding(finding) if column in (0, 1, _READER_COLUMN) else "")
    item.setTextAlignment(_get_alignment(column))
    if finding.is_flagged:
        font = item.font()
        font.setBold(True)
        item.setFont(font)
    return item


def _create_color_icon(color: str) -> Widget:
    pixmap = qt.QPixmap(10, 10)
    pixmap.fill(qt.QColor(color))
    icon = qt.QIcon(pixmap)
    icon.addPixmap(pixmap, qt.QIcon.Selected)  # prevents the selection tint
    return icon


def _get_alignment(column: int) -> int:
    return int(qt.Qt.AlignHCenter if _FIRST_MEASUREMENT_COLUMN <= column < _READER_COLUMN else qt.Qt.AlignLeft) | int(
        qt.Qt.AlignVCenter
    )
