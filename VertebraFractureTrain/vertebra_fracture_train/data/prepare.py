"""Preparation of a data set: measure every vertebra of the input scans and store the samples."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from vertebra_fracture.cohort import has_index
from vertebra_fracture.core import LEVELS, InputError
from vertebra_fracture.inputs import GradeLabel, read_ct, read_grades, read_labels, read_vertebrae
from vertebra_fracture.models import compute_scan_fingerprint, sample_intensity_patch
from vertebra_fracture.quality import measure_spine

from ..common import create_progress_bar
from .cohort import read_cohort_scans
from .dataset import Dataset, DatasetEntry, Record, write_dataset
from .reasons import BEYOND_MASK, FOREIGN_MATERIAL, MISSING_FROM_MASK
from .scans import TrainingScan, find_grade_tables, find_scans


@dataclass(frozen=True)
class PreparationResult:
    """The stored data set, and the inputs that it does not contain."""

    dataset: Dataset
    dropped_scans: dict[str, str]  # the reason, by scan name
    missing_scans: tuple[str, ...]  # graded scans that are in no input directory
    skipped_files: dict[Path, str]  # files that belong to no scan, with the reason


def prepare_dataset(
    directories: Sequence[Path],
    output_directory: Path,
    grades_path: Path | None = None,
    labels: str | None = None,
    with_intensities: bool = False,
) -> PreparationResult:
    """Measure the scans in `directories` and write a data set.

    Args:
        directories: Directories of masks. One that `batch` wrote contributes its masks, corrected ones where they
            exist, with the readers' final grades.
        output_directory: The data set's directory.
        grades_path: The table of grades. None uses each directory's grades.csv, if any.
        labels: The label convention of the masks.
        with_intensities: Whether to store the CT patch of each graded vertebra.

    Raises:
        InputError: The inputs are inconsistent, or no vertebra can be assessed.
    """
    if labels is not None:
        read_labels(labels)  # fail early; otherwise every scan would be dropped
    cohort_directories = [directory for directory in directories if has_index(directory)]
    directories = [directory for directory in directories if directory not in cohort_directories]
    grades_paths = find_grade_tables(directories, grades_path) if directories else []
    grades = read_grades(*grades_paths)
    skipped_files: dict[Path, str] = {}
    scans = find_scans(directories, grades, skipped_files)
    table_paths = {path.resolve() for path in grades_paths}
    skipped_files = {path: reason for path, reason in skipped_files.items() if path.resolve() not in table_paths}
    table_keys = {scan.table_key for scan in scans}
    if grades_paths and not table_keys & grades.scans:
        graded, found = (", ".join(sorted(keys)[:3]) or "none" for keys in (grades.scans, table_keys))
        raise InputError(f"{grades_paths[0]} names none of the scans. It has {graded}; the directories have {found}")
    scans += [scan for directory in cohort_directories for scan in read_cohort_scans(directory, grades_path, grades)]
    table_keys = {scan.table_key for scan in scans}
    duplicates = [name for name, count in Counter(scan.name for scan in scans).items() if count > 1]
    if cohort_directories and duplicates:
        raise InputError(f"the scan {duplicates[0]} occurs twice; omit the cohort's source directory")
    dropped_scans: dict[str, str] = {}

    def generate_entries() -> Iterator[DatasetEntry]:
        assessed_count = 0
        for scan in create_progress_bar(iterable=scans, desc="Preparing", unit="scan"):
            try:
                entries = list(_measure_scan(scan, grades.labels.get(scan.table_key, {}), labels, with_intensities))
            except InputError as error:
                dropped_scans[scan.name] = str(error)
                continue
            assessed_count += sum(record.reason is None for record, _, _ in entries)
            yield from entries
        if not assessed_count:
            causes = "".join(f". {scan}: {cause}" for scan, cause in list(dropped_scans.items())[:1])
            raise InputError(f"none of the {len(scans)} scans has a vertebra that can be assessed{causes}")

    dataset = write_dataset(output_directory, generate_entries())
    return PreparationResult(dataset, dropped_scans, tuple(sorted(grades.labels.keys() - table_keys)), skipped_files)


def _measure_scan(
    scan: TrainingScan, labels_by_level: dict[str, GradeLabel], labels: str | None, with_intensities: bool
) -> Iterator[DatasetEntry]:
    if scan.mask is None:
        raise InputError("it has a CT and no mask. Make one with `vertebra-fracture segment`")
    masks = read_vertebrae(scan.mask, scan.labels or labels)
    vertebrae, fingerprint = measure_spine(masks).vertebrae, compute_scan_fingerprint(masks)
    ct = read_ct(scan.ct) if with_intensities and labels_by_level and scan.ct else None

    def create_record(level: str, reason: str | None) -> Record:
        label = labels_by_level.get(level, GradeLabel(None))
        if level in labels_by_level and label.grade is None:
            reason = FOREIGN_MATERIAL
        return Record(scan.name, scan.patient, scan.split, level, label.grade, label.shape, reason, fingerprint)

    for vertebra in vertebrae:
        entry, sample = create_record(vertebra.mask.level, vertebra.reason), vertebra.sample
        patch = sample_intensity_patch(ct, sample.body.frame) if ct and sample and entry.grade is not None else None
        yield entry, sample, patch

    ranks = [LEVELS.index(vertebra.mask.level) for vertebra in vertebrae]
    for level in labels_by_level:
        if (rank := LEVELS.index(level)) not in ranks:
            yield create_record(level, MISSING_FROM_MASK if min(ranks) < rank < max(ranks) else BEYOND_MASK), None, None
