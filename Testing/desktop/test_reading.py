"""The reading workflow in the desktop application. The steps and most assertions are in inside/reading.py."""

import csv
import tarfile

import numpy as np
import pytest

from desktop.application import Window
from graded_phantoms import create_spine, write_volume
from input_files import write_series
from later_scans import collapse_vertebra, make_rigid_transform
from mask_edits import transform_masks
from shared_data import REPOSITORY
from standin_weights import FINE_SPACING_MM, STRUCTURE_HU, create_coded_ct, write_model
from vertebra_fracture import analyze
from vertebra_fracture.inputs import read_vertebrae
from vertebra_fracture.inputs.nifti import write_nifti
from vertebra_fracture.inputs.phantom import make_synthetic_ct, make_synthetic_spine
from VertebraFractureLib.state.label_map import merge_masks

pytestmark = pytest.mark.timeout(3600)  # the first test may have to install torch


def write_follow_up_mask(mask, level, directory):
    """Write a follow-up mask in another pose, with a simulated fracture at `level`."""
    masks = transform_masks(
        collapse_vertebra(read_vertebrae(mask), level, 8), make_rigid_transform(np.zeros(3), [0.1, -0.05, 0.15], 40)
    )
    write_nifti(
        merge_masks(masks),
        directory / "later.nii.gz",
        {label: vertebra.level for label, vertebra in enumerate(masks, 1)},
    )
    return directory / "later.nii.gz"


def test_a_whole_spine_is_on_screen(window, spines):
    window.call("reading.analyze_whole_spine", spines[2])


def test_a_second_apply_restores_the_layout_and_each_preset_renders(window, spines):
    window.call("reading.check_view_presets", spines[1])


@pytest.mark.parametrize(("size", "theme"), [((1920, 1080), "Light Slicer"), ((1440, 900), "Dark Slicer")])
def test_the_panel_needs_no_scrolling(window, spines, size, theme):
    window.call("reading.check_panel_fits", spines[0], *size, theme)


def test_decisions_are_exported_to_the_report_and_for_training(window, spines, tmp_path):
    window.call("reading.decide_and_export", spines[0], tmp_path)
    assert "biconcave" in (tmp_path / "report.html").read_text("utf-8")
    rows = csv.DictReader((tmp_path / "grades.csv").read_text("utf-8").splitlines())
    assert [(row["level"], row["grade"], row["shape"]) for row in rows if row["grade"]] == [("L2", "3", "biconcave")]


def test_two_saved_patients_reopen_apart_and_also_without_the_extension(launcher, window, spines, tmp_path):
    scene = window.call("reading.save_two_patients", *spines[:2], tmp_path)
    window_without_extension = Window(launcher, tmp_path, with_extension=False)
    try:
        window_without_extension.call("without_extension.open_scene", scene)
    finally:
        window_without_extension.quit()


def test_a_mixed_scene_of_the_first_release_opens(window, tmp_path):
    with tarfile.open(REPOSITORY / "Testing" / "slicer_extension" / "mixed_scene_0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    window.call("reading.open_mixed_scene", tmp_path / "scene" / "mixed.mrml")


def test_the_exported_sr_loads_back_with_its_figures(window, tmp_path):
    write_series(make_synthetic_ct(create_spine()), tmp_path / "ct")
    write_volume(create_spine(), mask := tmp_path / "phantom_msk.nii.gz")
    (tmp_path / "out").mkdir()
    rows, losses = window.call("reading.export_and_load_dicom", tmp_path / "ct", mask, tmp_path / "out")
    (column,) = (name for name in rows[0] if name.startswith("Height loss"))
    assert [float(row[column]) for row in rows] == pytest.approx(losses, abs=0.1)


def test_a_plain_ct_goes_through_a_segmenter_to_findings(window, tmp_path):
    if not window.call("reading.has_nnunet"):
        pytest.skip("this desktop Slicer lacks nnU-Net: install the NNUNet extension")
    fractured = make_synthetic_spine(("T11", "T12", "L1", "L2", "L3"), {"L1": ("wedge", 0.45)}, FINE_SPACING_MM)
    write_series(create_coded_ct(fractured), tmp_path / "ct")
    segmenter = write_model(tmp_path / "model", ["background", *STRUCTURE_HU])
    assert "Vertebral fracture at L1 (severe wedge)" in window.call("reading.analyze_ct", tmp_path / "ct", segmenter)


def test_missing_slices_of_a_dicom_ct_are_reported(window, tmp_path):
    spine = make_synthetic_spine(("T12", "L1", "L2", "L3"), {"L1": ("wedge", 0.45)}, 1.5)
    _, paths = write_series(make_synthetic_ct(spine), tmp_path / "ct")
    middle = int(np.median(np.nonzero(spine.voxels == 21)[2]))
    for path in paths[middle - 1 : middle + 2]:
        path.unlink()
    write_volume(spine, mask := tmp_path / "spine_msk.nii.gz")
    warnings, densities_hu = window.call("reading.analyze_with_dicom_ct", mask, tmp_path / "ct")
    expected = analyze(mask, tmp_path / "ct")
    assert warnings == list(expected.warnings) and densities_hu[2] is None
    assert densities_hu == pytest.approx([finding.density_hu for finding in expected.vertebrae], abs=5)


def test_the_prior_and_current_scans_are_shown_in_the_same_plane(window, spines, tmp_path):
    summary = window.call("reading.compare_with_prior", spines[0], write_follow_up_mask(spines[0], "L2", tmp_path))
    assert summary.startswith("New vertebral fracture at L2")


def test_the_panel_follows_scripts_which_leave_no_worker(window, spines):
    window.call("reading.run_scripts", *spines[:2])
    window.wait_until(lambda: window.count_workers() == 1)


def test_cancel_leaves_no_result(window, spines):
    window.call("reading.cancel_analysis", spines[0])


def test_deleting_the_folder_item_removes_all_nodes(window, spines):
    window.call("reading.delete_folder_item", spines[1])


def test_quitting_during_an_analysis_logs_no_error(window, spines):
    window.quit("reading.quit_during_analysis", spines[2])
