"""A study's findings are named, and never stand beside another patient's image."""

import pytest
import slicer
from PyQt5.QtWidgets import QApplication

from slicer_host import files
from slicer_host.dicom import add_dicom_ct
from slicer_host.panel_driver import add_phantom, create_phantom
from vertebra_fracture.core import Volume
from vertebra_fracture.inputs.phantom import make_synthetic_ct
from VertebraFractureLib.scene import mask_editing
from VertebraFractureLib.scene.foreign_images import get_composite_nodes
from VertebraFractureLib.scene.result import SceneResult


def add_ct(name, flip=False):
    """Add the phantom's CT. With `flip` it covers the same space, but its bone lies elsewhere."""
    ct = make_synthetic_ct(create_phantom())
    return files.add_volume(Volume(ct.voxels[:, ::-1, ::-1].copy(), ct.ijk_to_ras) if flip else ct, name)


def is_any_part_shown(result):
    nodes = [node for node in result.get_parts().values() if node.IsA("vtkMRMLModelNode")]
    has_plot = any(view.GetPlotChartNodeID() for view in slicer.util.getNodesByClass("vtkMRMLPlotViewNode"))
    return has_plot or any(node.GetDisplayNode().GetVisibility() for node in nodes)


def test_the_panel_and_the_copied_text_name_the_patient(driver, tmp_path, monkeypatch):
    ct = add_dicom_ct(make_synthetic_ct(create_phantom()), tmp_path, monkeypatch, PatientID="A-1", StudyDate="20240302")
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    patient_item = hierarchy.CreateSubjectItem(hierarchy.GetSceneItemID(), "A")
    hierarchy.SetItemAttribute(patient_item, "DICOM.PatientName", "Doe^<b>Jane")
    hierarchy.CreateItem(patient_item, ct)
    driver.run_analysis(add_phantom(), ct)
    driver.click(driver.panel.exports.copy)
    caption = driver.panel.findings.patient.text
    assert caption.startswith("Doe <b>Jane, Patient A-1, 2024-03-02")
    assert QApplication.clipboard().text().splitlines()[0] == caption


@pytest.mark.parametrize("layer", ["Background", "Foreground", "segmentation"])
def test_another_image_in_the_views_hides_the_findings_until_they_are_shown_again(driver, layer):
    result, panel = driver.run_analysis(add_phantom("A"), add_ct("CT of A")), driver.panel
    other = add_phantom("of B") if layer == "segmentation" else add_ct("of B", flip=True)
    for layers in get_composite_nodes() if layer != "segmentation" else ():
        getattr(layers, f"Set{layer}VolumeID")(other.GetID())
    driver.wait_until_idle()
    driver.press_key("0")
    assert not panel.results.visible and not is_any_part_shown(result) and "of B" in panel.image_guard.message.text
    assert not any(finding.review for finding in result.study)

    driver.click(panel.image_guard.show_study)
    assert panel.results.visible and is_any_part_shown(result) and not panel.image_guard.widget.visible
    for layers in get_composite_nodes():
        assert other.GetID() not in (layers.GetBackgroundVolumeID(), layers.GetForegroundVolumeID())
    assert layer != "segmentation" or not other.GetDisplayNode().GetVisibility()


def test_choosing_another_ct_drops_the_mask_and_a_mask_that_does_not_fit_stops_apply(driver):
    result, inputs = driver.run_analysis(source := add_phantom("A"), ct := add_ct("CT of A")), driver.panel.inputs
    inputs.ct.setCurrentNode(other_ct := add_ct("CT of B", flip=True))
    driver.wait_until_idle()
    assert inputs.source.currentNode() is None and not driver.panel.results.visible

    driver.run_analysis(source, other_ct)
    assert driver.status.startswith("A does not fit the bone in this CT") and not driver.panel.results.visible
    assert result.ct is ct and len(SceneResult.find_all()) == 1

    inputs.ct.setCurrentNode(ct)
    driver.wait_until_idle()
    assert inputs.source.currentNode() is source and driver.panel.results.visible


def test_leaving_the_module_selects_the_displayed_study_for_segment_editor(driver):
    first, second = (driver.run_analysis(add_phantom(name), add_ct(f"CT of {name}")) for name in "AB")
    driver.widget.exit()
    editor = slicer.mrmlScene.GetSingletonNode("SegmentEditor", "vtkMRMLSegmentEditorNode")
    assert (editor.GetSegmentationNode(), editor.GetSourceVolumeNode()) == (second.source, second.ct)
    assert [result.source.GetDisplayNode().GetVisibility() for result in (first, second)] == [False, True]


@pytest.mark.parametrize("is_stale", [False, True])
def test_segment_editor_never_gets_another_study_in_place_of_a_label_map(driver, is_stale):
    first = driver.run_analysis(add_phantom("A"), add_ct("CT of A"))
    label_map = files.add_volume(create_phantom(), "B", "vtkMRMLLabelMapVolumeNode")
    second = driver.run_analysis(label_map, add_ct("CT of B"))
    driver.widget.exit()
    second.stale = is_stale
    mask_editing.select_label_map_in_editor(second)
    editor = slicer.mrmlScene.GetSingletonNode("SegmentEditor", "vtkMRMLSegmentEditorNode")
    assert editor.GetSourceVolumeNode() is second.ct and editor.GetSegmentationNode() is not first.source
    assert editor.GetSegmentationNode().GetSegmentation().GetNumberOfSegments() == (0 if is_stale else 5)
    assert second.source is (label_map if is_stale else editor.GetSegmentationNode())
