"""Reading a cohort through the panel."""

import csv
import gc
import json
import shutil
import weakref

import nibabel
import pytest
import slicer
from PyQt5 import QtCore
from PyQt5.QtTest import QTest

from digests import hash_file
from example_studies import get_entry
from screened_phantoms import EXAM, LEVELS, rescreen_phantoms, screen_phantoms
from slicer_host.panel_driver import add_phantom, erase_top
from slicer_host.qt_adapter import unwrap
from vertebra_fracture.cohort.readings import Reader, ReadingStore
from vertebra_fracture.core import StepState
from vertebra_fracture.outputs.results_directory import read_results
from VertebraFractureLib.scene.result import SceneResult
from VertebraFractureLib.worker.client import create_worker


@pytest.fixture(scope="module")
def screened(tmp_path_factory):
    return screen_phantoms(tmp_path_factory.mktemp("cohort"))


@pytest.fixture
def results(screened, tmp_path):
    """Yield the results directory, and restore its contents after each test."""
    shutil.copytree(screened.parent, tmp_path / "copy")
    yield screened
    shutil.rmtree(screened.parent)
    shutil.copytree(tmp_path / "copy", screened.parent)


@pytest.fixture(scope="module")
def shared_worker(session_host):
    """A real process, which is started once and not for each worklist."""
    worker = create_worker(slicer.app.temporaryPath, warm_up=False)
    stop, worker.stop = worker.stop, lambda: None
    yield worker
    stop()


class WorklistDriver:
    def __init__(self, driver, results):
        self.driver, self.results, self.panel, self.box = driver, results, driver.panel, driver.panel.worklist

    def open_worklist(self, name, blind=False, adjudicator=False):
        self.close()
        box = self.box
        box.directory.currentPath, box.reader.text = str(self.results), name
        box.blind.checked, box.adjudicator.checked = blind, adjudicator
        self.click(box.open)

    def close(self):
        if self.box.controller:
            self.click(self.box.close)

    def click(self, button):
        self.driver.click(button)
        self.wait_until_idle()

    def press_keys(self, keys):
        for key in keys.split():
            self.driver.host.qt.setActiveWindow(window := unwrap(self.driver.widget.parent))
            QTest.keyClick(window, key[-1].lower(), QtCore.Qt.ShiftModifier if "+" in key else QtCore.Qt.NoModifier)
            self.wait_until_idle()

    def select_item(self, box, text):
        self.driver.select_item(box, text)
        self.wait_until_idle()

    def wait_until_idle(self):
        self.driver.host.qt.processEvents()
        self.driver.host.wait_until(
            lambda: (
                not (
                    self.panel.task_runner.is_running
                    or (self.box.controller and self.box.controller.loader.is_prefetching)
                )
            )
        )
        self.driver.host.qt.processEvents()

    def open_study(self, name):
        self.select_item(self.box.studies, next(text for text in self.captions if text.startswith(name)))

    @property
    def captions(self):
        return [self.box.studies.itemText(row) for row in range(self.box.studies.count)]

    def read_saved_grades(self, name, study):
        reading = ReadingStore(self.results).get_reading(name, get_entry(self.results, study))
        return {decision.level: decision.grade for decision in reading.decisions}, bool(reading.signed)


@pytest.fixture
def worklist(driver, results, shared_worker, monkeypatch):
    monkeypatch.setattr("VertebraFractureLib.worklist.loader.create_worker", lambda *_, **__: shared_worker)
    monkeypatch.setattr(slicer.util, "confirmOkCancelDisplay", lambda *_: True)
    driver = WorklistDriver(driver, results)
    yield driver
    driver.wait_until_idle()
    driver.close()


def get_node_ids():
    return {node.GetID() for node in slicer.mrmlScene.GetNodes() if not node.GetSingletonTag()}


def record_grades(results, name, study, *grades):
    findings = read_results(results / study).vertebrae
    graded = [finding.with_review(grade=grade) for finding, grade in zip(findings, grades, strict=True)]
    ReadingStore(results).record_decisions(Reader(name), get_entry(results, study), graded, sign=True)


def test_a_cohort_is_read_from_the_keyboard_and_leaves_the_users_nodes(worklist, driver, results):
    add_phantom("my own")
    before, box, hierarchy = get_node_ids(), worklist.box, slicer.mrmlScene.GetSubjectHierarchyNode()
    worklist.open_worklist("First")
    driver.wait_until_idle()
    result = driver.panel.result
    assert worklist.captions == ["wedged (fracture)", "bare (fracture)", "sound (clean)"]
    assert (result.name, result.ct.GetName(), driver.selected_level, result.stale) == (
        "wedged",
        "wedged CT",
        "L2",
        False,
    )
    note = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTextNode", "my note")
    hierarchy.CreateItem(hierarchy.GetItemByName("wedged fractures"), note)

    worklist.press_keys("2 B N U P P 1 X")
    assert worklist.read_saved_grades("First", "wedged") == ({"L2": 2, "L3": None}, False)
    result.get_part("surface", "L1").AddDefaultStorageNode("L1 of wedged.vtk")  # as saving the scene does
    worklist.press_keys("A")
    assert not driver.panel.result.get_part("surface", "L1").GetStorageNode()
    assert worklist.read_saved_grades("First", "wedged") == ({"T12": 0, "L1": 0, "L2": 2, "L3": None}, True)
    assert (driver.panel.result.name, driver.selected_level, box.count_label.text) == ("bare", "L1", "2 of 3 left")
    assert len(SceneResult.find_all()) == 1 and not hierarchy.GetItemByName("wedged fractures")
    assert {node.GetName()[-6:] for key, node in driver.panel.result.get_parts().items() if key[0]} == {
        driver.panel.result.tag
    }
    removed_node = weakref.ref(driver.panel.result.node)
    worklist.press_keys("Shift+P")
    gc.collect()
    assert removed_node() is None
    assert driver.get_rows()["L2"]["Reader"] == "2 biconcave" and worklist.captions[0] == "wedged (fracture, signed)"
    worklist.press_keys("Shift+N")
    worklist.select_item(box.category, "Mild")
    assert driver.status == "No study passes the filters." and not SceneResult.find_all()
    worklist.select_item(box.category, "Fracture")
    assert worklist.captions == ["bare (fracture)"]
    worklist.close()
    assert get_node_ids() == before | {note.GetID()} and hierarchy.GetItemByDataNode(note)
    assert ",read," in (results / "studies.csv").read_text()
    assert not any(finding.review for finding in read_results(results / "wedged").vertebrae)


def test_blind_keeps_the_model_and_other_readers_out_of_the_scene_until_signed(worklist, driver, results, monkeypatch):
    monkeypatch.setattr("VertebraFractureLib.scene.slices._MIN_SAGITTAL_SIZE_MM", (30.0, 30.0))  # one body
    record_grades(results, "First", "wedged", 0, 0, 3, 0)
    worklist.open_worklist("Second", blind=True)
    worklist.open_study("wedged")
    result, panel, box = driver.panel.result, driver.panel, worklist.box
    assert sorted(worklist.captions) == ["bare", "sound", "wedged"] and driver.selected_level == "T12"
    assert not any(
        widget.visible
        for widget in (box.category, box.other_readings_label, panel.exports.widget, panel.details.widget)
    )
    assert {tuple(row.values())[1:] for row in driver.get_rows().values()} == {("hidden", "")}
    stored = json.loads(result.node.GetText())["results"]
    filled = {name for finding in stored["vertebrae"] for name, value in finding.items() if value}
    assert filled == {"level", "status", "reason", "reason_code", "center_ras", "mask_mm3"}
    assert len({result.get_part("surface", level).GetDisplayNode().GetColor() for level in LEVELS}) == 1
    assert not result.get_part("heights").GetNumberOfRows() and not result.get_part("endplates", "L2")
    assert not result.get_part("lengths").GetNumberOfControlPoints()

    worklist.click(panel.decisions.shift_down)  # elsewhere, this analyses again
    assert driver.summary.startswith("Blind") and driver.selected_level == "L1"
    worklist.click(panel.decisions.shift_up)
    worklist.press_keys("N 1 N S")
    assert driver.status == "Never in the sagittal close-up, so not graded: L3 of wedged."
    assert "Not read: L3." in panel.findings.patient.text
    assert worklist.read_saved_grades("Second", "wedged") == ({"T12": 0, "L1": 1, "L2": 0}, True)
    worklist.press_keys("P")
    assert (
        driver.get_rows()["L2"]["Grade"] == "3 severe wedge"
        and "First: grade 0. Disputed: L1 and L2" in box.other_readings_label.text
    )
    worklist.press_keys("N 3")
    blind = {
        decision.level: decision.reader.blind
        for decision in ReadingStore(results).get_reading("Second", get_entry(results, "wedged")).decisions
    }
    assert blind == {"T12": True, "L1": True, "L2": False}


def test_the_readers_additions_and_signature_return_with_the_study_and_reach_the_tables(worklist, driver, results):
    worklist.open_worklist("First")
    driver.stretch_ruler("lowest", 15.0)
    worklist.select_item(driver.panel.decisions.acuity, "acute")
    for offset_mm, level in ((-35, "L4"), (-70, "L5")):
        x, y, z = driver.panel.result.study["L3"].center_ras
        driver.add_vertebra((x, y, z + offset_mm))
        assert driver.selected_level == level
    worklist.click(driver.panel.measuring.remove)
    worklist.press_keys("2 A Shift+P")
    study = driver.panel.result.study
    assert [finding.name for finding in study] == [*LEVELS, "L4"] and study["L4"].reader_grade == 2
    assert (study["L2"].reader_morphometry.lowest, study.signature.reader) == (15.0, "First")
    worklist.close()
    rows = csv.DictReader((results / "cohort.csv").read_text("utf-8-sig").splitlines())
    columns = "level", "reader_grade", "reader_acuity", "reader_lowest_mm"
    assert {("L2", "3", "acute", "15.0"), ("L4", "2", "", "")} <= {tuple(map(row.get, columns)) for row in rows}


def test_a_study_that_was_opened_unblinded_is_not_recorded_as_blind(worklist, results):
    worklist.open_worklist("Curious")
    worklist.open_worklist("Curious", blind=True)
    worklist.open_study("wedged")
    worklist.press_keys("0")
    assert [
        decision.reader.blind
        for decision in ReadingStore(results).get_reading("Curious", get_entry(results, "wedged")).decisions
    ] == [False]


def test_an_adjudicator_sees_only_the_disagreements_and_keeps_their_own_reading(worklist, driver, results):
    for name, grades in (("First", (0, 1, 0, 0)), ("Second", (0, 2, 0, 0))):
        record_grades(results, name, "bare", *grades)
        record_grades(results, name, "sound", 0, 0, 0, 0)
    worklist.open_worklist("First", adjudicator=True)
    table = driver.panel.findings.table
    assert (
        worklist.captions == ["bare (fracture)"]
        and "First: grade 1; Second: grade 2" in worklist.box.other_readings_label.text
    )
    assert [table.isRowHidden(row) for row in range(4)] == [True, False, True, True]
    worklist.press_keys("A")
    assert driver.status == "Grade L1 first."
    worklist.press_keys("N 2 A")
    assert worklist.read_saved_grades("First (adjudicator)", "bare") == ({"L1": 2}, True)
    assert worklist.read_saved_grades("First", "bare")[0]["L1"] == 1 and worklist.box.count_label.text == "0 of 1 left"


def test_an_edited_mask_is_saved_separately_and_marks_decisions_outdated(worklist, driver, results, monkeypatch):
    original_digest = hash_file(results.parent / "scans" / "wedged_seg.nii.gz")
    record_grades(results, "Second", "wedged", 0, 0, 3, 0)
    worklist.open_worklist("First")
    worklist.press_keys("N 2 P")
    source, grid = driver.panel.result.source, slicer.vtkOrientedImageData()
    geometry = source.GetSegmentation().GetConversionParameter("Reference image geometry")
    assert slicer.vtkSegmentationConverter.DeserializeImageGeometry(geometry, grid, False)
    image = source.GetBinaryLabelmapInternalRepresentation("vertebrae_L3")
    assert slicer.vtkOrientedImageDataResample.DoGeometriesMatch(image, grid), "Segment Editor would misplace an edit"
    erase_top(source, "vertebrae_L3", slices=1)
    monkeypatch.setattr(slicer.util, "confirmOkCancelDisplay", lambda *_: False)
    worklist.press_keys("Shift+N A")
    assert driver.panel.result.name == "wedged" and "press Apply first" in driver.status
    driver.wait_until_idle()
    worklist.click(worklist.box.apply)
    assert "mended_mask.nii.gz" in driver.status and not driver.panel.result.stale
    assert worklist.box.warnings_label.text == "The mask has changed since you decided on L3 (grade 2)."
    worklist.press_keys("A")
    assert driver.status.startswith("Grade L3 again first")
    assert hash_file(results.parent / "scans" / "wedged_seg.nii.gz") == original_digest
    assert read_results(results / "wedged").exam == EXAM and not (results / "wedged" / "report.html").exists()
    assert rescreen_phantoms(results.parent) == []

    worklist.open_worklist("Second")
    assert worklist.captions[0] == "wedged (fracture, mask changed)" and driver.selected_level == "L3"
    assert [row["Reader"] for row in driver.get_rows().values()] == ["confirmed"] * 3 + [""]


def test_deleted_or_changed_files_do_not_block_the_worklist(worklist, driver, results):
    scans = results.parent / "scans"
    record_grades(results, "Second", "sound", 0, 0, 0, 0)
    (scans / "wedged_ct.nii.gz").unlink()
    (scans / "bare_seg.nii.gz").unlink()
    image = nibabel.load(scans / "sound_seg.nii.gz")
    voxels = image.get_fdata().astype("uint8")
    voxels[voxels == 22] = 0
    nibabel.Nifti1Image(voxels, image.affine).to_filename(scans / "sound_seg.nii.gz")
    worklist.open_worklist("First")
    assert driver.panel.result.ct is None and "wedged_ct.nii.gz is gone" in worklist.box.warnings_label.text
    worklist.press_keys("Shift+N A 1")
    assert driver.status.startswith("Cannot show bare") and not SceneResult.find_all()
    worklist.press_keys("Shift+N 1 A")
    assert "press Apply first" in driver.status
    worklist.click(worklist.box.apply)
    assert [finding.level for finding in read_results(results / "sound").vertebrae] == ["T12", "L1", "L2"]
    assert not list(results.glob("*/mended*"))
    slicer.mrmlScene.Clear()
    worklist.press_keys("A Shift+P")
    assert driver.status.startswith("Cannot show bare") and ReadingStore(results).readers == ["Second"]
    worklist.press_keys("Shift+P")
    assert driver.panel.result.name == "wedged"

    worklist.open_worklist("Second")
    worklist.select_item(worklist.box.status_filter, "Read or not")
    worklist.open_study("sound")
    assert "since you decided on L3" in worklist.box.warnings_label.text
    worklist.press_keys("S")
    assert not worklist.box.warnings_label.visible and list(worklist.read_saved_grades("Second", "sound")[0]) == [
        "T12",
        "L1",
        "L2",
    ]


@pytest.mark.parametrize(
    ("name", "missing", "expected_message"), [("", "", "needs a name"), ("First", "*.json*", "batch")]
)
def test_a_worklist_that_cannot_open_reports_the_cause(worklist, driver, results, name, missing, expected_message):
    for path in results.glob(missing) if missing else ():
        path.unlink()
    worklist.open_worklist(name)
    assert expected_message in driver.status and worklist.box.controller is None


def test_the_first_study_is_preloaded_while_the_form_is_open(worklist, monkeypatch):
    from VertebraFractureLib.worklist.loader import StudyLoader  # needs the host's qt

    loaded_names, load_study = [], StudyLoader._load_study
    monkeypatch.setattr(
        StudyLoader, "_load_study", lambda self, study: loaded_names.append(study.name) or load_study(self, study)
    )
    worklist.box.directory.currentPath, worklist.box.reader.text = str(worklist.results), ""
    worklist.box.blind.checked = worklist.box.adjudicator.checked = worklist.box.form.collapsed = False
    worklist.driver.host.wait_until(lambda: loaded_names)
    worklist.open_worklist("First")
    worklist.box.form.collapsed = True
    assert worklist.panel.result.name == "wedged" and loaded_names.count("wedged") == 1


def test_the_list_is_usable_while_its_first_study_loads(worklist, driver, results, monkeypatch):
    from VertebraFractureLib.worklist.loader import StudyLoader  # needs the host's qt

    box, get_study = worklist.box, StudyLoader.get_study

    def get_study_except_first(loader, study):
        while study.name == "wedged":
            yield StepState.WAITING
        return (yield from get_study(loader, study))

    monkeypatch.setattr(StudyLoader, "get_study", get_study_except_first)
    (results / "readings").mkdir(exist_ok=True)
    (results / "readings" / "other.jsonl").write_text("not JSON\n")
    box.directory.currentPath, box.reader.text = str(results), "First"
    box.blind.checked = box.adjudicator.checked = False
    box.open.click()
    driver.host.wait_until(lambda: driver.status.startswith("Loading wedged"))
    assert box.studies.enabled and box.status_filter.enabled and box.count_label.text == "3 of 3 left"
    worklist.open_study("sound")
    assert driver.panel.result.name == "sound" and "is damaged in line 1" in driver.status
    worklist.press_keys("Shift+P")
    assert driver.panel.result.name == "bare" and not driver.status


def test_a_hidden_part_gets_its_nodes_when_it_is_first_shown(worklist):
    worklist.open_worklist("First")
    assert not worklist.panel.result.get_part("endplates", "L2")
    worklist.click(worklist.panel.display.check_boxes["endplates"])
    for keys in ("", "Shift+N"):
        worklist.press_keys(keys)
        assert worklist.panel.result.get_part("endplates", "L2").GetDisplayNode().GetVisibility()
