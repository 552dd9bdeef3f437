"""Discovery of training scans, with their patients and splits."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vertebra_fracture.core import InputError
from vertebra_fracture.inputs import (
    GradeTable,
    StudyFiles,
    discover_studies,
    get_patient_key,
    get_scan_key,
    normalize_patient_id,
    parse_split,
)


@dataclass(frozen=True)
class TrainingScan:
    """The files and the identity of one scan."""

    name: str
    patient: str
    split: str | None
    table_key: str  # the scan's name in the table of grades
    mask: Path | None
    ct: Path | None
    labels: str | None = None  # the mask's label convention, if a cohort specifies one


def find_grade_tables(directories: Sequence[Path], grades_path: Path | None) -> list[Path]:
    """Return `grades_path` if it is given, or else the grades.csv of each directory that has one."""
    defaults = [directory / "grades.csv" for directory in directories]
    return [grades_path] if grades_path else [path for path in defaults if path.is_file()]


def find_scans(
    directories: Sequence[Path], grades: GradeTable, skipped_files: dict[Path, str] | None = None
) -> list[TrainingScan]:
    """Return the scans in `directories`.

    Args:
        directories: The directories to search.
        grades: The table whose patients and splits take precedence over the file names.
        skipped_files: If given, receives each file that belongs to no scan, with the reason.

    Raises:
        InputError: A scan occurs twice, or a patient is in two splits.
    """
    studies = []
    for directory in directories:
        discovery = discover_studies(directory)
        studies += [(files, directory) for files in discovery.studies]
        if skipped_files is not None:
            skipped_files |= discovery.skipped
    scan_counts = Counter(files.patient for files, _ in studies)
    scans, first_names = [], dict[str, str]()
    for files, directory in studies:
        scan = _identify_scan(files, directory, grades, scan_counts[files.patient] == 1)
        if (key := normalize_patient_id(files.presumed_exam.patient_id)) and scan.table_key not in grades.patients:
            scan = replace(scan, patient=first_names.setdefault(key, scan.patient))  # patient IDs are never stored
        scans.append(scan)
    _validate_patient_splits(
        [(scan.name, scan.patient, scan.split) for scan in scans]
        + [(scan, patient, grades.splits.get(scan)) for scan, patient in grades.patients.items()]
    )
    masks: dict[str, Path] = {}
    for scan in scans:
        if scan.mask and masks.setdefault(scan.name, scan.mask) != scan.mask:
            raise InputError(
                f"{masks[scan.name]} and {scan.mask} are both the scan {scan.name}. "
                "Rename one, or prepare two kinds of mask as two data sets"
            )
    return list({scan.mask or scan.ct: scan for scan in scans}.values())


def _validate_patient_splits(scans: Iterable[tuple[str, str, str | None]]) -> None:
    first_seen: dict[str, tuple[str, str]] = {}
    for scan, patient, split in scans:
        if split and first_seen.setdefault(patient, (split, scan))[0] != split:
            raise InputError(
                f"the patient {patient} is in two splits: {first_seen[patient][0]} (scan {first_seen[patient][1]}) "
                f"and {split} (scan {scan})"
            )


def _identify_scan(files: StudyFiles, directory: Path, grades: GradeTable, is_only_scan: bool) -> TrainingScan:
    """Return the scan of `files`. The table's patient and split take precedence over those in the path."""
    mask, ct = (file.absolute() if file else None for file in (files.mask, files.ct))
    paths = [path for path in (mask, ct) if path]
    aliases = [files.name, *(path.name for path in paths), *([files.patient] if is_only_scan else [])]
    name = get_scan_key(files.name)
    table_key = next((key for key in map(get_scan_key, aliases) if key in grades.scans), name)

    parts = paths[0].parts[len(directory.absolute().parts) - 1 :]
    split_directory = next(filter(parse_split, reversed(parts[:-1])), "")
    patient = files.patient
    # Discovery names train/a and test/a "train_a" and "test_a", but they are one patient.
    if split_directory and patient not in "/".join(parts):
        patient = patient.replace(f"{split_directory}_", "", 1)
    split = grades.splits.get(table_key) or parse_split(split_directory)
    return TrainingScan(name, grades.patients.get(table_key) or get_patient_key(patient), split, table_key, mask, ct)
