import csv

import pytest

from example_studies import create_cohort, get_entry, grade_findings, hash_directory
from graded_phantoms import create_spine, write_volume
from screened_phantoms import screen_files
from vertebra_fracture import OutputError
from vertebra_fracture.cohort.listing import Cohort, CohortStudy
from vertebra_fracture.cohort.overview import write_overview
from vertebra_fracture.cohort.readings import Reader, ReadingStore
from vertebra_fracture.cohort.store import open_cohort
from vertebra_fracture.core.finding import Finding
from vertebra_fracture.core.reasons import Reason
from vertebra_fracture.core.study import ModelIdentity, Study
from vertebra_fracture.inputs import StudyFiles
from vertebra_fracture.outputs import read_results

NORMAL = {"probability": 0.01, "fractured": False, "grade": 0}


@pytest.mark.parametrize(
    ("findings", "category"),
    [
        ([NORMAL, {"reason": Reason.CUT}], "clean"),
        ([NORMAL | {"grade": 1}], "mild"),
        ([{"reason": Reason.CUT}], "check"),
        ([{"reason": Reason.FRAGMENT}, NORMAL, NORMAL], "clean"),
        ([NORMAL, {"reason": Reason.FRAGMENT}, NORMAL], "check"),
        ([NORMAL | {"doubts": ("an odd shape",)}], "check"),
        *(
            ([NORMAL | {"grade": 1}, {"reason": reason}], "check")
            for reason in (Reason.MISSHAPEN, Reason.SHARED, Reason.TWO_BODIES)
        ),
        ([{"probability": 0.9, "fractured": True, "grade": 2}, {"reason": Reason.SHARED}], "fracture"),
    ],
)
def test_categories(findings, category):
    vertebrae = tuple(Finding("L1", (0, 0, z)).with_values(**fields) for z, fields in enumerate(findings))
    assert Study(vertebrae, ModelIdentity("a", "0", 0.5), "cpu").category == category


def test_the_overview_needs_no_bodies(tmp_path, monkeypatch):
    write_volume(create_spine(0.5), mask := tmp_path / "spine.nii.gz")
    screen_files(results := tmp_path / "results", [StudyFiles("spine", "", mask, None)])
    assert all(finding.body for finding in read_results(results / "spine"))
    assert not any(finding.body for finding in read_results(results / "spine", needs_bodies=False))
    expected = hash_directory(results)
    monkeypatch.setattr("vertebra_fracture.outputs.results_directory.strip_bodies", lambda text: text)
    write_overview(open_cohort(results))
    assert hash_directory(results) == expected


def test_a_failed_write_leaves_the_previous_overview_intact(tmp_path):
    resource = pytest.importorskip("resource")
    write_overview(Cohort(str(tmp_path), (CohortStudy("a", "a", category="failed", summary="an earlier reason"),)))
    previous_hashes = hash_directory(tmp_path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))  # enough for the tables, but not for the page
    try:
        with pytest.raises(OutputError, match="cannot write"):
            write_overview(Cohort(str(tmp_path), (CohortStudy("a", "a", category="failed", summary="a later one"),)))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert hash_directory(tmp_path) == previous_hashes
    assert len(previous_hashes) == 5


def test_a_readers_decision_changes_the_category_and_the_order(tmp_path):
    cohort = create_cohort(tmp_path, a=[2, 0], b=[0, 0])
    readings = ReadingStore(tmp_path)
    readings.record_decisions(
        Reader("Reader 1"), get_entry(tmp_path, "a"), grade_findings(cohort, "a", 0, 0), sign=True
    )
    readings.record_decisions(Reader("Reader 1"), get_entry(tmp_path, "b"), grade_findings(cohort, "b", None, 3))
    write_overview(cohort)
    rows = list(csv.DictReader((tmp_path / "studies.csv").read_text().splitlines()))
    names = ("study", "category", "fractures", "worst_grade", "levels_assessed", "deformity_index", "reading")
    assert [" ".join(map(row.get, names)) for row in rows] == ["b fracture 1 3 2 3 begun", "a clean 0 0 2 0 read"]


def test_scans_that_moved_with_the_results_are_found_again(tmp_path):
    (tmp_path / "old/results").mkdir(parents=True)
    (tmp_path / "old/a.nii").touch()
    study = CohortStudy("a", "a", str(tmp_path / "old/a.nii"), category="failed")
    write_overview(Cohort(str(tmp_path / "old/results"), (study,)))
    (tmp_path / "old").rename(tmp_path / "new")
    assert open_cohort(tmp_path / "new/results").studies[0].mask == str(tmp_path / "new/a.nii")
