"""Export a reviewed study as a mask and rows of grades.csv, the input format of `vertebra-fracture-train prepare`."""

import csv
import hashlib
from pathlib import Path

from vertebra_fracture import inputs
from vertebra_fracture.core import Finding, InputError, Study, Volume, write_atomically
from vertebra_fracture.outputs import Cell, format_csv

from .label_map import merge_masks
from .pseudonyms import ExportIdentity, register_pseudonyms
from .serialization import get_masks

COLUMNS = ["scan", "patient", "level", "grade", "shape", "deformity", "model_grade", "model_probability"]


def export_study(study: Study, directory: Path, identity: ExportIdentity, ct: Volume | None = None) -> None:
    """Add the study to `directory`, replacing only an earlier export of the same scan.

    Raises:
        InputError: If `directory` contains the pseudonym key, an incompatible grades.csv or an unlisted mask.
    """
    if identity.key_path.resolve().is_relative_to(directory.resolve()):
        raise InputError(f"{directory} holds the key to the pseudonyms, {identity.key_path}; choose another directory")
    scan, table_path = identity.scan_pseudonym, directory / "grades.csv"
    rows = _read_grade_rows(table_path)
    replaced_scans = {row[0] for row in rows if row[0].split("+")[-1] == scan}  # format 1 prefixed the node name
    if _get_mask_path(directory, scan).exists() and scan not in replaced_scans:
        raise InputError(
            f"{_get_mask_path(directory, scan)} is not listed in grades.csv; move it, or choose another directory"
        )
    patient = register_pseudonyms(identity)
    # Format 1 identified patients by a hash. Migrate it, so that a patient keeps a single pseudonym.
    migrated_patients = {"patient-" + hashlib.sha256(identity.patient_id.encode()).hexdigest()[:8]: patient}
    other_rows = [
        [row[0], migrated_patients.get(row[1], row[1]), *row[2:]] for row in rows if row[0] not in replaced_scans
    ]
    segmented = [finding for finding in study.vertebrae if finding.mask]
    new_rows = [[scan, patient, *_format_grade_cells(finding)] for finding in segmented]
    names = {label: finding.name for label, finding in enumerate(segmented, 1)}
    with write_atomically(table_path) as temporary_path:
        temporary_path.write_text(format_csv([COLUMNS, *other_rows, *new_rows]), encoding="utf-8")
        inputs.write_nifti(merge_masks(get_masks(study)), _get_mask_path(directory, scan), names)
        if ct:
            inputs.write_nifti(ct, directory / f"{scan}_ct.nii.gz")
    for replaced_scan in replaced_scans - {scan}:
        _get_mask_path(directory, replaced_scan).unlink(missing_ok=True)


def _get_mask_path(directory: Path, scan: str) -> Path:
    return directory / f"{Path(scan).name}_seg.nii.gz"


def _format_grade_cells(finding: Finding) -> list[Cell]:
    """Return a grades.csv row's cells. Only reader grades become labels, never the model's predictions."""
    grade = (finding.reader_grade or 0) if finding.is_reader_graded else None
    reviewed_shape = finding.review and finding.review.shape
    shape = reviewed_shape or (finding.shape if grade and grade == finding.grade else None)
    return [finding.name, grade, shape, finding.is_deformity, finding.grade, finding.probability]


def _read_grade_rows(table_path: Path) -> list[list[str]]:
    if not table_path.exists():
        return []
    try:
        header, *rows = csv.reader(table_path.read_text(encoding="utf-8-sig").splitlines(keepends=True))
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(f"cannot add to {table_path}: {error}") from error
    if header != COLUMNS:
        raise InputError(f"{table_path} has other columns than this export writes; choose another directory")
    if any(row and len(row) != len(COLUMNS) for row in rows):
        raise InputError(
            f"{table_path} has a row without exactly {len(COLUMNS)} cells; repair it, or choose another directory"
        )
    return [row for row in rows if row]
