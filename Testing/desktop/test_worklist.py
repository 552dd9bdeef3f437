"""Reading a cohort in the desktop application. The steps and most assertions are in inside/cohort.py."""

import pytest

from example_studies import get_entry
from screened_phantoms import screen_phantoms
from vertebra_fracture.cohort.consensus import get_reading_state
from vertebra_fracture.cohort.readings import ReadingStore

pytestmark = pytest.mark.timeout(3600)  # the first test may have to install torch


@pytest.fixture
def results(launcher, tmp_path):
    return screen_phantoms(tmp_path)


def test_two_readers_and_an_adjudicator_read_a_cohort_from_the_keyboard(window, results):
    states = []
    for step in ("read_by_keyboard", "read_blind", "adjudicate"):
        window.call(f"cohort.{step}", results)
        states.append(get_reading_state(ReadingStore(results).get_readings(get_entry(results, "wedged"))))
    assert states == ["read", "disputed", "adjudicated"]
    assert all(
        decision.reader.blind
        for decision in ReadingStore(results).get_reading("Second", get_entry(results, "wedged")).decisions
    )
    window.wait_until(lambda: window.count_workers() == 1)


def test_segment_editor_changes_one_vertebra_with_or_without_a_ct(window, results):
    for name, level in (("wedged", "L2 (grade 3)"), ("bare", "L1 (grade 2)")):
        assert window.call("cohort.edit_mask", results, name) == f"The mask has changed since you decided on {level}."


@pytest.mark.parametrize(("size", "theme"), [((1920, 1080), "Dark Slicer"), ((1440, 900), "Light Slicer")])
def test_the_worklist_needs_no_scrolling(window, results, size, theme):
    window.call("cohort.check_worklist_fits", results, *size, theme)
