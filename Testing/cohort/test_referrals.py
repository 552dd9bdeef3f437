import csv

import pytest

from browser import CHROMIUM, DRIVER, chromium, shown
from example_studies import create_cohort, get_entry, grade_findings
from vertebra_fracture.cohort import Reader, ReadingStore, write_overview


def read_referrals(directory, *columns):
    with (directory / "referrals.csv").open() as file:
        return [tuple(row[column] for column in columns) for row in csv.DictReader(file)]


def test_each_patient_with_a_fracture_is_listed_once_with_the_readers_verdict(tmp_path):
    cohort = create_cohort(tmp_path, a1=[2, 0], a2=[2, 3], b=[0, 2], c=[0, 1], d=[2, 0])
    assert read_referrals(tmp_path, "study", "worst_level", "fractured_levels", "new", "other_studies") == [
        ("a2", "L2", "L1 L2", "unknown", "a1"),
        ("b", "L2", "L2", "unknown", ""),
        ("d", "L1", "L1", "unknown", ""),
    ]
    readings = ReadingStore(tmp_path)
    for name, grades in {"b": (0, 2), "c": (0, 1), "d": (0, 0)}.items():
        readings.record_decisions(Reader("A"), get_entry(tmp_path, name), grade_findings(cohort, name, *grades), True)
    write_overview(cohort)
    assert read_referrals(tmp_path, "patient", "worst_grade", "confirmed") == [
        ("a", "3", "no"),
        ("b", "2", "yes"),
        ("c", "1", "yes"),
    ]


@pytest.mark.skipif(not (CHROMIUM and DRIVER), reason="Chromium and its driver are not installed")
def test_the_index_page_filters_the_referrals(tmp_path):
    create_cohort(tmp_path, a1=[2, 0], a2=[2, 3], b=[0, 0])
    with chromium() as browser:
        browser.get((tmp_path / "index.html").as_uri())
        browser.find_element("name", "referral").click()
        assert shown(browser) == ["a2"]
        assert (
            "Worst level: L2. New: unknown. Confirmed by a reader: no."
            in browser.find_element("tag name", "tbody").text
        )
