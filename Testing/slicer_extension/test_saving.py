"""Saved scenes: several patients, a Slicer without the extension, and format 1."""

import re
import tarfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import slicer
from scipy.spatial import cKDTree

from slicer_host import files
from slicer_host.panel_driver import add_phantom, create_phantom
from vertebra_fracture.outputs.meshes import create_mask_surface, get_points
from VertebraFractureLib.scene.layout import LAYOUT_ID
from VertebraFractureLib.scene.result import SceneResult
from VertebraFractureLib.state import parts

# Release 0.1.0 saved this as its Save dialog does. "first" has a confirmed wedge at L1, shows its key points, and was
# on show. "second" has one at T12, which the reader graded 2. Its files replaced those of "first".
MIXED_SCENE = Path(__file__).with_name("mixed_scene_0.1.0.tar.xz")


def assert_parts_match_study(result):
    anterior_mm = slicer.util.arrayFromTableColumn(result.get_part("heights"), "Anterior")
    assert anterior_mm == pytest.approx([finding.heights_mm.anterior for finding in result.study.vertebrae], abs=0.06)
    for finding in result.study.vertebrae:
        surface_tree = cKDTree(get_points(create_mask_surface(finding.mask)))
        assert result.get_part(parts.SURFACE, finding.level)
        for part in (parts.SURFACE, parts.POINTS):
            if model := result.get_part(part, finding.level):
                assert np.quantile(surface_tree.query(slicer.util.arrayFromModelPoints(model))[0], 0.95) < 2


def get_file_names():
    nodes = slicer.util.getNodesByClass("vtkMRMLStorableNode")
    return [node.GetName() for node in nodes if node.GetSaveWithScene() and not node.GetHideFromEditors()]


def test_patients_saved_as_files_reopen_separately_with_the_same_one_displayed(driver, tmp_path):
    for name, fractured in (("first", "L1"), ("second", "L2"), ("third", "T12")):
        driver.run_analysis(add_phantom(name, fractured))
    driver.panel.studies.setCurrentNode(SceneResult.find_all()[1].node)
    driver.wait_until_idle()
    files.save_scene_as_files(tmp_path / "scene.mrml")
    files.open_scene(tmp_path / "scene.mrml")
    driver.wait_until_idle()
    assert driver.panel.result.name == "second" and driver.selected_level == "L2"
    for result in SceneResult.find_all():
        assert_parts_match_study(result)
        assert result.get_part(parts.SURFACE, "L1").GetDisplayNode().GetVisibility() == (result.name == "second")


def test_a_scene_that_is_added_twice_gets_file_names_of_its_own(driver, tmp_path):
    driver.run_analysis(add_phantom())
    files.save_scene(tmp_path / "scene.mrb")
    files.open_scene(tmp_path / "scene.mrb", clear=False)
    driver.wait_until_idle()
    result_names = [name for name in get_file_names() if name != "spine"]
    assert len(SceneResult.find_all()) == 2 and len(set(result_names)) == len(result_names)


@pytest.mark.parametrize("with_panel", [True, False])
def test_a_mixed_scene_of_the_first_release_shows_each_patient_alone(driver, host, tmp_path, monkeypatch, with_panel):
    with tarfile.open(MIXED_SCENE) as archive:
        archive.extractall(tmp_path, filter="data")
    if not with_panel:
        no_migration = SimpleNamespace(migrate_if_installed=lambda: None, is_installed=lambda: True)
        monkeypatch.setattr("VertebraFractureLib.panel.panel.saved_studies", no_migration)
    files.open_scene(tmp_path / "scene" / "mixed.mrml")
    driver.wait_until_idle()
    first, second = SceneResult.find_all()
    assert SceneResult.find_displayed().name == "first" and not first.stale
    assert [[finding.reader_grade for finding in result.study.vertebrae] for result in (first, second)] == [
        [None, 3],
        [2, None],
    ]
    for result in (first, second):
        assert_parts_match_study(result)
    assert not first.get_part(parts.KEY_POINTS, "L1")
    assert all(second.get_part(part, "L1") for part in (parts.POINTS, parts.KEY_POINTS, parts.RECONSTRUCTION))
    assert len(set(get_file_names())) == len(get_file_names())
    if with_panel:
        assert driver.get_rows()["L1"]["Reader"] == "confirmed"
        driver.select_item(driver.panel.inputs.numbering, "verse")
        assert driver.run_analysis(first.source).get_part(parts.KEY_POINTS, "L1").GetDisplayNode().GetVisibility()
        assert driver.get_rows()["L1"]["Reader"] != ""


def test_a_saved_scene_names_a_layout_that_every_slicer_has(driver, tmp_path):
    layout = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLLayoutNode")
    layout.SetViewArrangement(layout.SlicerLayoutFourUpView)
    original_description = layout.GetLayoutDescription(LAYOUT_ID)
    driver.run_analysis(add_phantom())
    assert "Green" in original_description and "Green" not in layout.GetCurrentLayoutDescription()
    files.save_scene_as_files(tmp_path / "scene.mrml")
    (saved,) = re.findall(r'currentViewArrangement="(\d+)"', (tmp_path / "scene.mrml").read_text())

    plain_scene, plain_layout_logic = slicer.vtkMRMLScene(), slicer.vtkMRMLLayoutLogic()
    slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(plain_scene, True)
    plain_layout_logic.SetMRMLScene(plain_scene)
    description = plain_layout_logic.GetLayoutNode().GetLayoutDescription(int(saved))
    assert all(view in description for view in ("Yellow", "vtkMRMLViewNode", "PlotView1"))
    layout.SetViewArrangement(layout.SlicerLayoutFourUpView)
    assert layout.GetLayoutDescription(LAYOUT_ID) == original_description


def test_a_mask_that_is_a_plain_volume_can_be_applied_again_after_reopening(driver, tmp_path):
    driver.run_analysis(ct=files.add_volume(create_phantom(), "mask"))
    files.add_volume(create_phantom("L2"), "another")
    files.save_scene(tmp_path / "scene.mrb")
    files.open_scene(tmp_path / "scene.mrb")
    driver.wait_until_idle()
    driver.click(driver.panel.inputs.apply)
    driver.wait_until_idle()
    assert driver.status == "" and [result.name for result in SceneResult.find_all()] == ["mask"]


def test_deleting_the_folder_item_removes_all_nodes_of_the_study(driver):
    def get_node_ids():
        return {node.GetID() for node in slicer.mrmlScene.GetNodes() if not node.GetSingletonTag()}

    source = add_phantom()
    before = get_node_ids()
    driver.run_analysis(source)
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    assert hierarchy.RemoveItem(hierarchy.GetItemByName("spine fractures"))
    driver.wait_until_idle()
    assert get_node_ids() == before and not driver.panel.results.visible
