"""A new user's first steps in the desktop application. The steps are in inside/getting_started.py."""

from pathlib import Path

import numpy as np
import pytest

import graded_phantoms as phantoms
from shared_data import DATA, needs_data
from vertebra_fracture.cohort import open_cohort
from vertebra_fracture.core import Volume

pytestmark = pytest.mark.timeout(3600)  # the first test may have to install torch


def test_the_empty_panel_offers_a_sample(window):
    assert window.call("getting_started.analyze_sample") == ["L1"]


@needs_data
def test_a_real_ct_goes_through_the_builtin_segmenter(window):
    segmenter, levels = window.call("getting_started.analyze_plain_ct", DATA / "extra-ct/sub-verse004_ct.nii.gz")
    assert segmenter == "builtin" and "L1" in levels


def test_the_labels_of_an_unnamed_mask_are_named_in_a_table(window, tmp_path):
    spine = phantoms.create_spine()
    labels = Volume(np.where(spine.voxels, 22 - spine.voxels, 0).astype(np.uint8), spine.ijk_to_ras)  # 1 is the lowest
    phantoms.write_volume(labels, tmp_path / "mask.nii.gz")
    assert window.call("getting_started.name_labels", tmp_path / "mask.nii.gz", "T12") == ["L1"]


def test_a_directory_is_screened_from_the_worklist(window, tmp_path):
    for name in "ab":
        phantoms.write_volume(phantoms.create_spine(), tmp_path / f"scans/{name}_seg-vert_msk.nii.gz")
    window.call("getting_started.screen_directory", tmp_path / "scans", tmp_path / "results")
    assert len(open_cohort(tmp_path / "results").screened_studies) == 2


def test_a_model_is_trained_from_the_panel_and_selected(window, tmp_path):
    phantoms.write_volume(phantoms.create_spine(), tmp_path / "masks/a_seg.nii.gz")
    rows = [f"a,{level},{grade}" for level, grade in zip(phantoms.LEVELS, phantoms.GRADES, strict=True)]
    (tmp_path / "masks/grades.csv").write_text("\n".join(["scan,level,grade", *rows]))
    model_path = window.call("getting_started.train_model", tmp_path / "masks", tmp_path / "project")
    assert Path(model_path) == tmp_path / "project/model.safetensors"
