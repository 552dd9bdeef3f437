"""A study's patient and date are those of the analysed series, and decide which scans it is compared with."""

import shutil
from pathlib import Path

import pytest

from cohort_files import RESULTS, create_spine, find_secrets, read_rows, write_dicom_ct, write_mask
from example_studies import get_entry
from input_files import write_series
from vertebra_fracture.cli import main
from vertebra_fracture.core import Volume
from vertebra_fracture.inputs import write_nifti
from vertebra_fracture.inputs.phantom import make_synthetic_ct
from vertebra_fracture.outputs import read_results

LONG_SPINE = ("T8", "T9", "T10", "T11", "T12", "L1", "L2", "L3")


def test_a_ct_of_another_scan_gives_the_study_neither_its_patient_nor_a_prior(batch):
    ct = make_synthetic_ct(create_spine())
    write_mask("scans/a/mask.nii.gz", 0.5)
    write_series(
        Volume(ct.voxels[:, ::-1, ::-1], ct.ijk_to_ras), Path("scans/a/ct"), PatientID="MRN4711", StudyDate="20240302"
    )
    batch(report=True)
    assert read_results(RESULTS / "a").is_of_another_ct and not find_secrets()
    write_mask("scans/b/mask.nii.gz")
    write_dicom_ct("scans/b/ct", StudyDate="20200101")
    batch()
    assert read_rows("studies.csv", "study", "patient", "new_fractures") == [("a", "a", ""), ("b", "MRN4711", "")]


@pytest.mark.parametrize("options", [[], ["--anonymous"]])
def test_a_zip_with_two_studies_is_dated_by_the_series_that_is_read(batch, options):
    write_dicom_ct("export/1", shift=200, StudyDate="20200101")
    write_dicom_ct("export/2", StudyDate="20240302")
    write_mask("scans/new_seg.nii.gz")
    shutil.make_archive("scans/new", "zip", "export")
    write_mask("scans/old/old_seg.nii.gz")
    write_dicom_ct("scans/old/dicom", StudyDate="20220101")
    for _ in range(2):
        batch(*options)
        assert (get_entry(RESULTS, "old").prior, get_entry(RESULTS, "new").prior) == (None, "old")
        assert read_results(RESULTS / "new")["L1"].change.status == "stable"
        assert len(set(read_rows("studies.csv", "patient"))) == 1


@pytest.mark.parametrize("dates", [("2023-01-10", "2023-01-10"), ("2022-01-10", "2023-01-10")])
def test_each_vertebra_is_compared_with_the_latest_scan_that_shows_it(batch, dates):
    spine = create_spine(levels=LONG_SPINE)
    write_nifti(Volume(spine.voxels * (spine.voxels >= 19), spine.ijk_to_ras), Path("lumbar.nii.gz"))
    write_nifti(Volume(spine.voxels * (spine.voxels < 19), spine.ijk_to_ras), Path("thoracic.nii.gz"))
    write_nifti(create_spine(0.4, levels=LONG_SPINE), Path("later.nii.gz"))
    rows = [f"thoracic.nii.gz,P1,{dates[1]}", f"lumbar.nii.gz,P1,{dates[0]}", "later.nii.gz,P1,2024-01-10"]
    batch(manifest=["mask,patient,date", *rows], report=dates[0] != dates[1])
    study = read_results(RESULTS / "later")
    assert [finding.change.status for finding in study] == ["stable"] * 5 + ["new", "stable", "stable"]
    assert study.prior.study_date == dates[0]
    assert study.warnings == ("the prior scan for T8, T9, T10 and T11 is thoracic, not lumbar",)


def test_removing_a_prior_marks_the_later_study_until_it_is_screened_again(batch):
    write_mask("then.nii.gz")
    write_mask("now.nii.gz", 0.5)
    rows = ["mask,patient,date", "now.nii.gz,P1,2024-01-10", "then.nii.gz,P1,2023-01-10"]
    batch(manifest=rows)
    assert main(["remove", "results", "then"]) == 0
    assert "out of date" in get_entry(RESULTS, "now").summary
    batch(manifest=rows[:2])
    assert (get_entry(RESULTS, "now").error, read_results(RESULTS / "now").prior) == (None, None)
