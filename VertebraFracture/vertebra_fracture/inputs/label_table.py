"""Resolve the value of `--labels`: a convention, or a user's table that maps label numbers to levels."""

import csv
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from ..core import InputError, parse_json
from .conventions import CONVENTIONS, find_convention
from .names import find_mentioned_level, parse_level

MAX_LABEL_TABLE_BYTES = 1 << 20
_NUMBER = re.compile(r"\+?\d{1,10}([.,]0+)?|\d([.,]\d+)?[eE]\+?0?\d")
_COMMENT = re.compile(r"\s*#(?![A-Z/0]+[!?]?[,;\t])")  # does not match a spreadsheet's #N/A
_NUMBER_HEADING = re.compile(r"(label)?[ _]?(number|value|id|key|index)?", re.IGNORECASE)

LabelEntry = tuple[str, int, str]  # the position in the file for error messages, the label number, the name


def read_labels(labels: str | Path | Mapping[int, str], used_numbers: Collection[int] = ()) -> dict[int, str]:
    """Return the level of each label number.

    Args:
        labels: The name of a convention, the path of a JSON or text table, or a dict such as {1: "L1"}.
        used_numbers: The labels present in the image. An invalid level such as `L7`, which some tools' own tables
            contain, is an error only for these.

    Raises:
        InputError: The table is unreadable, ambiguous or contradictory.
    """
    if isinstance(labels, Mapping):
        document = json.dumps({str(key): str(value) for key, value in labels.items()})
        return _resolve_levels(_parse_json(document.encode()), used_numbers)
    if convention := find_convention(str(labels)):
        return CONVENTIONS[convention]
    try:
        with Path(labels).open("rb") as file:
            content = file.read(MAX_LABEL_TABLE_BYTES + 1)
    except (OSError, TypeError) as error:
        raise InputError(
            f"--labels {labels} is neither a readable file nor one of: {', '.join(CONVENTIONS)}"
        ) from error
    try:
        if len(content) > MAX_LABEL_TABLE_BYTES:
            raise InputError("it is over the limit of 1 MB")
        parse = _parse_json if Path(labels).suffix.lower() == ".json" else _parse_table
        return _resolve_levels(parse(content), used_numbers)
    except json.JSONDecodeError as error:
        raise InputError(f"--labels {labels}: it is not valid JSON ({error})") from error
    except (ValueError, csv.Error) as error:
        raise InputError(f"--labels {labels}: {error}") from error


def _resolve_levels(entries: Iterable[LabelEntry], used_numbers: Collection[int]) -> dict[int, str]:
    levels: dict[int, str] = {}
    unrecognized = []
    for position, number, name in entries:
        if not (level := parse_level(name)):
            unrecognized += [(position, name)] if number in used_numbers else []
        elif number == 0:
            raise InputError(f"{position}: 0 is the background, and cannot be {level}")
        elif levels.setdefault(number, level) != level:
            raise InputError(f"{position}: {number} is both {levels[number]} and {level}")
    for position, name in unrecognized:
        drops_vertebra = find_mentioned_level(name) not in (None, *levels.values())  # false for the disc L5-S with L5
        if drops_vertebra or re.fullmatch(r"(vertebrae?[ _])?[CTL] ?\d+", name, re.IGNORECASE):
            raise InputError(f"{position}: {name!r} is not a level; write it like L1")
    if not levels:
        raise InputError("it maps no number to a level; write lines like 20,L1")
    return levels


def _parse_json(content: bytes) -> Iterator[LabelEntry]:
    """Parse {"20": "L1"} or {"L1": 20}, nnU-Net's dataset.json, or MOOSE's organ_indices.json."""
    document = parse_json(content, object_pairs_hook=tuple)  # preserves duplicate keys
    if not isinstance(document, tuple) or not isinstance(items := dict(document).get("labels", document), tuple):
        raise InputError('it must be an object like {"20": "L1"}')
    if isinstance(entries := dict(document).get("organ_indices"), tuple):
        items = tuple((key, dict(entry).get("name")) for key, entry in entries if isinstance(entry, tuple))
    for key, value in items:
        name, numbers = (str(value), key) if _NUMBER.fullmatch(key.strip()) else (key, value)
        for number in map(str, numbers if isinstance(numbers, list) else [numbers]):
            if _NUMBER.fullmatch(number.strip()):
                yield f"entry {key!r}", _parse_integer(number), name
            elif parse_level(name) or parse_level(number):
                raise InputError(f"entry {key!r} has no integer")


def _parse_table(content: bytes) -> Iterator[LabelEntry]:
    """Parse lines with a number and a name in either order, ignoring titles, comments and other columns."""
    if b"\0" in content:
        raise InputError("it is not UTF-8 text; save it as CSV UTF-8")
    lines = ["" if _COMMENT.match(line) else line for line in content.decode("utf-8-sig", "replace").splitlines()]
    delimiter = max(",;\t|=: ", key=lambda candidate: sum(_is_entry(_split_cells(line, candidate)) for line in lines))
    number_column = 0 if delimiter == " " else None  # the color tables of Slicer and ITK-SNAP start with the number
    for line_number, line in enumerate(lines, 1):
        position, cells = f"line {line_number}", _split_cells(line, delimiter)
        numbers = {index: _parse_integer(cell) for index, cell in enumerate(cells) if _NUMBER.fullmatch(cell)}
        names = [cell for cell in cells if cell and not _NUMBER.fullmatch(cell)]
        names_by_level = {parse_level(name): name for name in names if parse_level(name)}
        if len(names_by_level) > 1:
            raise InputError(f"{position} names more than one level")
        if not numbers:
            if names_by_level or any(map(parse_level, re.findall(r"\d[,;\t]\s*(\w+)$", line))):
                raise InputError(f"{position} has a level but no integer in a cell of its own: {line.strip()!r}")
            heading_indices = [index for index, cell in enumerate(cells) if cell and _NUMBER_HEADING.fullmatch(cell)]
            number_column = heading_indices[0] if len(heading_indices) == 1 else number_column
        elif len(numbers) == 1 or number_column in numbers:
            number = numbers[number_column] if number_column in numbers else next(iter(numbers.values()))
            yield from ((position, number, name) for name in names_by_level.values() or names)
        elif names_by_level:
            raise InputError(f"{position} has several numbers; give the column of label numbers the heading 'label'")


def _split_cells(line: str, delimiter: str) -> list[str]:
    line = " ".join(line.split()) if delimiter == " " else line
    reader = csv.reader([line], delimiter=delimiter, skipinitialspace=delimiter != "\t")
    return [cell.strip() for cell in next(reader, [])]


def _is_entry(cells: list[str]) -> bool:
    """Return whether `cells` contain both a number and a level."""
    return any(map(_NUMBER.fullmatch, cells)) and any(map(parse_level, cells))


def _parse_integer(text: str) -> int:
    if not (number := float(text.replace(",", "."))).is_integer():
        raise InputError(f"{text} is not an integer")
    return int(number)
