"""Read Genant grades from a table with one row per vertebra, or one row per scan as VerSe19 publishes them."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from ...core import InputError, Shape
from ..names import find_mentioned_level, parse_level
from .keys import get_patient_key, get_scan_key, get_split_key, normalize_text
from .sheets import Columns, Table, normalize_heading, read_tables

_HEADINGS = {
    "scan": ("scan", "scanid", "study", "studyid", "case", "caseid", "file", "filename", "imageid", "verseid"),
    "patient": ("patient", "patientid", "subject", "subjectid"),
    "split": ("split", "dataset"),
    "level": ("level", "vertebra", "vertebrallevel"),
    "grade": ("grade", "genant", "genantgrade", "fracturegrade"),
    "shape": ("shape", "fractureshape", "fracturetype"),
}
# The words that may accompany a level in a heading, as in `T12 grade`, or VerSe's `T12_fx-g` and `T12_fx-s`.
_GRADE_WORDS = re.compile(r"\(.*\)|fx[ _-]?g?|genant|grade|fracture")
_SHAPE_WORDS = re.compile(r"fx[ _-]?s|shape|type")
_LEVEL_PATTERN = re.compile(r"(th(or)?|lumb?|[cdtl])[ ._-]?\d+")
_GRADES = {"0": 0, "1": 1, "2": 2, "3": 3, "normal": 0, "mild": 1, "moderate": 2, "severe": 3}
_SHAPES: dict[str, Shape | None] = {
    "0": None, "none": None, "x": None,
    "1": "wedge", "wedge": "wedge", "2": "biconcave", "biconcave": "biconcave", "3": "crush", "crush": "crush",
}  # fmt: skip
Value = TypeVar("Value")


@dataclass(frozen=True)
class GradeLabel:
    """The reference grade of one vertebra."""

    grade: int | None  # None for the grade `x`: foreign material
    shape: Shape | None = None

    def __str__(self) -> str:
        return f"grade {'x' if self.grade is None else self.grade} {self.shape or ''}".strip()


@dataclass(frozen=True)
class GradeTable:
    """The contents of grade tables. Scans are named by `get_scan_key`."""

    labels: dict[str, dict[str, GradeLabel]] = field(default_factory=dict)  # by scan, then by level
    patients: dict[str, str] = field(default_factory=dict)
    splits: dict[str, str] = field(default_factory=dict)
    scans: set[str] = field(default_factory=set)  # including those without grades
    key_headings: set[str] = field(default_factory=set)  # the normalized headings of the columns that name the scans


def read_grades(*paths: Path) -> GradeTable:
    """Read and merge the grades of CSV or xlsx files.

    Raises:
        InputError: A file has no grades, an invalid cell or an ambiguous column, or two rows contradict each other.
    """
    grades = GradeTable()
    for path in paths:
        if not (
            tables := [table for table in read_tables(path, _identify_column, _has_required_columns) if table.rows]
        ):
            raise InputError(
                f"{path} has no grades: it needs the columns scan, level and grade, or scan and one column per level"
            )
        for table in tables:
            _add_table(grades, table, path)
    return grades


def _add_table(grades: GradeTable, table: Table, path: Path) -> None:
    _check_ambiguous_columns(table, path)
    key_column = table.columns.index("scan" if "scan" in table.columns else "patient")
    grades.key_headings.add(normalize_heading(table.headings[key_column]))
    has_verse_ids = "verseid" in map(normalize_heading, table.headings)  # scans and patients are then bare numbers
    for row_number, row in table.rows:
        if "scan" not in table.columns:
            row = row | {"scan": row.get("patient", "")}
        if has_verse_ids:
            row = row | {name: re.sub(r"^(?=\d)", "verse", row[name]) for name in row.keys() & {"scan", "patient"}}
        try:
            _add_row(grades, row if "level" in table.columns else row | {"grade": ""})
        except InputError as error:
            raise InputError(f"{path}, row {row_number}: {error}") from error


def _identify_column(heading: str) -> str | None:
    """Return a key of _HEADINGS, or `L1 grade` or `L1 shape` for the column of one level."""
    remainder, shape_word_count = _SHAPE_WORDS.subn(" ", normalize_text(heading))
    if level := parse_level(_GRADE_WORDS.sub(" ", remainder)):
        return f"{level} {'shape' if shape_word_count else 'grade'}"
    return next((name for name, synonyms in _HEADINGS.items() if normalize_heading(heading) in synonyms), None)


def _has_required_columns(columns: Columns) -> bool:
    has_grades = {"level", "grade"} <= set(columns) or any(name and name.endswith(" grade") for name in columns)
    return has_grades and ("scan" in columns or "patient" in columns)


def _check_ambiguous_columns(table: Table, path: Path) -> None:
    """Raise InputError for an unrecognized heading that resembles a level, whose grades would be silently lost."""
    if {"level", "grade"} <= set(table.columns):
        return
    for heading in (heading for heading, name in zip(table.headings, table.columns, strict=True) if not name):
        level = find_mentioned_level(heading)
        if (level and f"{level} grade" not in table.columns) or _LEVEL_PATTERN.fullmatch(normalize_text(heading)):
            raise InputError(f"{path}: it is unclear which level the column {heading!r} grades. Name it like T12")


def _add_row(grades: GradeTable, row: dict[str, str]) -> None:
    labels = _parse_labels(row)
    if not row.get("scan"):
        if labels:
            raise InputError("the row has a grade and names no scan")
        return
    scan = get_scan_key(row["scan"])
    grades.scans.add(scan)
    if "patient" in row:
        _set_once(grades.patients, scan, get_patient_key(row["patient"]), f"the patient of {scan}")
    if "split" in row:
        _set_once(grades.splits, scan, get_split_key(row["split"]), f"the split of {scan}")
    for level, label in labels.items():
        _set_once(grades.labels.setdefault(scan, {}), level, label, f"{scan} {level}")


def _parse_labels(row: dict[str, str]) -> dict[str, GradeLabel]:
    levels = [name.removesuffix(" grade") for name in row if name.endswith(" grade")]
    labels = {level: _parse_label(row[f"{level} grade"], row.get(f"{level} shape")) for level in levels}
    if row.get("grade"):
        if not (level := parse_level(row.get("level", ""))):
            raise InputError(f"the level {row.get('level', '')!r} is not a name such as T12 or L1")
        _set_once(labels, level, _parse_label(row["grade"], row.get("shape")), level)
    return labels


def _parse_label(grade_text: str, shape_text: str | None) -> GradeLabel:
    if grade_text.casefold() == "x":
        return GradeLabel(None)
    grade = _parse_choice(_GRADES, grade_text, "grade", "0, 1, 2, 3 or x")
    shape = _parse_choice(_SHAPES, shape_text or "none", "shape", "wedge, biconcave, crush or none")
    return GradeLabel(grade, shape if grade else None)


def _parse_choice(choices: dict[str, Value], text: str, column: str, expected: str) -> Value:
    key = re.sub(r"^grade ?|([.,]0+)?(e\+0+)?$", "", normalize_text(text))
    if key not in choices:
        raise InputError(f"the {column} {text!r} is not {expected}")
    return choices[key]


def _set_once(values: dict[str, Value], key: str, value: Value, description: str) -> None:
    """Set `values[key]`, or raise InputError if it already has a different value."""
    if values.setdefault(key, value) != value:
        raise InputError(f"{description} is {value} here and {values[key]} in an earlier row")
