from dataclasses import replace

from example_studies import LEVELS, get_phantom
from screened_phantoms import screen_files
from vertebra_fracture.cohort import BatchOptions
from vertebra_fracture.core import Segmentation
from vertebra_fracture.ct.external import TotalSegmentator
from vertebra_fracture.inputs import read_vertebrae
from vertebra_fracture.inputs.discovery import StudyFiles
from vertebra_fracture.inputs.nifti import write_nifti


def test_a_study_that_is_redone_keeps_its_corrected_segmentation(tmp_path, monkeypatch):
    spine, ct = get_phantom()
    monkeypatch.setattr(TotalSegmentator, "segment", lambda *_: Segmentation(spine, dict(enumerate(LEVELS, 18))))
    write_nifti(ct, tmp_path / "ct.nii")
    study = StudyFiles("a", "a", None, tmp_path / "ct.nii")
    options = BatchOptions(segmenter="totalsegmentator", report=False, models=False)
    mask_path = tmp_path / "out/a/a_vertebrae.nii.gz"
    assert screen_files(tmp_path / "out", [study], options)[0].error is None
    mask_path.write_text("corrected by hand")
    assert screen_files(tmp_path / "out", [study], options)[0].reused
    (entry,) = screen_files(tmp_path / "out", [study], replace(options, labels="verse"))
    assert (entry.error, entry.segmentation, mask_path.read_text()) == (
        None,
        "a_vertebrae_2.nii.gz",
        "corrected by hand",
    )
    assert tuple(mask.level for mask in read_vertebrae(tmp_path / "out/a" / entry.segmentation)) == LEVELS
