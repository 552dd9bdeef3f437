"""A cohort that version 0.2.0 wrote opens whole. Testing/tools/make_released_cohort.py made the archive."""

import tarfile
from pathlib import Path

import pytest

from cohort_files import RESULTS, read_rows, record_grades, write_mask
from example_studies import get_entry, hash_directory
from vertebra_fracture.cli import main
from vertebra_fracture.cohort import ReadingStore


@pytest.fixture
def manifest(batch):
    """Unpack the cohort, and return its manifest's lines."""
    with tarfile.open(Path(__file__).with_name("format_1.tar.xz")) as archive:
        archive.extractall(filter="data")
    return Path("manifest.csv").read_text().splitlines()


def read_tables():
    return (
        read_rows("studies.csv", "study", "patient", "category", "reading", "new_fractures"),
        read_rows("final_grades.csv", "scan", "patient", "level", "grade"),
    )


@pytest.mark.parametrize("scans_directory", ["scans", "archive/2024"])
def test_readings_priors_and_mended_masks_survive(batch, manifest, scans_directory):
    expected_tables, readings = read_tables(), hash_directory(RESULTS / "readings")
    assert len(expected_tables[1]) == 5
    assert main(["summarize", "results"]) == 0
    assert read_tables() == expected_tables
    Path("archive").mkdir()
    Path("scans").rename(scans_directory)
    assert batch(manifest=[line.replace("scans", scans_directory) for line in manifest]) == 0
    assert main(["summarize", "results"]) == 0
    assert read_tables() == expected_tables
    assert "which a reader mended" in get_entry(RESULTS, "mended").summary
    assert hash_directory(RESULTS / "readings") == readings
    assert not list(RESULTS.rglob("*_earlier*"))


def test_a_reader_continues_in_the_same_file(manifest):
    record_grades("Zoë", "now", 1)
    reading = ReadingStore(RESULTS).get_reading("Zoë", get_entry(RESULTS, "now"))
    decisions = {decision.level: (decision.grade, decision.reader.blind) for decision in reading.decisions}
    assert decisions == {"T12": (1, False), "L1": (2, False), "L2": (0, True)}


def test_a_new_scan_is_compared_with_a_migrated_one(batch, manifest):
    write_mask("next.nii.gz", 0.5)
    batch(manifest=["patient,date,mask", "P7,2025-01-10,next.nii.gz"])
    assert (get_entry(RESULTS, "next").prior, len(read_rows("studies.csv", "study"))) == ("now", 4)


def test_a_mended_mask_is_not_used_for_an_input_that_was_replaced_before_the_migration(batch, manifest):
    write_mask("scans/mended.nii.gz", shift=40)
    batch(manifest=manifest)
    assert ("mended", "P8", "clean", "mask changed", "") in read_tables()[0]
