"""Small scans for the tests of cohorts, and what a reader does with a cohort in ./results."""

import csv
from functools import cache
from pathlib import Path

import numpy as np

from example_studies import get_entry
from input_files import write_series
from vertebra_fracture.cohort import Reader, ReadingStore, get_next_edited_mask_path
from vertebra_fracture.inputs import write_nifti
from vertebra_fracture.inputs.phantom import VERSE_NUMBERS, make_synthetic_ct, make_synthetic_spine
from vertebra_fracture.outputs import read_results

RESULTS = Path("results")
LEVELS = ("T12", "L1", "L2")
LABEL_NAMES = {number: level for level, number in VERSE_NUMBERS.items()}
IDENTITY = {"PatientID": "MRN4711", "PatientName": "Test^Case", "PatientBirthDate": "19480229"}
IDENTITY |= {"AccessionNumber": "ACC99", "StudyDate": "20240302"}
SECRETS = (b"MRN4711", b"Test^Case", b"19480229", b"ACC99", b"2024-03-02")


@cache
def create_spine(loss=0.0, shift=0, levels=LEVELS):
    """Return a label map whose L1 is a wedge that has lost `loss`, moved to the right by `shift` voxels."""
    spine = make_synthetic_spine(levels, {"L1": ("wedge", loss)}, spacing_mm=1.5)
    return spine.with_voxels_at(spine.voxels, np.array([shift, 0, 0]))


def write_mask(path, loss=0.0, shift=0):
    write_nifti(create_spine(loss, shift), Path(path))


def write_dicom_ct(directory, shift=0, loss=0.0, **tags):
    """Write the CT of the spine, and return the paths of its slices."""
    return write_series(make_synthetic_ct(create_spine(loss, shift)), Path(directory), **IDENTITY | tags)[1]


def mend_mask(name, loss=0.0, shift=0):
    write_nifti(create_spine(loss, shift), get_next_edited_mask_path(RESULTS / name), LABEL_NAMES)


def record_grades(reader, name, *grades, levels=(None,) * 3, sign=True):
    findings = [
        finding.with_review(grade=grade, level=level)
        for finding, grade, level in zip(read_results(RESULTS / name), grades, levels, strict=False)
    ]
    ReadingStore(RESULTS).record_decisions(Reader(reader), get_entry(RESULTS, name), findings, sign)


def read_rows(file_name, *columns):
    """Return these columns of a table in ./results, as a sorted list of tuples."""
    rows = csv.DictReader((RESULTS / file_name).read_text(encoding="utf-8").splitlines())
    return sorted(tuple(row[column] for column in columns) for row in rows)


def find_secrets(secrets=SECRETS):
    """Return the files in ./results that contain any of `secrets`."""
    files = filter(Path.is_file, RESULTS.rglob("*"))
    return [str(path) for path in files if any(secret in path.read_bytes() for secret in secrets)]
