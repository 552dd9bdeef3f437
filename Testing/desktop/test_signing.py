"""Correcting and signing in the desktop application. The steps and most assertions are in inside/signing.py."""

import pydicom
import pytest

from graded_phantoms import write_volume
from input_files import write_series
from screened_phantoms import screen_files
from vertebra_fracture.core import Volume
from vertebra_fracture.inputs import StudyFiles
from vertebra_fracture.inputs.phantom import make_synthetic_ct, make_synthetic_spine

pytestmark = pytest.mark.timeout(3600)  # the first test may have to install torch

LEVELS = ("T11", "T12", "L1", "L2", "L3")


def write_patient(directory, patient_id, offset_mm=0):
    """Return the paths of a DICOM series and its mask, with a fracture at L1."""
    spine = make_synthetic_spine(LEVELS, {"L1": ("wedge", 0.5)}, spacing_mm=1.5)
    ijk_to_ras = spine.ijk_to_ras.copy()
    ijk_to_ras[1, 3] += offset_mm
    spine = Volume(spine.voxels, ijk_to_ras)
    tags = {"PatientID": patient_id, "PatientName": f"Phantom^{patient_id}", "StudyDate": "20240302"}
    write_series(make_synthetic_ct(spine), directory / patient_id, **tags)
    write_volume(spine, mask := directory / f"{patient_id}_msk.nii.gz")
    return directory / patient_id, mask


def test_findings_never_stand_beside_another_patient(window, tmp_path):
    paths = *write_patient(tmp_path, "A"), *write_patient(tmp_path, "B", offset_mm=40)
    assert window.call("signing.load_second_patient", *paths).startswith("Phantom A, Patient A, 2024-03-02")


def test_segment_editor_opens_a_copy_of_the_displayed_label_map(window, tmp_path):
    paths = *write_patient(tmp_path, "E"), *write_patient(tmp_path, "F", offset_mm=40)
    window.call("signing.open_label_map_in_editor", *paths)


def test_a_study_is_measured_with_the_mouse_signed_and_reopened(window, tmp_path):
    for name in ("out", "scene"):
        (tmp_path / name).mkdir()
    model_mm, reader_mm = window.call("signing.correct_and_sign", *write_patient(tmp_path, "C"), tmp_path / "out")
    assert reader_mm - model_mm == pytest.approx(3.0, abs=0.5)
    assert pydicom.dcmread(next((tmp_path / "out").rglob("findings_sr.dcm"))).VerificationFlag == "VERIFIED"
    window.call("signing.reopen_scene", tmp_path / "scene")


def test_mend_opens_segments_that_are_named_by_level(window, tmp_path):
    assert window.call("signing.mend_label_map", write_patient(tmp_path, "D")[1]) == [
        f"{level} vertebra" for level in LEVELS
    ]


def test_blind_signing_grades_only_what_was_on_screen(window, spines, tmp_path):
    screen_files(tmp_path / "results", [StudyFiles("whole", "", spines[2], None)])
    status, graded_levels = window.call("signing.sign_blind", tmp_path / "results")
    assert graded_levels[:3] == ["T1", "T2", "T3"] and "T10" not in graded_levels
    assert status.startswith("Never in the sagittal close-up, so not graded: T") and status.endswith("-L5 of whole.")


@pytest.mark.parametrize(
    ("size", "theme", "min_row_count"), [((1920, 1080), "Dark Slicer", 18), ((1440, 900), "Light Slicer", 10)]
)
def test_the_table_takes_the_spare_height_with_two_studies(window, spines, size, theme, min_row_count):
    assert window.call("signing.count_visible_rows", spines[1:], *size, theme) >= min_row_count
