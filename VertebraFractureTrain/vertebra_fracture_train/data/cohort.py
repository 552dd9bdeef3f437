"""Training scans and final grades from a cohort that has been screened and read."""

from pathlib import Path

from vertebra_fracture.cohort import collect_grades, open_cohort
from vertebra_fracture.core import InputError
from vertebra_fracture.inputs import GradeLabel, GradeTable, get_patient_key, get_scan_key

from .scans import TrainingScan


def read_cohort_scans(directory: Path, grades_path: Path | None, grades: GradeTable) -> list[TrainingScan]:
    """Return the cohort's scans, and add their final grades to `grades`.

    The table at `grades_path` counts as one more reader. The model's own grades are never used as labels.

    Raises:
        InputError: The cohort has no final grade.
    """
    cohort = open_cohort(directory)
    graded = collect_grades(cohort, [grades_path] if grades_path else [])
    table_keys = {study.name: f"{directory}/{study.name}" for study in cohort.screened_studies}
    patients = {vertebra.study: vertebra.patient for vertebra in graded.vertebrae}
    for vertebra in graded.vertebrae:
        if (final := vertebra.final_grade_range) and final[0] == final[1] and vertebra.mask_level:
            grades.labels.setdefault(table_keys[vertebra.study], {})[vertebra.mask_level] = GradeLabel(final[0])
    if not grades.labels.keys() & table_keys.values():
        raise InputError(f"{directory} has no final grade: no study is signed, or the readers disagree on every level")
    scans = []
    for study in sorted(cohort.screened_studies, key=lambda listed_study: listed_study.name):
        patient = get_patient_key(patients.get(study.name, study.name))
        (mask, labels), ct = cohort.get_mask_source(study), study.files.ct
        scans.append(TrainingScan(get_scan_key(study.name), patient, None, table_keys[study.name], mask, ct, labels))
    return scans
