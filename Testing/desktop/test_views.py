"""The reading views in the desktop application. The steps and assertions are in inside/views.py."""

import numpy as np
import pytest

from desktop.test_reading import write_follow_up_mask
from graded_phantoms import write_volume
from input_files import write_series
from screened_phantoms import screen_files
from shared_data import DATA, needs_data
from vertebra_fracture import analyze
from vertebra_fracture.cohort import BatchOptions
from vertebra_fracture.core import Exam, Volume
from vertebra_fracture.inputs import StudyFiles
from vertebra_fracture.inputs.phantom import make_synthetic_ct, make_synthetic_spine

pytestmark = pytest.mark.timeout(3600)  # the first test may have to install torch


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    """Return the mask file and the DICOM directory of a spine with a fracture at L1."""
    directory = tmp_path_factory.mktemp("scan")
    spine = make_synthetic_spine(("T11", "T12", "L1", "L2", "L3"), {"L1": ("wedge", 0.5)})
    write_volume(spine, directory / "phantom_msk.nii.gz")
    write_series(make_synthetic_ct(spine), directory / "ct", StudyDate="20240302")
    return directory / "phantom_msk.nii.gz", directory / "ct"


def test_a_study_with_a_ct_is_read_on_both_screens_and_in_both_themes(window, scan):
    window.call("views.open_study", *scan)
    for size, theme in (((1440, 900), "Dark Slicer"), ((1920, 1080), "Light Slicer")):
        window.call("views.check_layout", *size, theme)
    for step in ("check_picking", "check_overlay_key", "check_reader_colors", "check_key_points"):
        window.call(f"views.{step}")


@needs_data
def test_a_study_opens_on_a_sagittal_section_although_its_worst_mask_is_oblique(window):
    assert window.call("views.measure_opening_tilt_deg", DATA / "segmenters/a/verse/sub-verse026_seg.nii.gz") < 20


def test_a_key_point_is_marked_on_the_prior_scan(window, spines, tmp_path):
    window.call("views.check_prior_mark", spines[0], write_follow_up_mask(spines[0], "L2", tmp_path))


def test_the_worklist_has_all_five_3d_views_and_the_prior_key_points(window, spines, tmp_path):
    masks = {"2020-01-01": spines[0], "2021-01-01": write_follow_up_mask(spines[0], "L2", tmp_path)}
    studies = [StudyFiles(date, "one", mask, None, Exam("one", date)) for date, mask in masks.items()]
    screen_files(tmp_path / "results", studies, BatchOptions(report=False))
    window.call("views.check_worklist_views", tmp_path / "results", "2021-01-01")


def test_the_worklist_outlines_what_a_repair_added(window, tmp_path):
    spine = make_synthetic_spine(("T12", "L1", "L2"))
    points_ras = spine.to_ras(np.moveaxis(np.indices(spine.voxels.shape), 0, -1))
    is_cavity = np.linalg.norm(points_ras - analyze(spine, labels="verse")["L1"].center_ras, axis=-1) < 8
    write_volume(Volume(spine.voxels * ~is_cavity, spine.ijk_to_ras), mask := tmp_path / "hollow_seg.nii.gz")
    screen_files(tmp_path / "results", [StudyFiles("hollow", "", mask, None)])
    assert "L1: added by repair" in window.call("views.check_worklist_repair", tmp_path / "results")
