import pytest

from example_studies import get_entry
from vertebra_fracture import InputError, analyze
from vertebra_fracture.cohort.listing import Cohort, CohortStudy, get_next_edited_mask_path
from vertebra_fracture.cohort.overview import write_overview
from vertebra_fracture.cohort.readings import Reader, ReadingStore
from vertebra_fracture.cohort.summary import summarize_cohort
from vertebra_fracture.inputs.nifti import write_nifti
from vertebra_fracture.inputs.phantom import make_synthetic_spine
from vertebra_fracture.outputs import write_results
from vertebra_fracture_train.data.prepare import prepare_dataset

LEVELS = ("L1", "L2", "L3")


def test_a_read_cohort_gives_its_final_grades_and_corrected_masks_and_no_patient_id(tmp_path):
    results, spine = tmp_path / "results", make_synthetic_spine(LEVELS, spacing_mm=1.5)
    write_nifti(spine, tmp_path / "mask.nii.gz")
    corrected = make_synthetic_spine(LEVELS, {"L2": ("wedge", 0.4)}, spacing_mm=1.5)
    write_nifti(corrected, get_next_edited_mask_path(results / "b"), dict(enumerate(LEVELS, 20)))
    studies = {"a": analyze(spine, labels="verse"), "b": analyze(corrected, labels="verse")}
    for name, study in studies.items():
        write_results(study, results / name, report=False, models=False)
    cohort_studies = tuple(
        CohortStudy(name, "MRN4711", str(tmp_path / "mask.nii.gz"), labels="verse") for name in studies
    )
    write_overview(Cohort(str(results), cohort_studies))
    with pytest.raises(InputError, match="no final grade"):
        prepare_dataset([results], tmp_path / "set")

    for reader, grades in {"One": (0, 3, 1), "Two": (0, 3, 0)}.items():
        findings = [item.with_review(grade=grade) for item, grade in zip(studies["b"].vertebrae, grades, strict=True)]
        ReadingStore(results).record_decisions(Reader(reader), get_entry(results, "b"), findings, sign=True)
    dataset = prepare_dataset([results], tmp_path / "set").dataset
    assert [(item.patient, item.grade) for item in dataset.records] == [
        ("a", grade) for grade in (*[None] * 3, 0, 3, None)
    ]
    assert dataset.read_sample(4).body.heights_mm.mean() < 0.85 * dataset.read_sample(1).body.heights_mm.mean()
    summarize_cohort(results)
    assert (results / "final_grades.csv").read_text().split()[1:] == ["b,a,L1,0", "b,a,L2,3"]
    assert not [path for path in (tmp_path / "set").rglob("*.*") if b"mrn4711" in path.read_bytes().lower()]
