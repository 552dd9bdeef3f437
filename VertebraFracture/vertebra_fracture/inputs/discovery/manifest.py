"""Read a manifest: a table of each study's files, for layouts that cannot be paired by name."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from ...core import SEX_CODES, Exam, InputError
from .. import dicom
from ..files import list_dicom_files, text_to_path
from ..tables.dates import infer_date_formats, parse_date
from ..tables.keys import normalize_text
from ..tables.sheets import Columns, normalize_heading, read_tables
from .case_names import derive_study_name, is_role_directory
from .pairing import discover_studies
from .studies import Discovery, StudyFiles, make_names_unique

_HEADINGS = {
    "study": r"(study|case|scan)(id|name)?",
    "mask": r"(mask|seg|segmentation|label|labelmap)s?(file|path|filename|folder)?",
    "ct": r"(ct|image)s?(file|path|filename|folder)?",
    "patient": r"(patient|subject)(id)?|mrn",
    "date": r"(study|scan|exam|ct)?date",
    "age": r"(patient)?age(years)?",
    "sex": r"(patient)?(sex|gender)",
    "kvp": r"kvp?|tubevoltage",
    "contrast": r"contrast",
}
_IDENTIFYING_HEADING = re.compile(
    r"(patients?|pat|subject|first|last|given|family|middle|maiden|full|sur|fore|vor|nach)?names?|initials|dob|born|"
    r".*(birth|geburt|address|street|postcode|zipcode|phone|email|accession|mrn|medicalrecord|insurance|nhs).*|ssn"
)
_CONTRAST = dict.fromkeys(("yes", "y", "true", "1"), True) | dict.fromkeys(("no", "n", "false", "0", "none"), False)
_UNKNOWN = ("unknown", "?")
_INVALID_NAME_CHARACTERS = re.compile(r'[\\/:*?"<>|\x00-\x1f]|^\.|\.$')
Value = TypeVar("Value")


def read_manifest(
    path: str | Path, directory: str | Path | None = None, excluded_directory: Path | None = None
) -> Discovery:
    """Read the studies that a manifest lists.

    Args:
        path: A CSV or xlsx table with the column `mask`, `ct` or both.
        directory: The base of relative paths, tried before the manifest's own directory. Its files that the
            manifest does not list are reported as skipped.
        excluded_directory: A subdirectory of `directory` to ignore.

    Raises:
        InputError: The table lists no study or has an invalid row.
    """
    path = Path(path)
    tables = read_tables(path, _identify_column, _has_required_columns)
    rows = [(number, row, table.other_cells[number]) for table in tables for number, row in table.rows]
    roots = [Path(root).absolute() for root in (directory, path.parent) if root]
    date_formats = infer_date_formats([row["date"] for _, row, _ in rows if "date" in row])
    studies: list[StudyFiles] = []
    studies_by_name: dict[str, StudyFiles] = {}
    skipped: dict[Path, str] = {}
    for row_number, row, other_cells in rows:
        try:
            study = _parse_study(row, roots, date_formats, skipped)
            study = replace(study, has_given_name="study" in row, columns=_omit_identifiers(other_cells))
            if "study" in row and studies_by_name.setdefault(study.name.casefold(), study) != study:
                raise InputError(f"an earlier row has the study {study.name} too")
        except InputError as error:
            raise InputError(f"{path}, row {row_number}: {error}") from error
        studies.append(study)
    if not (studies := list(dict.fromkeys(studies))):
        raise InputError(f"{path} lists no studies: it needs the column mask, ct or both, and a row for each study")
    if directory:
        skipped |= _find_unlisted_files(Path(directory).absolute(), excluded_directory, studies, path)
    locations = [_get_location(study.mask or study.ct or path, study.name) for study in studies]
    return Discovery(tuple(make_names_unique(studies, locations)), skipped)


def _get_location(path: Path, study_name: str) -> tuple[str, ...]:
    """Return the name of the nearest parent directory that can distinguish studies named `study_name`."""
    names = (parent.name for parent in path.parents)
    return (next((name for name in names if name != study_name and not is_role_directory(name)), ""),)


def _omit_identifiers(cells: dict[str, str]) -> tuple[tuple[str, str], ...]:
    """Drop the cells of columns such as a name or a birth date, which results never hold."""
    return tuple(cell for cell in cells.items() if not _IDENTIFYING_HEADING.fullmatch(normalize_heading(cell[0])))


def _identify_column(heading: str) -> str | None:
    return next(
        (name for name, pattern in _HEADINGS.items() if re.fullmatch(pattern, normalize_heading(heading))), None
    )


def _has_required_columns(columns: Columns) -> bool:
    return "mask" in columns or "ct" in columns


def _parse_study(
    row: dict[str, str], roots: list[Path], date_formats: list[str], skipped: dict[Path, str]
) -> StudyFiles:
    """Parse one row. A CT that does not exist is added to `skipped` if the row has a mask."""
    mask, ct = (_resolve_path(row[column], roots) if column in row else None for column in ("mask", "ct"))
    if not (main_path := mask or ct):
        raise InputError("it names neither a mask nor a CT")
    if mask and ct and not ct.exists():
        skipped[ct], ct = "no such file or directory, so its mask is read without a CT", None
    exam = _parse_exam(row, date_formats)
    name = _INVALID_NAME_CHARACTERS.sub("_", row.get("study") or derive_study_name(main_path))
    if exam.patient_id and exam.study_date:
        return StudyFiles(name, exam.patient_id, mask, ct, exam)
    return StudyFiles(
        name, exam.patient_id or name, mask, ct, exam.fill_from(_read_header_exam(mask)), _read_header_exam(ct)
    )


def _parse_exam(row: dict[str, str], date_formats: list[str]) -> Exam:
    if re.fullmatch(r"\d[.,]\d+E\+\d+", row.get("patient", "")):
        raise InputError(f"a spreadsheet has rounded the patient ID to {row['patient']}. Format its column as text")

    def parse_cell(column: str, convert: Callable[[str], Value], expected: str) -> Value | None:
        if column not in row or normalize_text(row[column]) in (*_UNKNOWN, "u"):
            return None
        try:
            return convert(normalize_text(row[column]))
        except (KeyError, ValueError) as error:
            raise InputError(f"the {column} {row[column]!r} is not {expected}") from error

    return Exam(
        None if normalize_text(row.get("patient", "")) in _UNKNOWN else row.get("patient"),
        parse_cell(
            "date", lambda text: parse_date(text, date_formats), "an unambiguous date. Write it like 2024-03-02"
        ),
        parse_cell("age", lambda text: int(_parse_number(text, "y(ears?)?", 0, 130)), "a number of years"),
        parse_cell("sex", SEX_CODES.__getitem__, "F, M or O"),
        parse_cell("kvp", lambda text: _parse_number(text, "kvp?", 20, 200), "a tube voltage in kV"),
        parse_cell("contrast", lambda text: _CONTRAST[re.sub(r"[.,]0+$", "", text)], "yes or no"),
    )


def _read_header_exam(path: Path | None) -> Exam:
    with suppress(InputError, OSError):  # the error is reported when the study is read
        if path and (files := list_dicom_files(path)):
            return dicom.read_common_exam(files)
    return Exam()


def _resolve_path(text: str, roots: list[Path]) -> Path:
    """Return the path under the first root where it exists, or else under the first root."""
    paths = [root / text_to_path(text.replace("\\", "/")) for root in roots]
    return next(filter(Path.exists, paths), paths[0])


def _parse_number(text: str, unit_pattern: str, minimum: float, maximum: float) -> float:
    number = float(re.sub(f"{unit_pattern}$", "", text).replace(",", "."))
    if not minimum <= number <= maximum:
        raise ValueError(text)
    return number


def _find_unlisted_files(
    directory: Path, excluded_directory: Path | None, studies: list[StudyFiles], manifest_path: Path
) -> dict[Path, str]:
    """Return a skip reason for each file under `directory` that the manifest does not list."""
    try:
        discovery = discover_studies(directory, excluded_directory)
    except InputError:
        if not directory.is_dir():
            raise
        return {}
    listed_paths = {path.resolve() for study in studies for path in (study.mask, study.ct, manifest_path) if path}
    reasons = discovery.skipped | {
        path: "not in the manifest" for study in discovery.studies for path in (study.mask, study.ct) if path
    }
    return {
        path: reason for path, reason in reasons.items() if not {path.resolve(), path.resolve().parent} & listed_paths
    }
