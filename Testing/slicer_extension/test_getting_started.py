"""What a user needs no terminal for: samples, naming labels and screening a directory."""

import numpy as np
import pytest
import slicer

from graded_phantoms import create_spine, write_volume
from slicer_host.qt_adapter import unwrap
from vertebra_fracture.cohort import open_cohort
from vertebra_fracture.core import Volume
from VertebraFractureLib.scene.segments import add_segmentation


def click_and_wait(driver, button):
    button.click()
    driver.host.wait_until(lambda: not driver.panel.task_runner.is_running)
    driver.host.qt.processEvents()


def test_empty_panel_offers_a_sample_that_shows_a_fracture(driver):
    inputs = driver.panel.inputs
    assert inputs.welcome.widget.visible
    inputs.welcome.synthetic_sample.click()
    driver.host.wait_until(lambda: inputs.source.currentNode() and inputs.ct.currentNode(), 10)
    assert not inputs.welcome.widget.visible
    click_and_wait(driver, inputs.apply)
    assert [finding.level for finding in driver.panel.result.study if finding.fractured] == ["L1"]


@pytest.mark.parametrize("node_type", ["label map", "segmentation"])
def test_user_names_the_labels_of_an_unnamed_mask(driver, node_type):
    spine, naming = create_spine(), driver.panel.inputs.naming
    labels = Volume(np.where(spine.voxels, 22 - spine.voxels, 0).astype(np.uint8), spine.ijk_to_ras)  # 1 is the lowest
    if node_type == "label map":
        node = slicer.util.addVolumeFromArray(labels.voxels.T, labels.ijk_to_ras, "mask", "vtkMRMLLabelMapVolumeNode")
    else:
        node = add_segmentation(None, labels, ["a", "b", "c"], "mask")
        for index, name in enumerate(["lower", "middle", "upper"]):
            node.GetSegmentation().GetNthSegment(index).SetName(name)
    assert driver.run_analysis(node) is None
    assert naming.widget.visible, driver.status
    assert naming.table.item(0, 0).text() in ("Label 3", "upper")
    naming.level_boxes[0].setCurrentText("T12")
    unwrap(naming.level_boxes[0]).activated[int].emit(0)
    assert [box.currentText for box in naming.level_boxes] == ["T12", "L1", "L2"]
    click_and_wait(driver, naming.accept)
    assert not naming.widget.visible
    assert [(f.level, f.fractured) for f in driver.panel.result.study] == [("T12", False), ("L1", True), ("L2", False)]


def test_reading_begins_while_a_directory_is_screened_and_cancel_keeps_results(driver, tmp_path):
    for index in range(40):
        write_volume(create_spine(), tmp_path / f"scans/s{index}_seg-vert_msk.nii.gz")
    box = driver.panel.worklist
    screening = box.screening
    box.form.collapsed = False
    screening.scans.currentPath, box.directory.currentPath = str(tmp_path / "scans"), str(tmp_path / "results")
    screening.start.click()
    driver.host.wait_until(lambda: screening.progress_bar.value > 0 or not screening.task_runner.is_running)
    assert screening.progress_bar.maximum == 40, screening.status.text
    try:
        box.reader.text = "First"
        click_and_wait(driver, box.open)
        assert driver.panel.result.study["L1"].fractured
        row_count = len(box.controller.worklist.rows)
        driver.host.wait_until(lambda: box.studies.count > row_count)
        screening.cancel.click()
        driver.host.wait_until(lambda: not screening.task_runner.is_running)
        assert screening.status.text == "Cancelled."
        assert row_count < len(open_cohort(tmp_path / "results").screened_studies) < 40
    finally:
        screening.cleanup()
        click_and_wait(driver, box.close)
        box.form.collapsed = True
