"""How a cohort's files are grouped into studies and patients, and which identity the results record."""

from pathlib import Path

import numpy as np
import pytest

from input_files import write_series
from screened_phantoms import run_tasks_in_process
from vertebra_fracture.cohort import screening
from vertebra_fracture.cohort.listing import get_next_edited_mask_path
from vertebra_fracture.cohort.sources import BatchOptions
from vertebra_fracture.core.exam import Exam
from vertebra_fracture.core.volume import Volume
from vertebra_fracture.inputs.nifti import write_nifti
from vertebra_fracture.inputs.phantom import make_synthetic_ct, make_synthetic_spine
from vertebra_fracture.inputs.tables.grades import GradeTable
from vertebra_fracture.outputs.results_directory import read_results
from vertebra_fracture_train.data.scans import find_scans


@pytest.fixture(scope="module")
def spine():
    return make_synthetic_spine(("T12", "L1", "L2"), spacing_mm=2.0)


@pytest.fixture
def run_batch(tmp_path):
    """Return a function that screens the directory `in` in this process, and returns the studies by name."""

    def screen(manifest=None, output="out", report=False):
        if manifest:
            (tmp_path / "list.csv").write_text(manifest)
        options, table = (
            BatchOptions("verse", report=report, models=False, dicom=report),
            manifest and tmp_path / "list.csv",
        )
        return {
            study.name: study
            for study in screening.screen_cohort(tmp_path / "in", tmp_path / output, options, manifest=table)
        }

    with run_tasks_in_process():
        yield screen


def write_studies(directory, spine, ct=None, **patient_ids):
    for year, (name, patient_id) in enumerate(patient_ids.items(), 2021):
        write_nifti(spine, directory / name / "mask.nii.gz")
        write_series(
            ct or make_synthetic_ct(spine), directory / name / "ct", PatientID=patient_id, StudyDate=f"{year}0302"
        )


@pytest.mark.parametrize(
    "manifest", [None, "study,mask,ct\n" + "".join(f"{study},{study}/mask.nii.gz,{study}/ct\n" for study in "abcd")]
)
def test_a_patient_id_groups_scans_unless_it_is_a_placeholder(tmp_path, spine, run_batch, manifest):
    write_studies(tmp_path / "in", spine, a="P7", b="p7", c="ANON", d="ANON")
    identities = {name: (study.patient, study.prior) for name, study in run_batch(manifest).items()}
    assert identities == {"a": ("P7", None), "b": ("P7", "a"), "c": ("c", None), "d": ("d", None)}


def test_a_data_set_groups_scans_by_patient_id_without_storing_it(tmp_path, spine):
    write_studies(tmp_path, spine, a="P7", b="P7", c="ANON", d="ANON")
    assert [scan.patient for scan in find_scans([tmp_path], GradeTable())] == ["a", "a", "c", "d"]


def test_an_excluded_ct_adds_no_identity_to_the_results(tmp_path, spine, run_batch):
    ct = make_synthetic_ct(spine)
    write_studies(tmp_path / "in", spine, ct.with_voxels_at(ct.voxels, np.array([0, 0, 900])), a="P7")
    assert "CT was left out" in run_batch()["a"].summary
    assert read_results(tmp_path / "out/a").exam == Exam()


def test_the_manifests_identity_is_kept_with_a_ct_of_another_scan(tmp_path, spine, run_batch):
    ct = make_synthetic_ct(spine)
    write_studies(tmp_path / "in", spine, Volume(ct.voxels[:, ::-1, ::-1], ct.ijk_to_ras), a="other")
    run_batch("study,mask,ct,patient,age\na,a/mask.nii.gz,a/ct,P7,67")
    study = read_results(tmp_path / "out/a")
    assert (study.is_of_another_ct, study.exam) == (True, Exam("P7", age_years=67))


@pytest.mark.parametrize("first_output", ["in", "in/results"])
def test_earlier_results_among_the_scans_are_no_studies(tmp_path, spine, run_batch, first_output):
    write_studies(tmp_path / "in", spine, a="P7")
    run_batch(output=first_output, report=True)
    assert (tmp_path / first_output / "a/vertebrae_seg.dcm").exists()
    write_nifti(spine, get_next_edited_mask_path(tmp_path / first_output / "a"))
    write_nifti(spine, tmp_path / first_output / "a/a_vertebrae.nii.gz")
    (study,) = run_batch().values()
    assert (study.mask, study.ct) == (str(tmp_path / "in/a/mask.nii.gz"), str(tmp_path / "in/a/ct"))


def test_a_study_keeps_its_name_when_studies_of_the_same_name_are_added(tmp_path, spine, run_batch):
    def add_files_and_screen(*files):
        for file in files:
            write_nifti(spine, tmp_path / "in" / file)
        return {Path(study.mask).relative_to(tmp_path / "in").as_posix(): name for name, study in run_batch().items()}

    before = add_files_and_screen("bob/2024/seg.nii", "x_seg.nii")
    after = add_files_and_screen("ann/2024/seg.nii", "x_mask.nii")
    assert before.items() < after.items()
    assert len(after) == 4
    assert add_files_and_screen() == after


def test_a_study_is_redone_when_a_slice_in_a_subdirectory_changes(tmp_path, spine, run_batch):
    write_nifti(spine, tmp_path / "in/mask.nii")
    _, paths = write_series(make_synthetic_ct(spine), tmp_path / "in/ct/series")
    manifest = "study,mask,ct\na,mask.nii,ct"
    assert [run_batch(manifest)["a"].reused for _ in range(2)] == [False, True]
    paths[0].unlink()
    assert not run_batch(manifest)["a"].reused


def test_a_mask_is_analyzed_despite_a_dangling_link_to_its_ct(tmp_path, spine, run_batch):
    write_nifti(spine, tmp_path / "in/a_seg.nii")
    (tmp_path / "in/a_ct.nii").symlink_to("gone.nii")
    assert "CT was left out" in run_batch()["a"].summary
