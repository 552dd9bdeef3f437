"""The radiologist's workflow, through the real panel."""

import base64
import io
import re
from pathlib import Path

import numpy as np
import pydicom
import pytest
import slicer
from PIL import Image

from slicer_host import files
from slicer_host.dicom import add_dicom_ct
from slicer_host.panel_driver import LEVELS, PanelDriver, add_phantom, create_phantom, erase_top
from vertebra_fracture.inputs.phantom import make_synthetic_ct
from VertebraFractureLib.scene.result import SceneResult


def get_decisions(driver):
    return {level: row["Reader"] for level, row in driver.get_rows().items() if row["Reader"]}


def get_visible_parts(result):
    nodes = result.get_parts().items()
    return {key for key, node in nodes if node.IsA("vtkMRMLDisplayableNode") and node.GetDisplayNode().GetVisibility()}


def test_from_a_plain_ct_to_a_reviewed_report(driver, segmenter, set_dialog_path, tmp_path, monkeypatch):
    from standin_weights import create_coded_ct
    from vertebra_fracture_train.data.prepare import prepare_dataset

    panel = driver.panel
    volume = create_coded_ct(create_phantom())
    volume.voxels[...] += np.random.default_rng(0).integers(-20, 21, volume.voxels.shape, np.int16)
    ct = add_dicom_ct(volume, tmp_path / "series", monkeypatch)
    driver.wait_until_idle()
    driver.click(panel.inputs.apply)  # the only CT is chosen already
    driver.host.wait_until(lambda: "Segmenting" in driver.status or not panel.task_runner.is_running)
    assert "Segmenting" in driver.status and panel.inputs.cancel.visible
    driver.wait_until_idle()
    source = panel.inputs.source.currentNode()
    assert source.GetSegmentation().GetSegmentIDs() == tuple(f"vertebrae_{level}" for level in LEVELS)
    assert driver.summary.startswith("Vertebral fracture at L1 (severe wedge).")
    assert panel.result.study.exam.patient_id == "phantom"
    assert driver.get_rows()["L1"]["HU"] == "" and abs(int(driver.get_rows()["T12"]["HU"]) - 400) <= 2

    driver.click(panel.decisions.confirm)
    driver.press_key("n")
    driver.click(panel.decisions.grades[1])
    driver.click_row("T11")
    driver.click(panel.decisions.deformity)
    assert get_decisions(driver) == {"T11": "deformity", "L1": "confirmed", "L2": "1 mild"}
    assert driver.get_rows()["L2"]["Grade"] == "0 normal"

    driver.widget.exit()
    erase_top(source, "vertebrae_L2")
    driver.widget.enter()
    driver.wait_until_idle()
    assert panel.stale.visible and not panel.exports.report.enabled
    driver.run_analysis(source, ct)
    assert not panel.stale.visible and "L2 was dropped" in driver.status
    driver.click(panel.decisions.shift_up)
    driver.wait_until_idle()
    decided = get_decisions(driver)
    assert decided["T12"] == "confirmed" and decided["T10"] == "deformity"

    files.save_scene(tmp_path / "round.mrb")
    files.open_scene(tmp_path / "round.mrb")
    driver.wait_until_idle()
    assert get_decisions(driver) == decided and not panel.stale.visible

    opened = set_dialog_path(tmp_path / "report")
    driver.click(panel.exports.report)
    driver.wait_until_idle()
    html = Path(*opened).read_text()
    assert opened == [str(tmp_path / "report.html")]
    assert "Vertebral fracture at T12" in html and "renamed from L1" in html and "CT &lt;b&gt;1" in html
    close_up = Image.open(io.BytesIO(base64.b64decode(re.search(r'base64,([^"]+)" alt="T12: the section', html)[1])))
    assert np.asarray(close_up)[:, -close_up.width // 5 :].min() < 200, "the key point panel is empty"
    driver.click(panel.exports.copy)
    assert driver.host.qt.clipboard().text().startswith("Patient phantom\nVertebral fracture at T12")

    set_dialog_path(tmp_path / "dicom")
    driver.click(panel.exports.dicom)
    driver.wait_until_idle()
    assert sorted(pydicom.dcmread(path).Modality for path in tmp_path.glob("dicom/*/*")) == ["SEG", "SR"]

    set_dialog_path(tmp_path / "reviewed")
    for with_ct in (False, True):
        panel.exports.with_ct.checked = with_ct
        driver.click(panel.exports.training)
        driver.wait_until_idle()
        assert len(list(tmp_path.glob("reviewed/id*_ct.nii.gz"))) == with_ct
    records = prepare_dataset([tmp_path / "reviewed"], tmp_path / "dataset").dataset.records
    assert {record.level: record.grade for record in records} == {
        "T10": 0,
        "T11": None,
        "T12": 3,
        "L1": None,
        "L2": None,
    }


def test_keys_step_through_all_levels_or_the_flagged_ones(driver):
    driver.run_analysis(add_phantom())
    visited = [driver.selected_level]
    for key in "nnnpp":
        driver.press_key(key)
        visited.append(driver.selected_level)
    assert visited == ["L1", "L2", "L3", "T11", "L3", "L2"]
    driver.click_row("T11")
    driver.click(driver.panel.decisions.grades[2])
    driver.click(driver.panel.findings.flagged_only)
    for level in ("L1", "T11", "L1"):
        driver.click(driver.panel.findings.next)
        assert driver.selected_level == level


def test_a_decision_can_be_withdrawn_and_a_taken_name_is_refused(driver):
    result, controls = driver.run_analysis(add_phantom()), driver.panel.decisions
    driver.click(controls.grades[0])
    assert "overruled the model at L1" in driver.summary
    driver.click(controls.grades[0])
    assert get_decisions(driver) == {}
    driver.select_item(controls.level, "L2")
    assert "already named L2" in driver.status and controls.level.currentText == "L1"
    driver.select_item(controls.level, "T13")
    driver.wait_until_idle()
    assert driver.summary.startswith("Vertebral fracture at T13")
    assert result.get_part("surface", "L1").GetName().startswith("T13 surface")


def test_shifted_levels_are_graded_as_if_the_segments_had_those_names(driver):
    source, controls = add_phantom(), driver.panel.decisions
    before = driver.run_analysis(source).study.vertebrae
    driver.select_item(controls.shape, "crush")
    driver.click(controls.shift_down)
    driver.wait_until_idle()
    shifted = driver.panel.result.study.vertebrae
    assert get_decisions(driver) == {"L2": "3 crush"} and "crush" in driver.summary
    for index, finding in enumerate(shifted):
        source.GetSegmentation().GetNthSegment(index).SetName(finding.name)
    named = driver.run_analysis(source).study.vertebrae
    figures = [
        [(finding.probability, finding.expected_heights_mm) for finding in run] for run in (before, shifted, named)
    ]
    assert figures[0] != figures[1] == figures[2] and get_decisions(driver) == {"L2": "3 crush"}


def test_the_threshold_and_the_sites_advice_are_used(driver):
    driver.panel.inputs.recommendation.text = "Call the bone clinic."
    driver.panel.inputs.threshold.value = 7
    study = driver.run_analysis(add_phantom()).study
    assert study.model.threshold == 0.07 and "threshold 7%" in driver.panel.footer.text
    assert all(finding.fractured == (finding.probability >= 0.07) for finding in study.vertebrae)
    driver.click(driver.panel.exports.copy)
    assert "Call the bone clinic." in driver.host.qt.clipboard().text()


@pytest.mark.parametrize("edit", ["erase", "rename", "remove", "move", "move the CT"])
def test_editing_the_input_marks_the_result_stale(driver, edit):
    source, ct = add_phantom(), files.add_volume(make_synthetic_ct(create_phantom()), "CT")
    result, segmentation = driver.run_analysis(source, ct), source.GetSegmentation()
    segmentation.GetNthSegment(0).SetColor(1, 0, 0)
    driver.wait_until_idle()
    assert not result.stale
    if edit == "erase":
        erase_top(source, segmentation.GetNthSegmentID(0), slices=1)
    elif edit == "rename":
        segmentation.GetNthSegment(0).SetName("T10")
    elif edit == "remove":
        segmentation.RemoveSegment(segmentation.GetNthSegmentID(0))
    else:
        files.add_parent_transform(source if edit == "move" else ct, np.eye(4) + np.eye(4, k=3))
    driver.wait_until_idle()
    assert result.stale and driver.panel.stale.visible
    assert slicer.mrmlScene.GetSubjectHierarchyNode().GetItemByName("spine fractures (out of date)")


def test_an_edit_that_no_panel_saw_is_found_when_the_scene_is_read(driver, host, tmp_path):
    source = add_phantom()
    driver.run_analysis(source)
    driver.panel.input_observer.observe_result(None)
    erase_top(source, source.GetSegmentation().GetNthSegmentID(2))
    files.save_scene(tmp_path / "edited.mrb")
    files.open_scene(tmp_path / "edited.mrb")
    second_driver = PanelDriver(host)
    second_driver.wait_until_idle()
    assert second_driver.panel.stale.visible and second_driver.summary.startswith("Vertebral fracture at L1")
    second_driver.widget.cleanup()
    second_driver.widget.parent.hide()


def test_two_studies_share_a_scene_and_a_saved_file(driver, tmp_path):
    panel, ct = driver.panel, files.add_volume(make_synthetic_ct(create_phantom()), "CT")
    first = driver.run_analysis(add_phantom("first"), ct)
    driver.click(panel.decisions.confirm)
    driver.click(panel.display.check_boxes["key points"])
    visible_parts = get_visible_parts(first)
    second = driver.run_analysis(add_phantom("second", "L2"))
    assert driver.summary.startswith("Vertebral fracture at L2") and get_decisions(driver) == {}
    assert get_visible_parts(second) and not get_visible_parts(first)

    files.save_scene(tmp_path / "two.mrb")
    slicer.mrmlScene.Clear()
    add_phantom("takes the first IDs")
    files.open_scene(tmp_path / "two.mrb", clear=False)
    driver.wait_until_idle()
    first, second = SceneResult.find_all()
    for result, level, background in (
        (second, "L2", "vtkMRMLScalarVolumeNodeVertebraFractureMask"),
        (first, "L1", first.ct.GetID()),
    ):
        panel.studies.setCurrentNode(result.node)
        driver.wait_until_idle()
        assert driver.selected_level == level and panel.inputs.source.currentNode().GetName() == result.name
        assert slicer.mrmlScene.GetNodeByID("vtkMRMLSliceCompositeNodeYellow").GetBackgroundVolumeID() == background
    assert panel.studies.visible and get_decisions(driver) == {"L1": "confirmed"} and not first.stale
    assert get_visible_parts(first) == visible_parts and not get_visible_parts(second)
    assert first.get_part("key points", "L1").GetPolyData().GetPointData().HasArray("distance_mm")


def test_a_study_of_a_newer_format_is_refused_and_left_alone(driver, tmp_path):
    source = add_phantom()
    node = driver.run_analysis(source).node
    node.SetText(newer := node.GetText().replace('{"format": 2', '{"format": 3', 1))
    files.save_scene(tmp_path / "newer.mrb")
    files.open_scene(tmp_path / "newer.mrb")
    driver.wait_until_idle()
    assert "update VertebraFracture" in driver.status and not driver.panel.results.visible
    (result,) = SceneResult.find_all()
    driver.run_analysis(result.source)
    assert "update VertebraFracture" in driver.status and result.node.GetText() == newer


def test_exports_of_a_moved_ct_or_without_grades_are_refused(driver, set_dialog_path, tmp_path, monkeypatch):
    volume = make_synthetic_ct(create_phantom())
    source, ct = add_phantom(), add_dicom_ct(volume, tmp_path / "ct", monkeypatch)
    for node in (source, ct):
        files.add_parent_transform(node, np.eye(4) + 5 * np.eye(4, k=3))
    driver.run_analysis(source, ct)
    assert driver.status == ""
    set_dialog_path(tmp_path / "out")
    for button, expected_message in (
        (driver.panel.exports.dicom, "was moved"),
        (driver.panel.exports.training, "none yet"),
    ):
        driver.click(button)
        driver.wait_until_idle()
        assert expected_message in driver.status and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("patient", "expected_message"), [("another", "different patients"), ("phantom", "frames of reference")]
)
def test_no_dicom_is_written_onto_another_scan(
    driver, set_dialog_path, tmp_path, monkeypatch, patient, expected_message
):
    volume, source = make_synthetic_ct(create_phantom()), add_phantom()
    segmented = add_dicom_ct(volume, tmp_path / "segmented", monkeypatch, PatientID=patient)
    source.SetAttribute("DICOM.instanceUIDs", segmented.GetAttribute("DICOM.instanceUIDs"))
    set_dialog_path(tmp_path / "out")
    if driver.run_analysis(source, add_dicom_ct(volume, tmp_path / "ct", monkeypatch)):
        driver.click(driver.panel.exports.dicom)
        driver.wait_until_idle()
    assert expected_message in driver.status and not (tmp_path / "out").exists()
