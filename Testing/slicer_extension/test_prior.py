"""Comparison with a prior study in the same scene, and the canal and curvature lines."""

import functools
from pathlib import Path

import numpy as np
import pytest
import slicer

from later_scans import collapse_vertebra, make_rigid_transform
from mask_edits import load_verse, transform_masks
from shared_data import needs_data
from slicer_host import files
from VertebraFractureLib.scene.overlay import get_image
from VertebraFractureLib.scene.result import SceneResult
from VertebraFractureLib.scene.segments import add_segmentation
from VertebraFractureLib.state.label_map import merge_masks

pytestmark = needs_data
POSE = make_rigid_transform(np.zeros(3), [0.1, -0.05, 0.15], np.array([20, -30, 400]))


@functools.cache
def create_follow_up_masks():
    return transform_masks(collapse_vertebra(load_verse("007"), "T11", 7), POSE)


def add_masks(masks, name):
    node = add_segmentation(None, merge_masks(masks), [mask.level for mask in masks], name)
    node.SetName(name)
    return node


def get_slice_node(name):
    return slicer.mrmlScene.GetNodeByID(f"vtkMRMLSliceNode{name}")


def get_slice_to_ras(name):
    return slicer.util.arrayFromVTKMatrix(get_slice_node(name).GetSliceToRAS())


def get_background_id(name):
    return slicer.mrmlScene.GetNodeByID(f"vtkMRMLSliceCompositeNode{name}").GetBackgroundVolumeID()


def get_length_labels(result):
    labels = result.get_part("lengths")
    return [labels.GetNthControlPointLabel(index) for index in range(labels.GetNumberOfControlPoints())]


def assert_side_by_side(prior):
    assert get_background_id("Green") == get_image(prior, is_prior=True).GetID() != get_background_id("Yellow")
    for name in ("Yellow", "Green"):
        get_slice_node(name).SetSliceOffset(get_slice_node(name).GetSliceOffset() + 5)
        assert (POSE @ get_slice_to_ras("Green"))[:3, :3] == pytest.approx(get_slice_to_ras("Yellow")[:3, :3], abs=0.03)
        assert (POSE @ get_slice_to_ras("Green"))[:3, 3] == pytest.approx(get_slice_to_ras("Yellow")[:3, 3], abs=1.5)


def test_a_side_by_side_comparison_survives_reanalysis_and_saving(driver, set_dialog_path, tmp_path):
    panel, prior, result = (
        driver.panel,
        driver.run_analysis(add_masks(load_verse("007"), "then")),
        driver.run_analysis(add_masks(create_follow_up_masks(), "now")),
    )
    driver.select_item(panel.prior.choice, "then")
    assert driver.summary.startswith("New vertebral fracture at T11") and driver.selected_level == "T11"
    current_mm, prior_mm = map(float, get_length_labels(result))
    assert current_mm - prior_mm == pytest.approx(float(driver.get_rows()["T11"]["Change"]), abs=1)
    assert_side_by_side(prior)

    driver.run_analysis(result.source)
    files.save_scene(tmp_path / "scene.mrb")
    files.open_scene(tmp_path / "scene.mrb")
    driver.wait_until_idle()
    prior, result = SceneResult.find_all()
    assert driver.summary.startswith("New vertebral fracture at T11") and panel.prior.choice.currentText == "then"
    assert_side_by_side(prior)

    panel.studies.setCurrentNode(prior.node)
    driver.wait_until_idle()
    assert get_background_id("Green") == get_background_id("Yellow") and get_slice_node("Green").GetLayoutLabel() == "G"
    driver.click_row("T11")
    driver.click(panel.decisions.grades[1])
    panel.studies.setCurrentNode(result.node)
    driver.wait_until_idle()
    assert driver.summary.startswith("Worsened vertebral fracture at T11")

    opened = set_dialog_path(tmp_path / "report")
    panel.exports.anonymous.checked = True
    driver.click(panel.exports.report)
    driver.wait_until_idle()
    panel.exports.anonymous.checked = False
    assert "Worsened" in (html := Path(*opened).read_text()) and ">now<" not in html

    layout = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLLayoutNode")
    layout.SetViewArrangement(layout.SlicerLayoutFourUpView)
    assert (
        get_background_id("Green") == get_background_id("Yellow")
        and get_slice_node("Green").GetOrientation() == "Coronal"
    )
    driver.select_item(panel.prior.choice, "None")
    assert "Change" not in driver.get_rows()["T11"] and "prior" not in driver.summary


def test_another_patient_is_refused_and_each_figure_is_drawn(driver):
    panel, _, result = (
        driver.panel,
        driver.run_analysis(add_masks(load_verse("007"), "another")),
        driver.run_analysis(add_masks(load_verse("004"), "now")),
    )
    driver.select_item(panel.prior.choice, "another")
    assert "patient" in driver.status and panel.prior.choice.currentText == "None" and not result.study.prior

    driver.click(panel.decisions.shift_up)  # the angles go by the reader's names
    driver.wait_until_idle()
    study = panel.result.study
    finding = study.vertebrae[panel.result.selected]
    driver.select_item(panel.views.lines, "Wedge and canal")
    assert get_length_labels(result)[1:] == [
        f"canal {finding.canal_mm:.1f}",
        f"retropulsion {finding.retropulsion_mm:.1f}",
    ]
    for name, angle in (("Local kyphosis", study.local_kyphosis), ("Coronal Cobb", study.coronal_cobb)):
        driver.select_item(panel.views.lines, name)
        lines = result.get_part("measured lines").GetPolyData()
        upper, lower = (np.subtract(*map(lines.GetPoint, (first, first + 1))) for first in (0, 18))
        drawn_deg = np.degrees(np.arccos(upper @ lower / np.linalg.norm(upper) / np.linalg.norm(lower)))
        assert drawn_deg == pytest.approx(abs(angle.degrees), abs=1) and get_length_labels(result) == [
            f"{angle.degrees:.0f}°"
        ]
        assert f"{name}: {angle.degrees:.0f}° ({angle.extent})" in panel.details.study_label.text
