"""Readers' grades, from Slicer or a table, reach the study and the level that they are about."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from cohort_files import RESULTS, read_rows, record_grades, write_mask
from example_studies import get_entry
from vertebra_fracture.cli import main
from vertebra_fracture.cohort import Reader, ReadingStore, collect_grades, open_cohort
from vertebra_fracture.core import Finding, Reason, Review
from vertebra_fracture.core.review import ReaderHeight
from vertebra_fracture.outputs import read_results


def summarize(*table_lines):
    Path("table.csv").write_text("\n".join(table_lines))
    return main(["summarize", "results", *["--grades", "table.csv"] * bool(table_lines)])


@pytest.fixture
def reading_file(batch):
    """One study, whose reader has signed all levels as normal. Returns the reader's file."""
    write_mask("scans/a_seg.nii.gz")
    batch()
    record_grades("R1", "a", 0, 0, 0)
    return next((RESULTS / "readings").iterdir())


@pytest.mark.parametrize(
    ("heading", "expected_study"), [("study", "1"), ("patient", "2"), ("file", "2"), ("scan", None)]
)
def test_a_table_joins_on_the_key_that_its_heading_names_or_is_refused(batch, capsys, heading, expected_study):
    write_mask("2.nii.gz", 0.5)
    write_mask("1.nii.gz")
    batch(manifest=["study,patient,mask", "1,2,2.nii.gz", "2,1,1.nii.gz"])
    status = summarize(f"{heading},level,grade", "1,L1,3")
    if expected_study:
        assert read_rows("final_grades.csv", "scan", "level", "grade") == [(expected_study, "L1", "3")]
    else:
        assert status == 2 and "may be the study 1 or 2" in capsys.readouterr().err


def test_a_table_neither_splits_a_patient_nor_chooses_among_a_patients_scans(batch):
    write_mask("x.nii.gz")
    batch(manifest=["study,patient,mask", "a,P1,x.nii.gz", "b,P1,x.nii.gz"])
    assert summarize("study,patient,level,grade", "a,P1,L1,3") == 0
    assert json.loads((RESULTS / "statistics.json").read_text())["counts"]["patients"] == 1
    assert summarize("patient,level,grade", "P1,L1,3") == 2


def test_a_readers_level_names_count_in_every_table(batch):
    write_mask("scans/a_seg.nii.gz", 0.5)
    batch()
    record_grades("R1", "a", 0, 3, 0, levels=("T11", "T12", "L1"))
    assert summarize("scan,level,grade", "a,T11,0", "a,T12,3", "a,L1,0") == 0
    assert read_rows("final_grades.csv", "level", "grade") == [("L1", "0"), ("T11", "0"), ("T12", "3")]
    assert ("R1", "table", "1") in [(a, b, kappa[0]) for a, b, kappa in read_rows("agreement.csv", "a", "b", "kappa")]
    assert "T12" in get_entry(RESULTS, "a").summary
    assert [vertebra.mask_level for vertebra in collect_grades(open_cohort(RESULTS), []).vertebrae] == [
        "T12",
        "L1",
        "L2",
    ]


@pytest.mark.parametrize("copy_name", ["0 backup.jsonl", "z backup.jsonl"])
def test_a_stray_copy_is_reported_and_reverts_nothing(reading_file, capsys, copy_name):
    shutil.copy(reading_file, reading_file.with_name(copy_name))
    record_grades("R1", "a", 3)
    summarize()
    assert ("T12", "3") in read_rows("final_grades.csv", "level", "grade")
    assert f"{copy_name} is a copy" in capsys.readouterr().err


@pytest.mark.parametrize(
    "damage", [lambda line: line[:-1], lambda line: line.replace(b'"grade": 3', b'"grade": 1'), lambda line: line[40:]]
)
def test_a_damaged_line_is_reported_and_reverts_nothing(reading_file, capsys, damage):
    record_grades("R1", "a", 3)
    record_grades("R1", "a", 3, 1)
    first, middle, last = reading_file.read_bytes().splitlines()
    reading_file.write_bytes(b"\n".join([first, damage(middle), last, b""]))
    summarize()
    assert ("T12", "3") in read_rows("final_grades.csv", "level", "grade")
    assert "damaged in line 2" in capsys.readouterr().err
    reading_file.write_bytes(b"\n".join([first, middle, damage(last), b""]))
    summarize()
    assert (read_rows("final_grades.csv", "grade"), read_rows("studies.csv", "reading")) == ([], [("unread",)])
    record_grades("R1", "a", 3, 1)
    assert summarize() == 0 and len(read_rows("final_grades.csv", "grade")) == 3


def test_a_file_that_an_editor_has_saved_again_loses_no_decision(reading_file):
    store, entry = ReadingStore(RESULTS), get_entry(RESULTS, "a")
    record_grades("R1", "a", 3)
    reading_file.write_bytes(reading_file.read_bytes().replace(b"\n", b"\r\n").rstrip())
    store.refresh()
    store.record_decisions(Reader("R1"), entry, [read_results(RESULTS / "a")["L2"].with_review(grade=1)])
    assert not store.warnings
    assert sorted(decision.grade for decision in ReadingStore(RESULTS).get_reading("R1", entry).decisions) == [0, 1, 3]


def test_a_whole_review_and_an_added_vertebra_are_stored(reading_file, batch):
    study, store = read_results(RESULTS / "a"), ReadingStore(RESULTS)
    review = Review(
        2, level="L3", heights=(ReaderHeight("anterior", 9.0, ((0, 0, 0), (0, 0, 9))),), acuity="acute", note="Zoë"
    )
    added = Finding("L3", (0.0, 0.0, study["L2"].center_ras[2] - 35), Reason.NOT_IN_MASK, review=review)
    store.record_decisions(Reader("R1"), entry := get_entry(RESULTS, "a"), [added], sign=True)
    reviewed = ReadingStore(RESULTS).get_reading("R1", entry).apply_to_study(study)
    assert (reviewed.vertebrae[-1], reviewed.signature.reader) == (added, "R1")
    summarize()
    assert read_rows("studies.csv", "category", "reading") == [("fracture", "read")]
    assert ("L3", "2") in read_rows("final_grades.csv", "level", "grade")
    store.record_decisions(Reader("R1"), entry, [replace(added, review=review), study["L1"].with_review(grade=1)])
    assert store.get_reading("R1", entry).apply_to_study(study).signature is None
    write_mask("scans/a_seg.nii.gz", shift=9)
    batch()
    assert read_rows("studies.csv", "category", "reading") == [("clean", "mask changed")]
