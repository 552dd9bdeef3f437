"""The worklist classes and jobs that do not require the panel."""

import numpy as np
import pytest

from example_studies import create_cohort, create_finding, create_study, get_entry, grade_findings
from graded_phantoms import create_spine, write_volume
from input_files import write_series
from screened_phantoms import screen_files
from vertebra_fracture import AnalysisOptions, InputError
from vertebra_fracture.cohort.listing import Cohort, get_next_edited_mask_path
from vertebra_fracture.cohort.readings import Reader, ReadingStore
from vertebra_fracture.cohort.sources import BatchOptions
from vertebra_fracture.core import JobContext, run_to_completion
from vertebra_fracture.core.exam import Exam
from vertebra_fracture.core.reasons import Reason
from vertebra_fracture.inputs.discovery import StudyFiles
from vertebra_fracture.inputs.nifti import write_nifti
from vertebra_fracture.inputs.phantom import make_synthetic_ct
from vertebra_fracture.outputs.results_directory import read_results
from VertebraFractureLib.state.blinding import blind_study
from VertebraFractureLib.state.signing import accept_displayed_grades
from VertebraFractureLib.worklist import jobs
from VertebraFractureLib.worklist.worklist import StatusFilter, Worklist, open_store

CONTEXT = JobContext(lambda _: None)


def list_study_names(worklist, status_filter, category=None):
    run_to_completion(worklist.apply_filters(category, status_filter))
    return [study.name for study in worklist.rows]


def test_a_blind_list_is_independent_of_the_model_and_other_readers(tmp_path):
    lists = []
    for directory, grades in ((tmp_path / "one", (3, 2, 1, 0, 0)), (tmp_path / "other", (0, 0, 1, 2, 3))):
        cohort = create_cohort(directory, **{name: [grade] for name, grade in zip("abcde", grades, strict=True)})
        for grade, name in enumerate(("First", "Second")):
            ReadingStore(directory).record_decisions(
                Reader(name), get_entry(directory, "c"), grade_findings(cohort, "c", grade), sign=True
            )
        lists.append(
            list_study_names(Worklist(open_store(directory), "Third", blind=True), StatusFilter.UNREAD, "fracture")
        )
        disputed = [
            list_study_names(Worklist(open_store(directory), name, blind=True), StatusFilter.DISPUTED)
            for name in ("First", "Third")
        ]
        assert disputed == [["c"], []]
    assert lists[0] == lists[1] and sorted(lists[0]) == list("abcde")


def test_the_unclaimed_filter_skips_studies_that_another_reader_signed(tmp_path):
    cohort = create_cohort(tmp_path, a=[3], b=[2], c=[0])
    first_worklist, second_worklist = Worklist(open_store(tmp_path), "First"), Worklist(open_store(tmp_path), "Second")
    assert list_study_names(first_worklist, StatusFilter.UNCLAIMED) == ["a", "b", "c"]
    second_worklist.record_decisions(cohort.studies[1], grade_findings(cohort, "b", 2), blind=False, sign=True)
    assert first_worklist.find_adjacent_row(0, 1) == 2 and first_worklist.remaining == {"a", "c"}
    assert list_study_names(first_worklist, StatusFilter.UNREAD) == ["a", "b", "c"]


def test_signing_grades_only_the_displayed_levels():
    reasons = {"T11": Reason.CUT, "L1": Reason.FRAGMENT, "S1": Reason.SACRUM}
    levels = ("T11", "T12", "L1", "L2", "S1")
    study = create_study(
        *(create_finding(item, reason=reasons[item]) if item in reasons else create_finding(item, 2) for item in levels)
    )
    assert [item.reader_grade for item in accept_displayed_grades(study).vertebrae] == [None, 2, None, 2, None]
    assert [item.reader_grade for item in accept_displayed_grades(blind_study(study), levels).vertebrae] == [
        None,
        0,
        0,
        0,
        None,
    ]


def test_a_dicom_study_with_a_prior_is_loaded_and_screened_again_as_it_was(tmp_path):
    write_series(ct := make_synthetic_ct(create_spine()), tmp_path / "ct")
    options, inputs = BatchOptions("verse", report=False, models=False, threshold=0.7), []
    for name, loss, date, series in (("then", 0.1, "2001-01-01", None), ("now", 0.5, "2030-01-01", tmp_path / "ct")):
        write_volume(create_spine(loss), mask := tmp_path / f"{name}.nii.gz")
        inputs.append(StudyFiles(name, "P7", mask, series, Exam("P7", date)))
    current_entry, cohort = screen_files(tmp_path, inputs, options)[1], Cohort(str(tmp_path))
    (loaded,) = jobs.load_study(CONTEXT, cohort, current_entry)
    points_ras = np.array([vertebra.center_ras for vertebra in loaded.study.vertebrae])
    assert not loaded.is_stale and loaded.ct.sample(points_ras) == pytest.approx(ct.sample(points_ras), abs=1)

    write_volume(create_spine().with_voxels_at(create_spine().voxels, np.array([0, 0, 40])), mask)
    assert next(jobs.load_study(CONTEXT, cohort, current_entry)).is_stale
    names = dict(enumerate(loaded.levels, 1))
    write_volume(create_spine(0.5), mask)
    write_nifti(loaded.labels, get_next_edited_mask_path(tmp_path / "now"), names)
    list(jobs.rescreen_study(CONTEXT, tmp_path, current_entry, AnalysisOptions()))
    rescreened = read_results(tmp_path / "now")
    assert "mended" in rescreened.warnings[-1] and rescreened.prior.study_date == "2001-01-01"
    assert rescreened.exam == loaded.study.exam and rescreened.model.threshold == 0.7

    sources = tmp_path / "now" / "sources.json"
    sources.write_text(sources.read_text().replace(rescreened.model.sha256, "0" * 64))
    with pytest.raises(InputError, match="another model"):
        list(jobs.rescreen_study(CONTEXT, tmp_path, current_entry, AnalysisOptions()))
