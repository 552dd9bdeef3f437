"""The text summary of a data set's preparation."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from vertebra_fracture.outputs import align_table

from ..common import format_names
from .dataset import Record
from .prepare import PreparationResult


def summarize_preparation(result: PreparationResult, list_all_files: bool = False) -> str:
    """Return what was kept, dropped and skipped. `list_all_files` disables truncation of the skipped files."""
    assessed = result.dataset.select_assessed()
    lines = [f"Kept {len(assessed)} vertebrae of {len(assessed.scans)} scans and {len(assessed.patients)} patients."]
    lines += ["", *_format_grade_counts(assessed.records)]
    if ct_count := sum(map(assessed.has_intensities, range(len(assessed)))):
        lines += ["", f"{ct_count} graded vertebrae have CT intensities."]

    by_reason = defaultdict(list)
    for record in result.dataset.records:
        if record.reason:
            by_reason[record.reason].append(record)
    if by_reason:
        lines += ["", f"Dropped {len(result.dataset) - len(assessed)} vertebrae:"]
    for reason, records in sorted(by_reason.items(), key=lambda item: -len(item[1])):
        by_grade = sorted(records, key=lambda record: -(record.grade or 0))
        lines += [f"{len(records):>6}  {reason}: {format_names([_format_record(record) for record in by_grade])}"]
    if result.dropped_scans:
        lines += ["", f"Dropped {len(result.dropped_scans)} scans:"]
        lines += [f"  {scan}: {cause}" for scan, cause in result.dropped_scans.items()]
    if missing := result.missing_scans:
        lines += ["", f"{len(missing)} graded scans were not found: {format_names(missing)}"]
    return "\n".join(lines + _format_skipped_files(result.skipped_files, list_all_files))


def _format_skipped_files(reasons: dict[Path, str], list_all_files: bool) -> list[str]:
    by_reason = defaultdict(list)
    for path, reason in reasons.items():
        by_reason[reason].append(str(path))
    lines = ["", f"Skipped {len(reasons)} files:"] if reasons else []
    for reason, paths in by_reason.items():
        lines += [f"{len(paths):>6}  {reason}: {format_names(paths, len(paths) if list_all_files else 2)}"]
    return lines


def _format_grade_counts(records: Sequence[Record]) -> list[str]:
    counts = Counter((record.split or "(none)", record.grade) for record in records)
    splits = sorted({split for split, _ in counts})
    rows = [(split, *(str(counts[split, grade]) for grade in (None, 0, 1, 2, 3))) for split in splits]
    return align_table(("Split", "Ungraded", "Grade 0", "Grade 1", "Grade 2", "Grade 3"), rows, left=("Split",))


def _format_record(record: Record) -> str:
    return f"{record.scan} {record.level}" + (f" (grade {record.grade})" if record.grade else "")
