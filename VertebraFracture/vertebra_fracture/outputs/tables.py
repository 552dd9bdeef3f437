"""Findings as CSV and as tables for display."""

import csv
import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter

from ..core import MEASUREMENTS, READER_MEASUREMENTS, Finding, Study, format_percent
from . import wording

Cell = str | float | bool | None

BORDERLINE_MARK = "*"
_FORMULA_STARTS = ("=", "+", "-", "@")


def _create_nested_getter(record: str, name: str) -> Callable[[Finding], Cell]:
    return lambda finding: getattr(getattr(finding, record), name, None)


def _create_getters(*names: str) -> dict[str, Callable[[Finding], Cell]]:
    return {name: attrgetter(name) for name in names}


_CSV_GETTERS: dict[str, Callable[[Finding], Cell]] = {
    **_create_getters("level", "status", "reason", "probability", "fractured", "grade", "shape"),
    **{measurement.column: measurement.get_value for measurement in MEASUREMENTS},
    **_create_getters("borderline", "endplate", "side", "foreign_material", "reason_code"),
    "change": _create_nested_getter("change", "status"),
    "prior_level": _create_nested_getter("change", "prior_level"),
    "doubts": lambda finding: "; ".join(finding.doubts),
    "doubt_codes": lambda finding: " ".join(finding.doubt_codes),
    "center_r": lambda finding: finding.center_ras[0],
    "center_a": lambda finding: finding.center_ras[1],
    "center_s": lambda finding: finding.center_ras[2],
    **{f"reader_{name}": _create_nested_getter("review", name) for name in ("level", "grade", "deformity", "shape")},
    **{f"reader_{name}": _create_nested_getter("review", name) for name in ("ungradable", "acuity", "note")},
    **{measurement.column: measurement.get_value for measurement in READER_MEASUREMENTS},
    **_create_getters("level_confidence"),
    **_create_getters("mask_quality", "mask_repaired", "possible_fracture"),
}
CSV_COLUMNS = tuple(_CSV_GETTERS)


def get_csv_row(finding: Finding) -> tuple[Cell, ...]:
    """Return the finding's value for each of CSV_COLUMNS."""
    return tuple(value(finding) for value in _CSV_GETTERS.values())


def format_csv(rows: Iterable[Sequence[Cell]]) -> str:
    """Return CSV text, with strings escaped so that a spreadsheet does not evaluate them as formulas."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_escape_cell(cell) for cell in row] for row in rows)
    return text.getvalue()


def format_study_csv(study: Study) -> str:
    """Return the text of results.csv."""
    return format_csv([CSV_COLUMNS, *map(get_csv_row, study.vertebrae)])


@dataclass(frozen=True)
class TableColumn:
    """A column of the table of levels."""

    heading: str
    short_heading: str
    format_cell: Callable[[Finding], str]
    is_text: bool = False


def _format_grade_cell(finding: Finding) -> str:
    if finding.reason:
        return "not assessed"
    return wording.format_grade(finding.grade) + BORDERLINE_MARK * bool(finding.borderline)


_COLUMNS = (
    TableColumn("Level", "Level", attrgetter("name"), is_text=True),
    TableColumn("Grade", "Grade", _format_grade_cell, is_text=True),
    TableColumn("Shape", "Shape", lambda finding: finding.shape or "", is_text=True),
    *(
        TableColumn(measurement.heading, measurement.short_label, measurement.format_cell)
        for measurement in MEASUREMENTS
        if measurement.short_label
    ),
    TableColumn("Since prior", "Since", lambda f: f.change.status.replace("_", " ") if f.change else "", is_text=True),
    TableColumn("Reader", "Reader", wording.format_review, is_text=True),
)


def get_nonempty_columns(study: Study) -> list[TableColumn]:
    """Return the columns of the table of levels that have a value for some vertebra."""
    return [column for column in _COLUMNS if any(map(column.format_cell, study.vertebrae))]


def align_table(header: Sequence[str], rows: Sequence[Sequence[str]], left: Sequence[str] = ()) -> list[str]:
    """Return the header, a rule and one line per row. Columns not named in `left` are right-aligned."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    alignments = ["<" if name in left else ">" for name in header]
    return [
        "  ".join(
            f"{cell:{alignment}{width}}" for cell, alignment, width in zip(row, alignments, widths, strict=True)
        ).rstrip()
        for row in (header, ["-" * width for width in widths], *rows)
    ]


def format_terminal_table(study: Study) -> str:
    """Return the table of levels with its footnotes. A leading ">" marks a flagged level."""
    columns = get_nonempty_columns(study)
    rows = [[column.format_cell(finding) for column in columns] for finding in study.vertebrae]
    lines = align_table(
        [column.short_heading for column in columns],
        rows,
        [column.short_heading for column in columns if column.is_text],
    )
    marks = ["", "", *(">" * finding.is_flagged for finding in study.vertebrae)]
    lines = [f"{mark:2}{line}" for mark, line in zip(marks, lines, strict=True)]
    lines += [
        "",
        f"Prob. is the probability of Genant grade 2 or 3, called from {format_percent(study.model.threshold)}.",
        "Heights are in mm. Loss is that of the lowest height (Low) against its reference (Ref.).",
    ]
    if any(finding.density_hu is not None for finding in study.vertebrae):
        lines.append(wording.DENSITY_NOTE)
    lines += map(wording.format_sentence, wording.format_study_measurements(study))
    lines += [f"{BORDERLINE_MARK} {f.name} is {wording.format_borderline(f)}." for f in study.vertebrae if f.borderline]
    lines += wording.format_not_assessed(study)
    lines += [f"{finding.name}: {remark}." for finding in study.vertebrae for remark in wording.list_remarks(finding)]
    return "\n".join(lines)


def _escape_cell(cell: Cell) -> Cell:
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float):
        return round(float(cell), 4)
    if isinstance(cell, str):
        cell = cell.replace("\r", " ")
        return f"'{cell}" if cell.lstrip().startswith(_FORMULA_STARTS) else cell
    return cell
