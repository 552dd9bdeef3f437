"""Read a CSV or xlsx file as rows of text under recognized headings."""

import csv
import io
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...core import InputError, import_on_use, read_limited_bytes
from ..archives import check_archive
from .keys import normalize_text

MAX_TABLE_BYTES = 50_000_000  # of the file, and of a workbook's uncompressed content
MAX_SHEET_ROWS = 1_048_576  # as in Excel
MAX_SHEET_CELLS = 10_000_000  # including the empty cells before the last cell of a row
_EMPTY = ("", "-", "na", "n/a", "#n/a", "nan", "null")
_TOTALS = re.compile(
    r"((grand |sub)?totals?|sum(me)?|gesamt|mean|average|median|count|overall)"
    r"( (of|all|number|count|fractures?|grades?|vertebrae|scans|cases|patients))*"
)

Sheet = list[tuple[int, list[str]]]  # the non-empty rows, each with its row number
Columns = list[str | None]  # the canonical name of each column, or None if it is not recognized


@dataclass(frozen=True)
class Table:
    """A header row and the rows below it."""

    headings: list[str]
    columns: Columns
    rows: list[tuple[int, dict[str, str]]]  # each row's number, and its non-empty cells by column name
    other_cells: dict[int, dict[str, str]]  # by row number: the non-empty cells of unrecognized columns, by heading


def read_tables(
    path: Path, identify_column: Callable[[str], str | None], has_required_columns: Callable[[Columns], bool]
) -> Iterator[Table]:
    """Yield the table of each sheet that has a header row, ignoring titles, totals and repeated headers.

    Args:
        path: A CSV or xlsx file.
        identify_column: Returns the canonical column name for a heading, or None.
        has_required_columns: Returns whether a row with these columns is the header row.

    Raises:
        InputError: The file is unreadable or too large, or two columns have the same canonical name.
    """
    for sheet in _read_sheets(path):
        for index, (header_number, headings) in enumerate(sheet):
            if not has_required_columns(columns := list(map(identify_column, headings))):
                continue
            if duplicates := [name for name, count in Counter(columns).items() if name and count > 1]:
                raise InputError(
                    f"{path}, row {header_number}: two columns give the {duplicates[0]}. Rename or remove one"
                )
            rows = [(number, cells) for number, cells in sheet[index:] if cells != headings and not _is_total(cells)]
            other_headings = [None if name else heading for name, heading in zip(columns, headings, strict=True)]
            yield Table(
                headings,
                columns,
                [(number, _map_cells(cells, columns)) for number, cells in rows],
                {number: _map_cells(cells, other_headings) for number, cells in rows},
            )
            break


def normalize_heading(heading: str) -> str:
    """Remove case, punctuation and parenthesized text: `Study ID (ours)` becomes `studyid`."""
    return re.sub(r"\(.*\)|[\W_]", "", normalize_text(heading))


def _map_cells(cells: list[str], columns: Columns) -> dict[str, str]:
    return {
        name: cell for name, cell in zip(columns, cells, strict=False) if name and normalize_text(cell) not in _EMPTY
    }


def _is_total(cells: list[str]) -> bool:
    return bool(_TOTALS.fullmatch(re.sub(r"\s*(\(.*\))?:?$", "", normalize_text(next(filter(None, cells))))))


def _read_sheets(path: Path) -> Iterator[Sheet]:
    """Yield a workbook's sheets, or one sheet per delimiter for a text file; only the right one has a header row."""
    try:
        content = read_limited_bytes(path, MAX_TABLE_BYTES)
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            yield from _read_workbook(content)
            return
        text = content.decode("utf-8-sig")
        for delimiter in ",;\t|":
            yield _clean_rows(csv.reader(io.StringIO(text, None), delimiter=delimiter, skipinitialspace=True))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f"{path} is not a table in UTF-8 text. Save it as CSV UTF-8 or as .xlsx") from error


def _read_workbook(content: bytes) -> Iterator[Sheet]:
    try:
        check_archive(zipfile.ZipFile(io.BytesIO(content)), MAX_TABLE_BYTES)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            workbook = import_on_use("openpyxl").load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        for worksheet in workbook.worksheets:
            worksheet.reset_dimensions()  # some writers record a wrong size
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                sheet = _clean_rows(worksheet.iter_rows(values_only=True))
            yield sheet
    except InputError as error:
        raise InputError(f"{error}. Delete the unused rows and columns, or save the table as CSV") from error
    except ImportError as error:
        raise InputError("reading .xlsx needs openpyxl. Install it, or save the table as CSV") from error
    except Exception as error:  # openpyxl propagates any exception from its zip and XML readers
        raise InputError(f"it is not a readable .xlsx workbook ({error})") from error


def _clean_rows(rows: Iterable[Sequence[object]]) -> Sheet:
    """Convert rows to text and drop the empty ones. Raises InputError at the first row past a limit."""
    sheet, cell_count = [], 0
    for number, row in enumerate(rows, 1):
        cell_count += len(row)
        if number > MAX_SHEET_ROWS or cell_count > MAX_SHEET_CELLS:
            raise InputError(
                f"at row {number:,}, which has {len(row):,} columns, the table exceeds the limit of "
                f"{MAX_SHEET_ROWS:,} rows or {MAX_SHEET_CELLS:,} cells"
            )
        if any(cells := ["" if cell is None else str(cell).replace("\0", "").strip() for cell in row]):
            sheet.append((number, cells))
    return sheet
