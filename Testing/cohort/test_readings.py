from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from example_studies import create_cohort, get_entry, grade_findings
from vertebra_fracture import InputError
from vertebra_fracture.cohort.consensus import find_disputed_levels, find_final_decision, get_reading_state
from vertebra_fracture.cohort.listing import CohortStudy
from vertebra_fracture.cohort.readings import Reader, ReadingStore
from vertebra_fracture.outputs.results_directory import read_results

FIRST, SECOND, ADJUDICATOR = Reader("Zoë/1", blind=True), Reader("Reader 2"), Reader("Reader 3", adjudicator=True)


@pytest.fixture
def cohort(tmp_path):
    return create_cohort(tmp_path, a=[2, 0])


def get_grades(reading):
    return {decision.level: (decision.grade, decision.reader.blind) for decision in reading.decisions}


def test_each_decision_is_stored_with_its_reader_time_and_blinding(cohort, tmp_path):
    store = ReadingStore(tmp_path)
    store.record_decisions(FIRST, get_entry(tmp_path, "a"), grade_findings(cohort, "a", 2, 1), sign=True)
    store.record_decisions(Reader(" zoË/1"), get_entry(tmp_path, "a"), grade_findings(cohort, "a", 2, 0))
    (reading,) = ReadingStore(tmp_path).get_readings(get_entry(tmp_path, "a"))
    assert (reading.reader, get_grades(reading)) == ("Zoë/1", {"L1": (2, True), "L2": (0, False)})
    assert reading.signed <= reading.decisions[-1].time
    store.record_decisions(FIRST, get_entry(tmp_path, "a"), grade_findings(cohort, "a", None, 0))
    assert list(get_grades(ReadingStore(tmp_path).get_reading(FIRST.name, get_entry(tmp_path, "a")))) == ["L2"]
    assert len(list(tmp_path.glob("readings/*"))) == 1


def test_a_truncated_line_does_not_affect_other_lines(cohort, tmp_path):
    ReadingStore(tmp_path).record_decisions(FIRST, get_entry(tmp_path, "a"), grade_findings(cohort, "a", 3, None))
    (file,) = tmp_path.glob("readings/*")
    file.write_bytes(file.read_bytes() + file.read_bytes()[:50])
    ReadingStore(tmp_path).record_decisions(FIRST, get_entry(tmp_path, "a"), grade_findings(cohort, "a", 3, 1))
    assert get_grades(ReadingStore(tmp_path).get_reading(FIRST.name, get_entry(tmp_path, "a"))) == {
        "L1": (3, True),
        "L2": (1, True),
    }


def test_concurrent_readers_see_each_others_decisions(cohort, tmp_path):
    observer, findings = ReadingStore(tmp_path), grade_findings(cohort, "a", 2, 0)

    def record_readings(reader):
        store = ReadingStore(tmp_path)
        for number in range(20):
            store.record_decisions(reader, CohortStudy(str(number), ""), findings, sign=True)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(record_readings, (FIRST, SECOND)))
    assert [len(observer.get_readings(CohortStudy(study, ""))) for study in observer.refresh()] == [2] * 20


def test_a_dispute_waits_for_the_adjudicator_whose_grade_is_final(cohort, tmp_path):
    store, (l1, l2) = ReadingStore(tmp_path), read_results(tmp_path / "a").vertebrae
    states = [get_reading_state(store.get_readings(get_entry(tmp_path, "a")))]
    for reader, grades in ((FIRST, (2, 0)), (SECOND, (1, 0))):
        store.record_decisions(reader, get_entry(tmp_path, "a"), grade_findings(cohort, "a", *grades), sign=True)
        states.append(get_reading_state(store.get_readings(get_entry(tmp_path, "a"))))
    assert find_disputed_levels(store.get_grade_summaries(get_entry(tmp_path, "a"))) == {"L1"}
    assert (
        find_final_decision(l1, store.get_readings(get_entry(tmp_path, "a"))),
        find_final_decision(l2, store.get_readings(get_entry(tmp_path, "a"))).grade,
    ) == (None, 0)
    store.record_decisions(ADJUDICATOR, get_entry(tmp_path, "a"), grade_findings(cohort, "a", 3, None), sign=True)
    assert [*states, get_reading_state(store.get_readings(get_entry(tmp_path, "a")))] == [
        "unread",
        "read",
        "disputed",
        "adjudicated",
    ]
    assert find_final_decision(l1, store.get_readings(get_entry(tmp_path, "a"))).grade == 3


def test_a_decision_on_a_mask_that_has_changed_is_marked_and_not_applied(cohort, tmp_path):
    store, study = ReadingStore(tmp_path), read_results(tmp_path / "a")
    store.record_decisions(FIRST, get_entry(tmp_path, "a"), grade_findings(cohort, "a", 3, 1), sign=True)
    changed = replace(study, vertebrae=(replace(study.vertebrae[0], mask_mm3=7.0), study.vertebrae[1]))
    (reading,) = store.get_readings(get_entry(tmp_path, "a"))
    assert [(decision.level, decision.grade) for decision in reading.find_outdated_decisions(changed)] == [("L1", 3)]
    assert [finding.reader_grade for finding in reading.apply_to_study(changed).vertebrae] == [None, 1]
    assert get_reading_state([reading], changed) == "mask changed"
    store.record_decisions(FIRST, get_entry(tmp_path, "a"), [changed.vertebrae[0].with_review(grade=2)])
    assert get_reading_state(store.get_readings(get_entry(tmp_path, "a")), changed) == "read"


def test_a_file_of_a_later_release_is_rejected(cohort, tmp_path):
    (tmp_path / "readings").mkdir()
    (tmp_path / "readings/reader.jsonl").write_text('{"format": 3}\n')
    with pytest.raises(InputError, match="format 3"):
        ReadingStore(tmp_path)
