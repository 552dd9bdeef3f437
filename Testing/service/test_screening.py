"""Received studies become a cohort, are sent on, and expire."""

import csv
import shutil

import numpy as np

from dicom_nodes import store_files, wait_until, write_ct, write_study
from vertebra_fracture.cohort import Reader, StudyStore
from vertebra_fracture.core import Volume
from vertebra_fracture.outputs import read_results
from vertebra_fracture.service import parse_destination
from vertebra_fracture.service.retention import delete_expired_images
from vertebra_fracture.service.spool import Spool


def screen_files(port, paths, caplog, message="screened as"):
    """Send files, and wait until the node logs `message` once more."""
    count = caplog.text.count(message)
    assert store_files(port, paths).returncode == 0
    wait_until(lambda: caplog.text.count(message) > count)


def read_study(tmp_path, uid):
    store = StudyStore(tmp_path / "results")
    return read_results(store.get_results_directory(store.find_study(uid)))


def wait_for_deliveries(tmp_path):
    wait_until(lambda: not list((tmp_path / "results/.service/outbox").glob("*/*")))


def test_late_slices_redo_a_study_and_repeats_do_not(tmp_path, start_node, archive, fractured_study, caplog):
    uid, paths = fractured_study
    with start_node(destinations=(parse_destination(archive.destination),)) as port:
        screen_files(port, paths[:30] + paths[36:], caplog)
        assert "slices are missing" in " ".join(read_study(tmp_path, uid).warnings)
        wait_for_deliveries(tmp_path)
        screen_files(port, paths[30:36], caplog)
        assert "slices are missing" not in " ".join(read_study(tmp_path, uid).warnings)
        wait_for_deliveries(tmp_path)
        results = list(archive.directory.iterdir())
        assert len(results) == 4  # a SEG and an SR, twice

        assert store_files(port, [*paths, *results]).returncode == 0
        assert "this program's own output" in caplog.text
        assert not list((tmp_path / "results/.service/studies").glob("*/pending"))
    assert len(StudyStore(tmp_path / "results").studies) == 1


def test_an_earlier_scan_updates_the_comparison_and_the_referral(
    tmp_path, start_node, orthanc, fractured_study, earlier_study, caplog
):
    def read_referrals():
        with (tmp_path / "results/referrals.csv").open() as file:
            return [(row["patient"], row["worst_level"], row["new"]) for row in csv.DictReader(file)]

    with start_node(destinations=(parse_destination(orthanc.dicomweb_url),)) as port:
        screen_files(port, fractured_study[1], caplog)
        wait_until((tmp_path / "results/referrals.csv").exists)
        wait_until(lambda: read_referrals() == [("P1", "L1", "unknown")])
        wait_for_deliveries(tmp_path)
        screen_files(port, earlier_study[1], caplog)
        wait_until(lambda: read_referrals() == [("P1", "L1", "yes")])
        wait_for_deliveries(tmp_path)
    assert orthanc.list_modalities(earlier_study[0]) == ["SEG", "SR"]
    assert orthanc.list_modalities(fractured_study[0]).count("SR") == 2


def test_a_watched_directory_is_screened_once_and_left_unchanged(tmp_path, start_node, fractured_study, caplog):
    (watched := tmp_path / "watched").mkdir()
    (watched / "notes.txt").write_text("not DICOM")
    (watched / "damaged.dcm").write_bytes(bytes(128) + b"DICM" + b"\xff" * 50)
    with start_node(watch_directory=watched, idle_timeout_s=2):
        shutil.copytree(fractured_study[1][0].parent, watched / "patient")
        wait_until(lambda: "screened as" in caplog.text)
    assert read_study(tmp_path, fractured_study[0]).category == "fracture"
    assert len(list((watched / "patient").iterdir())) == len(fractured_study[1])

    shutil.rmtree(tmp_path / "results/.service/studies")
    shutil.copy(fractured_study[1][1], watched / "new.dcm")
    with start_node(watch_directory=watched):
        wait_until(lambda: "skipped: it has no CT series" in caplog.text)
    assert len(list((tmp_path / "results/.service").rglob("*.dcm"))) == 1


def test_a_ct_without_a_spine_is_skipped(tmp_path, start_node, caplog):
    voxels = np.full((48, 48, 20), -1000, np.int16)
    voxels[8:40, 8:40] = 40
    _, paths = write_ct(Volume(voxels, np.diag([2.0, 2.0, 2.0, 1.0])), tmp_path / "soft_tissue")
    with start_node() as port:
        screen_files(port, paths, caplog, "skipped: the CT shows no thoracic or lumbar spine")
    assert not StudyStore(tmp_path / "results").studies


def test_a_mask_of_one_vertebra_does_not_replace_the_segmenter(tmp_path, start_node, caplog):
    _, paths = write_study(tmp_path / "study", levels=["L1"])
    with start_node() as port:
        screen_files(port, paths, caplog, "is not used: it has fewer than 3")


def test_retention_keeps_unread_fractures_and_all_results(tmp_path, start_node, fractured_study, earlier_study, caplog):
    with start_node() as port:
        screen_files(port, earlier_study[1], caplog)
        screen_files(port, fractured_study[1], caplog)
    store, spool = StudyStore(tmp_path / "results"), Spool(tmp_path / "results/.service/studies", 60)
    spool.add_instance(shutil.copy(earlier_study[1][1], tmp_path / "copy"), "1.2.3", "1.2.4", is_ct=True)
    earlier, fractured, pending = map(spool.get_study_directory, (earlier_study[0], fractured_study[0], "1.2.3"))

    def list_retained(retention_days):
        delete_expired_images(spool, store, retention_days)
        return set(spool.list_stored_studies())

    assert list_retained(1) == {earlier, fractured, pending}
    assert list_retained(0) == {fractured, pending}
    entry, study = store.find_study(fractured_study[0]), read_study(tmp_path, fractured_study[0])
    findings = [finding.with_review(grade=finding.grade) for finding in study.assessed]
    store.readings.record_decisions(Reader("A"), entry, findings)
    assert list_retained(0) == {fractured, pending}
    store.readings.record_decisions(Reader("A"), entry, findings, sign=True)
    assert list_retained(0) == {pending}

    with start_node() as port:  # a few slices must not replace the results of the whole study
        screen_files(port, fractured_study[1][1:6], caplog, "have expired")
        assert read_study(tmp_path, fractured_study[0]).get_progressed("new")
        screen_files(port, fractured_study[1], caplog)
    assert read_study(tmp_path, fractured_study[0]).get_progressed("new")
