"""Correcting and signing one study through the panel."""

import highdicom
import numpy as np
import pytest
import slicer
from PyQt5.QtTest import QTest

from dicom_nodes import MISSING_PROGRAMS, StoreScp
from graded_phantoms import write_volume
from screened_phantoms import screen_files
from slicer_host import files
from slicer_host.dicom import add_dicom_ct
from slicer_host.panel_driver import LEVELS, add_phantom, create_phantom, erase_top
from slicer_host.qt_adapter import unwrap
from vertebra_fracture.inputs import StudyFiles
from vertebra_fracture.inputs.phantom import make_synthetic_ct
from VertebraFractureLib.state import review
from VertebraFractureLib.state.serialization import deserialize_study


def press_keys(driver, keys):
    for key in keys.split():
        driver.press_key(key)
        driver.wait_until_idle()


def test_a_study_is_corrected_signed_and_exported_as_a_verified_sr(driver, tmp_path, monkeypatch, set_dialog_path):
    ct = add_dicom_ct(make_synthetic_ct(create_phantom()), tmp_path / "ct", monkeypatch)
    result, panel = driver.run_analysis(add_phantom(), ct), driver.panel
    model = result.study["L1"]
    driver.stretch_ruler("lowest", 20.0)
    driver.select_item(panel.decisions.acuity, "suspected pathological")
    QTest.keyClicks(unwrap(panel.note.widget), "Lytic, 2 cm")
    driver.click(panel.findings.next)  # the note must stay on L1
    panel.signing.reader.text = ""
    press_keys(driver, "U N 1 B S")
    assert driver.status == "Type your name beside Sign first." and result.study.signature is None
    panel.signing.reader.text = "Zoë Reader"
    press_keys(driver, "S")
    study = deserialize_study(result.node.GetText()).study
    assert [finding.reader_grade for finding in study] == [0, 0, 3, None, 1] and study["L2"].review.ungradable
    assert (study["L1"].morphometry, study["L1"].reader_morphometry.lowest) == (model.morphometry, 20.0)
    assert [finding.review.note for finding in study] == ["", "", "Lytic, 2 cm", "", ""]
    assert "Signed by Zoë Reader" in panel.findings.patient.text

    set_dialog_path(tmp_path / "out")
    driver.click(panel.exports.dicom)
    driver.wait_until_idle()
    report = highdicom.sr.srread(next((tmp_path / "out").rglob("findings_sr.dcm")))
    assert report.VerifyingObserverSequence[0].VerifyingObserverName == "Zoë Reader"
    assert all(text in str(report) for text in ("Lowest height, measured by the reader", "Lytic", "pathological"))

    press_keys(driver, "2")
    assert result.study.signature is None and "Signed" not in panel.findings.patient.text


@pytest.mark.skipif(bool(MISSING_PROGRAMS), reason="the DICOM servers are not installed")
@pytest.mark.parametrize("is_worklist", [False, True])
def test_only_a_signed_study_is_sent(driver, tmp_path, monkeypatch, is_worklist):
    panel, ct = driver.panel, make_synthetic_ct(create_phantom())
    ct_node = add_dicom_ct(ct, tmp_path / "ct", monkeypatch)
    panel.signing.reader.text = panel.worklist.reader.text = "Reader"
    if is_worklist:
        write_volume(create_phantom(), mask := tmp_path / "spine_seg.nii.gz")
        screen_files(tmp_path / "results", [StudyFiles("spine", "", mask, tmp_path / "ct")])
        panel.worklist.directory.currentPath = str(tmp_path / "results")
        panel.worklist.blind.checked = panel.worklist.adjudicator.checked = False
        driver.click(panel.worklist.open)
        driver.wait_until_idle()
    else:
        driver.run_analysis(add_phantom(), ct_node)
    assert panel.exports.dicom.enabled and not panel.exports.send.visible
    press_keys(driver, "S")
    with StoreScp(tmp_path / "archive") as archive:
        for destination, status in (("", "Type the destination"), (archive.destination, "Sent")):
            panel.exports.destination.text = destination
            driver.click(panel.exports.send)
            driver.wait_until_idle()
            assert driver.status.startswith(status)
        (report,) = (instance for instance in archive.read_instances() if instance.Modality == "SR")
    assert report.VerifyingObserverSequence[0].VerifyingObserverName == "Reader"
    if is_worklist:
        driver.click(panel.worklist.close)
        driver.wait_until_idle()


def test_a_vertebra_that_the_mask_lacks_is_measured_and_graded_by_hand(driver, tmp_path, set_dialog_path):
    center_ras = driver.run_analysis(source := add_phantom()).study["L1"].center_ras
    segmentation = source.GetSegmentation()
    segmentation.RemoveSegment(segmentation.GetSegmentIdBySegmentName("L1"))
    result, panel = driver.run_analysis(source), driver.panel
    assert result.study.open_gaps
    driver.add_vertebra(result.study["T12"].center_ras)
    assert driver.status.startswith("T12 is already there")
    driver.add_vertebra(center_ras)
    assert driver.selected_level == "L1" and not result.study.open_gaps
    panel.signing.reader.text = "Reader"
    press_keys(driver, "S")
    assert driver.status == "Grade or remove L1 first."

    press_keys(driver, "M")
    assert result.study["L1"].reader_morphometry is None, "an unmoved ruler is no measurement"
    driver.stretch_ruler("lowest", 12.0)
    driver.stretch_ruler("reference", 30.0)
    press_keys(driver, "3 C")
    added = driver.run_analysis(source).study["L1"]
    assert added.reader_morphometry.height_loss == pytest.approx(0.6) and "L1 (severe crush, reader)" in driver.summary
    assert deserialize_study(result.node.GetText()).study["L1"] == added
    set_dialog_path(tmp_path)
    driver.click(panel.exports.training)
    driver.wait_until_idle()
    assert ",L1," not in (tmp_path / "grades.csv").read_text()

    driver.click(panel.measuring.remove)
    assert list(driver.get_rows()) == ["T11", "T12", "L2", "L3"] and result.study.open_gaps


def test_mend_edits_a_named_copy_of_a_label_map_and_blocks_signing_until_apply(driver, monkeypatch):
    monkeypatch.setattr(slicer.util, "selectModule", lambda _: driver.widget.exit())
    label_map = files.add_volume(create_phantom(), "spine_seg-vert_msk", "vtkMRMLLabelMapVolumeNode")
    result, panel = driver.run_analysis(label_map), driver.panel
    press_keys(driver, "A")
    driver.click(panel.signing.mend)
    driver.wait_until_idle()
    editor = slicer.mrmlScene.GetSingletonNode("SegmentEditor", "vtkMRMLSegmentEditorNode")
    segmentation = editor.GetSegmentationNode().GetSegmentation()
    names = [segmentation.GetSegment(segment_id).GetName() for segment_id in segmentation.GetSegmentIDs()]
    assert names == [f"{level} vertebra" for level in LEVELS] and editor.GetSelectedSegmentID() == "vertebrae_L1"
    assert editor.GetSourceVolumeNode() and not result.stale

    erase_top(editor.GetSegmentationNode(), "vertebrae_L1", slices=1)
    driver.widget.enter()
    panel.signing.reader.text = "Reader"
    press_keys(driver, "S")
    assert "press Apply first" in driver.status and panel.inputs.ct.currentNode() is None
    driver.click(panel.inputs.apply)
    driver.wait_until_idle()
    assert [finding.is_reader_graded for finding in result.study] == [True, True, False, True, True]
    assert [finding.mask.is_locked for finding in result.study] == [False, False, True, False, False]
    assert np.array_equal(slicer.util.arrayFromVolume(label_map).T, create_phantom().voxels)


def test_rulers_and_added_vertebrae_follow_a_transform_that_is_applied_later(driver):
    result = driver.run_analysis(source := add_phantom())
    driver.stretch_ruler("lowest", 20.0)
    center_ras = tuple(np.add(result.study.vertebrae[-1].center_ras, (0, 0, -33)).tolist())
    driver.panel.edit_review(lambda study, _: review.add_vertebra(study, center_ras))
    ends_ras = np.array(result.study["L1"].review.heights[0].ends_ras)
    matrix = np.array([(1.1, 0, 0, 30), (0, 1.1, 0, -20), (0, 0, 1.1, 50), (0, 0, 0, 1)])
    transform = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    transform.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(matrix))
    source.SetAndObserveTransformNodeID(transform.GetID())
    study = driver.run_analysis(source).study
    (height,) = study["L1"].review.heights
    assert height.height_mm == 22.0 and np.allclose(height.ends_ras, 1.1 * ends_ras + matrix[:3, 3], atol=0.01)
    assert study.vertebrae[-1].is_added and not driver.status
    assert np.allclose(study.vertebrae[-1].center_ras, (matrix @ (*center_ras, 1))[:3], atol=0.01)
