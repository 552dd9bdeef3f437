"""Text output: atomic files, and Markdown that is also readable in a terminal."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from vertebra_fracture.core import InputError, write_atomically
from vertebra_fracture.outputs import check_writable


def write_text(path: Path, text: str) -> None:
    """Write `text` atomically as UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def validate_report_directory(directory: Path, report_name: str, *other_names: str) -> None:
    """Raise InputError if writing a report would replace a file that an earlier run did not write.

    Args:
        directory: The output directory.
        report_name: The Markdown report, whose title identifies the output of an earlier run.
        other_names: The other files that will be written.
    """
    check_writable(directory)
    report_path = directory / report_name
    if report_path.is_file() and report_path.read_bytes().split()[:2] == [b"#", report_path.stem.capitalize().encode()]:
        return
    if existing := [directory / name for name in (report_name, *other_names) if (directory / name).exists()]:
        raise InputError(f"{existing[0]} was not written by this command; move it, or choose another directory")


def format_names(names: Sequence[str], limit: int = 4) -> str:
    """Join the first `limit` names, and count the rest."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def describe_difference(settings: Mapping[str, object], stored: Mapping[str, object]) -> str:
    """Return the end of the error message for a stored run with other settings, or "" if they are equal."""
    names = sorted(name for name in {*settings, *stored} if settings.get(name) != stored.get(name))
    advice = "choose another output, or delete that directory to start again"
    return f"differs in {', '.join(names).replace('_', ' ')}: {advice}" if names else ""


def escape_markdown(text: str) -> str:
    """Return `text` on one line with markup characters escaped, for names from users' files."""
    return re.sub(r"([\\|<\[*`])", r"\\\1", " ".join(text.split()))


def format_markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Return the lines of a table with aligned columns."""
    cells = [[escape_markdown(cell) for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells]
