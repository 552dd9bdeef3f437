"""A study keeps its identity, results and readings, whatever happens to its files."""

import json
import os
import resource
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cohort_files import (
    LABEL_NAMES,
    RESULTS,
    create_spine,
    mend_mask,
    read_rows,
    record_grades,
    write_dicom_ct,
    write_mask,
)
from example_studies import get_entry, hash_directory
from screened_phantoms import screen_files
from vertebra_fracture import InputError
from vertebra_fracture.cli import main
from vertebra_fracture.cohort import CohortStudy, StudyStore, open_cohort, screen_cohort
from vertebra_fracture.cohort.sources import BatchOptions
from vertebra_fracture.core import Cancelled, Exam, Listener, Volume
from vertebra_fracture.inputs import StudyFiles, write_nifti
from vertebra_fracture.outputs import read_results


def read_states(key="study"):
    return read_rows("studies.csv", key, "category", "reading")


def is_reused(capsys):
    return "not redone" in capsys.readouterr().out


def test_a_resorted_manifest_gives_no_patient_anothers_mended_mask_or_signature(batch):
    write_mask("a/baseline/seg.nii.gz", 0.5)
    write_mask("b/baseline/seg.nii.gz")
    lines = ["a/baseline/seg.nii.gz,Ann", "b/baseline/seg.nii.gz,Bob"]
    batch(manifest=["mask,patient", *lines])
    names = dict(read_rows("studies.csv", "patient", "study"))
    mend_mask(names["Ann"], 0.5)
    record_grades("R1", names["Ann"], 0, 3, 0)
    batch(manifest=["mask,patient", *lines[::-1]])
    assert read_states("patient") == [("Ann", "fracture", "read"), ("Bob", "clean", "unread")]
    assert dict(read_rows("studies.csv", "patient", "study")) == names


def test_studies_follow_their_content_when_a_manifest_swaps_their_names(batch):
    write_mask("x.nii.gz", 0.5)
    write_mask("y.nii.gz")
    batch(manifest=["study,mask", "1,x.nii.gz", "2,y.nii.gz"])
    mend_mask("1", 0.55)
    record_grades("R1", "2", 0, 1, 0)
    ids = dict(read_rows("studies.csv", "study", "study_id"))
    batch(manifest=["study,mask", "2,x.nii.gz", "1,y.nii.gz"])
    assert read_states() == [("1", "mild", "read"), ("2", "fracture", "unread")]
    assert read_rows("studies.csv", "study", "patient", "study_id") == [("1", "1", ids["2"]), ("2", "2", ids["1"])]
    assert list(RESULTS.glob("*/mended*")) == [RESULTS / "2/mended_mask.nii.gz"]


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_moved_or_copied_scans_keep_their_names_and_readings(batch, capsys, relocate):
    write_mask("scans/siteA/case1_seg.nii.gz")
    batch()
    record_grades("R1", "case1", 2, 2, 2)
    write_mask("scans/siteB/case1_seg.nii.gz", shift=9)
    batch()
    assert read_states() == [("case1", "fracture", "read"), ("siteB_case1", "clean", "unread")]
    relocate("scans", "archive")
    batch(directory="archive")
    assert read_states() == [("case1", "fracture", "read"), ("siteB_case1", "clean", "unread")]
    assert "not redone: 2" in capsys.readouterr().out
    assert all("archive" in study.mask for study in open_cohort(RESULTS).studies)


def test_a_cohort_accumulates_until_a_study_is_removed(batch, capsys):
    write_mask("first/case_seg.nii.gz", 0.5)
    write_mask("second/case_seg.nii.gz")
    batch(directory="first")
    batch(directory="second")
    assert read_rows("studies.csv", "study", "patient", "category") == [
        ("case", "case", "fracture"),
        ("case_2", "case_2", "clean"),
    ]
    assert "not among these inputs: 1" in capsys.readouterr().out
    mend_mask("case")
    assert main(["remove", "results", "case", "typo"]) == 2
    assert len(read_states()) == 2
    assert main(["remove", "results", "case"]) == 0
    assert read_states() == [("case_2", "clean", "unread")]
    assert list((RESULTS / "case").iterdir()) == [RESULTS / "case/mended_mask.nii.gz"]
    batch(directory="first")  # the mended mask that was left does not pass to the new study
    assert read_states() == [("case_2", "clean", "unread"), ("case_3", "fracture", "unread")]


def test_a_reused_path_with_another_patient_is_another_study(batch):
    write_mask("inbox.nii.gz", 0.5)
    batch(manifest=["mask,patient", "inbox.nii.gz,Ann"])
    write_mask("inbox.nii.gz")
    batch(manifest=["mask,patient", "inbox.nii.gz,Bob"])
    assert read_states("patient") == [("Ann", "fracture", "unread"), ("Bob", "clean", "unread")]
    assert get_entry(RESULTS, "inbox").inputs_released


@pytest.mark.parametrize("missing_directory", ["masks", "cts"])
def test_results_are_kept_and_marked_while_their_scans_are_unreachable(batch, capsys, missing_directory):
    write_mask("masks/a.nii.gz")
    write_dicom_ct("cts/a")
    manifest = ["mask,ct", "masks/a.nii.gz,cts/a"]
    batch(manifest=manifest)
    before = hash_directory(RESULTS / "a")
    Path(missing_directory).rename("unmounted")
    assert batch(manifest=manifest) == 3
    assert hash_directory(RESULTS / "a") == before
    assert "out of date" in capsys.readouterr().err and "out of date" in (RESULTS / "index.html").read_text()
    Path("unmounted").rename(missing_directory)
    assert batch(manifest=manifest) == 0
    assert is_reused(capsys) and read_rows("studies.csv", "error") == [("",)]


def test_results_are_kept_when_the_disk_is_full(batch):
    write_mask("scans/a_seg.nii.gz")
    batch()
    before, limits = hash_directory(RESULTS / "a"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, ((RESULTS / "a/results.json").stat().st_size // 2, limits[1]))
    try:
        status = batch("--threshold", "0.5")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status in (2, 3) and hash_directory(RESULTS / "a") == before
    assert "cannot write" in get_entry(RESULTS, "a").error


def test_replaced_masks_in_a_subdirectory_are_noticed_and_other_files_are_not(batch, capsys):
    def write_masks(loss):
        spine = create_spine(loss)
        for number in (19, 20, 21):
            path = Path(f"s1/segmentations/vertebrae_{LABEL_NAMES[number]}.nii.gz")
            write_nifti(Volume(spine.voxels == number, spine.ijk_to_ras), path)

    write_masks(0.0)
    batch(manifest=["study,mask", "s1,s1"])
    write_mask("s1/segmentations/liver.nii.gz")
    batch(manifest=["study,mask", "s1,s1"])
    assert is_reused(capsys)
    write_masks(0.5)
    batch(manifest=["study,mask", "s1,s1"])
    assert read_states() == [("s1", "fracture", "unread")]


def test_a_replacement_with_the_same_size_and_time_is_noticed(batch):
    write_mask("scans/a_seg.nii")
    batch()
    status = Path("scans/a_seg.nii").stat()
    write_mask("scans/a_seg.nii", shift=50)
    os.utime("scans/a_seg.nii", ns=(status.st_atime_ns, status.st_mtime_ns))
    batch()
    assert Path("scans/a_seg.nii").stat().st_size == status.st_size
    assert read_results(RESULTS / "a")["L1"].center_ras[0] > 70


def test_late_slices_are_noticed_and_another_series_is_not(batch, capsys):
    write_mask("a.nii.gz")
    paths = write_dicom_ct("dicom")
    late_slices = {path: path.read_bytes() for path in paths[10:-10:9]}
    for path in late_slices:
        path.unlink()
    manifest = ["mask,ct", f"a.nii.gz,{paths[0]}"]
    batch(manifest=manifest)
    assert "missing" in get_entry(RESULTS, "a").summary
    for path, content in late_slices.items():
        path.write_bytes(content)
    batch(manifest=manifest)
    assert "missing" not in get_entry(RESULTS, "a").summary
    for path in write_dicom_ct("other", PatientID="other")[:3]:
        path.rename(f"dicom/other{path.name}")
    batch(manifest=manifest)
    assert is_reused(capsys)


def test_a_mended_mask_and_a_signature_apply_only_to_the_input_that_they_were_made_on(batch):
    write_mask("scans/a_seg.nii.gz")
    batch()
    mend_mask("a")
    batch()
    record_grades("R1", "a", 0, 0, 0)
    original = Path("scans/a_seg.nii.gz").read_bytes()
    write_mask("scans/a_seg.nii.gz", 0.5, shift=9)
    batch()
    assert read_states() == [("a", "fracture", "mask changed")]
    assert "mended mask is not used" in get_entry(RESULTS, "a").summary
    assert open_cohort(RESULTS).get_mask_source(get_entry(RESULTS, "a"))[0].name == "a_seg.nii.gz"
    Path("scans/a_seg.nii.gz").write_bytes(original)
    batch()
    assert read_states() == [("a", "clean", "read")]
    assert "which a reader mended" in get_entry(RESULTS, "a").summary


def test_a_keyed_study_is_added_once_and_outlives_its_inputs(batch):
    def screen_received(key, date, loss):
        write_mask(f"{key}.nii.gz", loss)
        files = StudyFiles("study", "study", Path(f"{key}.nii.gz"), None, Exam("P7", date), key=key)
        return screen_files(RESULTS, [files])[0]

    later = screen_received("later", "2025-01-01", 0.4)
    assert screen_received("later", "2025-01-01", 0.5).id == later.id
    earlier = screen_received("earlier", "2024-01-01", 0.0)  # it arrives second, so `later` is compared again
    assert "New vertebral fracture" in StudyStore(RESULTS).find_study("later").summary
    StudyStore(RESULTS).release_inputs(earlier)
    Path("earlier.nii.gz").unlink()
    later = screen_received("later", "2025-01-01", 0.5)
    assert (later.reused, later.prior, StudyStore(RESULTS).find_study("earlier").error) == (True, earlier.name, None)
    assert batch("--anonymous", manifest=["mask", "later.nii.gz"]) == 2


def test_a_cohort_can_be_opened_while_it_is_screened_and_after_it_is_cancelled(batch):
    for index in range(3):
        write_mask(f"scans/s{index}_seg.nii.gz", shift=index)
    counts = []

    def count_studies(_):
        cohort = open_cohort(RESULTS)
        counts.append((len(cohort.screened_studies), cohort.pending_count))

    listener = Listener(count_studies, cancelled=lambda: len(counts) == 2)
    with pytest.raises(Cancelled):
        screen_cohort("scans", RESULTS, BatchOptions("verse", report=False, models=False), listener=listener)
    assert counts == [(1, 2), (2, 1)]


def test_concurrent_writers_lose_no_change(tmp_path):
    def add_entries(prefix):
        store = StudyStore(tmp_path)
        for number in range(15):
            store.save_studies([CohortStudy(f"{prefix}{number}", prefix, category="failed")])
            if number % 5 == 0:
                store.write_overview()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(add_entries, "abc"))
    assert len(open_cohort(tmp_path).studies) == 45


def test_a_damaged_store_is_reported_and_can_be_restored_from_the_listing(batch):
    write_mask("scans/a_seg.nii.gz")
    batch()
    record_grades("R1", "a", 0, 2, 0)
    path = RESULTS / "store.jsonl"
    path.write_bytes(path.read_bytes() + b'{"id": "interrupted wri')
    assert batch() == 0
    path.write_bytes(path.read_bytes()[:-9] + b"\n")
    with pytest.raises(InputError, match=r"store\.jsonl cannot be read"):
        open_cohort(RESULTS)
    path.unlink()
    assert batch() == 0 and read_states() == [("a", "fracture", "read")]


def test_a_manifests_other_columns_reach_the_tables(batch):
    write_mask("a.nii.gz")
    batch(manifest=["mask,Site,category,Patient name", "a.nii.gz,=North,control,Doe"])
    assert read_rows("studies.csv", "Site", "manifest_category", "category") == [("'=North", "control", "clean")]
    assert read_rows("cohort.csv", "Site") == [("'=North",)] * 3
    assert "Doe" not in (RESULTS / "cohort.json").read_text()


def test_a_name_with_an_accent_works_under_an_ascii_locale(batch):
    write_mask("scans/Zoë_seg.nii.gz")
    manifest = ["study,mask", "Müller,scans/Zoë_seg.nii.gz"]
    Path("manifest.csv").write_text("\n".join(manifest), encoding="utf-8")
    command = [sys.executable, "-m", "vertebra_fracture", "batch", "--manifest", "manifest.csv", "--output", "results"]
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    process = subprocess.run([*command, "--labels", "verse", "--no-models"], env=environment, capture_output=True)
    assert process.returncode == 0, process.stderr
    assert "Müller" in (RESULTS / "Müller/report.html").read_text(encoding="utf-8")
    assert "./M%C3%BCller/report.html" in (RESULTS / "index.html").read_text(encoding="utf-8")
    batch(manifest=manifest, report=True)
    assert [study["name"] for study in json.loads((RESULTS / "cohort.json").read_text())["studies"]] == ["Müller"]
