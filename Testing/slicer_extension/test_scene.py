"""The nodes that Apply adds to the scene, and how the views render them."""

from contextlib import ExitStack
from dataclasses import astuple

import numpy as np
import pytest
import slicer
import vtk
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from shared_data import DATA, needs_data
from slicer_host import files
from slicer_host.panel_driver import ENTRY, LEVELS, add_phantom, create_phantom
from slicer_host.views import SliceView, ThreeDView, needs_opengl
from vertebra_fracture import analyze
from vertebra_fracture.core import MIDLINE, SITES, Volume
from vertebra_fracture.core.measurements import MEASUREMENTS
from vertebra_fracture.inputs.phantom import make_synthetic_ct, make_synthetic_spine
from vertebra_fracture.outputs import GRADE_COLORS, get_grade_color
from vertebra_fracture.outputs.colors import NOT_ASSESSED_COLOR
from VertebraFractureLib.scene.layout import LAYOUT_ID
from VertebraFractureLib.scene.legends import LEGEND_HEIGHT_PX
from VertebraFractureLib.scene.result import SceneResult
from VertebraFractureLib.state import parts

SIZE = (400, 600)


def get_points(result, part, level):
    return slicer.util.arrayFromModelPoints(result.get_part(part, level))


def is_visible_in_3d(node):
    return node.GetDisplayNode().GetVisibility() and node.GetDisplayNode().GetVisibility3D()


def get_visible_parts(result):
    return {key for key, node in result.get_parts().items() if key[0] and is_visible_in_3d(node)}


def normalize_color(color):
    return np.array(color, float) / np.linalg.norm(color)


def create_tilt_matrix():
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_euler("zy", (20, 10), degrees=True).as_matrix(), (40, -25, 300)
    return matrix


@needs_data
@needs_opengl
def test_a_real_spine_is_drawn_with_its_fracture_in_a_reopened_scene(driver, host, tmp_path):
    source = files.load_segmentation(DATA / "train/verse/sub-verse004_seg-vert_msk.nii.gz")
    source.GetDisplayNode().SetAllSegmentsVisibility(True)  # as the Data module would have
    host.clear_messages()  # Slicer warns that the file holds floats
    with ThreeDView(SIZE) as three_d, ExitStack() as stack:
        driver.run_analysis(source)
        files.save_scene(tmp_path / "scene.mrb")
        files.open_scene(tmp_path / "scene.mrb")
        driver.wait_until_idle()
        sagittal = stack.enter_context(SliceView("Yellow", SIZE))  # the host's would miss any loaded segmentation
        result = driver.panel.result
        findings = {finding.level: finding for finding in result.study.vertebrae if finding.level in LEVELS}
        assert [level for level in findings if findings[level].fractured] == ["L1"]
        image, section = three_d.render_image(), sagittal.render_image()
        for finding in findings.values():
            beside_the_lines_ras = finding.body.get_height_line_ras(findings["L1"].lowest.section, 9).mean(axis=0)
            pixel = image[three_d.project_to_pixel(beside_the_lines_ras)]
            assert section[sagittal.project_to_pixel(beside_the_lines_ras)].min() > 60  # the mask, in gray
            assert normalize_color(pixel) == pytest.approx(normalize_color(get_grade_color(finding)), abs=0.08)
        legend = three_d.render_image()[-LEGEND_HEIGHT_PX:].reshape(-1, 3) / 255
        for color in GRADE_COLORS:
            assert np.abs(legend - color).max(axis=1).min() < 0.05
    for level in findings:
        surface = cKDTree(get_points(result, parts.SURFACE, level))
        for part, limit_mm in ((parts.POINTS, 1), (parts.KEY_POINTS, 2), (parts.RECONSTRUCTION, 2.5)):
            assert surface.query(get_points(result, part, level))[0].mean() < limit_mm


@needs_opengl
def test_each_display_control_changes_the_rendered_image(driver):
    result, display = driver.run_analysis(add_phantom()), driver.panel.display
    assert get_visible_parts(result) == {(level, parts.SURFACE) for level in LEVELS}
    with ThreeDView(SIZE) as view:
        images = [view.render_image()]

        def has_image_changed():
            images.append(view.render_image())
            return (images[-1] != images[-2]).any(axis=2)[100:-100, 80:-80].sum() > 300

        driver.click(driver.panel.views.alone)
        assert has_image_changed() and get_visible_parts(result) == {("L1", parts.SURFACE)}
        display.opacity_sliders[parts.SURFACE].value = 50
        assert has_image_changed()
        for part in (part for part in parts.DETAILS if result.get_part(part, "L1")):
            driver.click(display.check_boxes[part])
            assert has_image_changed() and get_visible_parts(result) == {("L1", parts.SURFACE), ("L1", part)}
            for coloring in ("Learned value", "Distance") if part == parts.KEY_POINTS else ():
                driver.select_item(display.coloring, coloring)
                assert has_image_changed()
            driver.click(display.check_boxes[part])
            assert has_image_changed()


@needs_opengl
def test_a_click_turns_the_views_to_that_body_and_draws_its_heights(driver):
    source, ct = add_phantom(), files.add_volume(make_synthetic_ct(create_phantom()), "CT")
    for node in (source, ct):
        files.add_parent_transform(node, create_tilt_matrix())
    result = driver.run_analysis(source, ct)
    driver.click_row("L3")
    driver.click_row("L1")
    finding = result.study.vertebrae[2]
    body, lowest, sagittal = finding.body, finding.lowest, slicer.mrmlScene.GetNodeByID("vtkMRMLSliceNodeYellow")
    assert slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLLayoutNode").GetViewArrangement() == LAYOUT_ID

    def assert_drawn(line_ras, lengths_mm):
        slice_to_ras = slicer.util.arrayFromVTKMatrix(sagittal.GetSliceToRAS())
        assert slice_to_ras[:3, 2] == pytest.approx(-create_tilt_matrix()[:3, 0], abs=0.03)
        assert (line_ras - slice_to_ras[:3, 3]) @ slice_to_ras[:3, 2] == pytest.approx(0, abs=0.3)
        labels = result.get_part("lengths")
        texts = map(labels.GetNthControlPointLabel, range(labels.GetNumberOfControlPoints()))
        assert [float(text) for text in texts] == pytest.approx(lengths_mm, abs=0.051)
        image, (row, column) = view.render_image().astype(int), view.project_to_pixel(line_ras.mean(axis=0))
        assert image[row, column - 1 : column + 2].min(axis=1).max() > 230  # white, and not under the overlay
        return image

    with SliceView("Yellow", SIZE) as view:
        driver.run_analysis(source, ct)
        lengths_mm = finding.lowest_height_mm, finding.reference_height_mm
        assert_drawn(body.get_height_line_ras(lowest.section, lowest.site), lengths_mm)
        driver.select_item(driver.panel.views.lines, "Midline heights")
        image = assert_drawn(body.get_height_line_ras(MIDLINE, SITES["middle"]), astuple(finding.heights_mm))
        green_rows = np.nonzero(image[..., 1] - image[..., [0, 2]].max(axis=2) > 60)[0]
        expected_rows = [view.project_to_pixel(point)[0] for point in body.compute_outline_ras(finding.expected_mm)]
        assert (green_rows.min(), green_rows.max()) == pytest.approx((min(expected_rows), max(expected_rows)), abs=6)
    driver.click_row("L2")
    driver.select_item(driver.panel.views.lines, "Density region")
    assert result.get_part("lengths").GetNthControlPointLabel(0) == f"{driver.get_rows()['L2']['HU']} HU"


@needs_opengl
def test_every_bone_is_in_the_3d_view_after_apply_and_a_maximised_view_is_ended(driver):
    source, layout = add_phantom(), slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLLayoutNode")
    files.add_parent_transform(source, np.eye(4) + 900 * np.eye(4, k=3))
    layout.AddMaximizedViewNode(slicer.mrmlScene.GetNodeByID("vtkMRMLSliceNodeRed"))
    with ThreeDView(SIZE) as view:
        study = driver.run_analysis(source).study
        view.resize((250, 600))
        image = view.render_image()
        for finding in study.vertebrae:
            assert normalize_color(image[view.project_to_pixel(finding.center_ras)]) == pytest.approx(
                normalize_color(get_grade_color(finding)), abs=0.08
            )
        edges = np.concatenate([image[:-LEGEND_HEIGHT_PX, :3], image[:-LEGEND_HEIGHT_PX, -3:]])
        assert edges.max() < 70  # neither a label nor a bone
    assert not layout.GetNumberOfMaximizedViewNodes()
    bounds = [0.0] * 6
    slicer.app.applicationLogic().GetSliceLogicByLayoutName("Red").GetLowestVolumeSliceBounds(bounds)
    assert bounds[5] - bounds[4] > 100  # the slider's range, without a CT


def test_the_plot_names_the_levels_and_marks_the_selected_one(driver):
    result = driver.run_analysis(add_phantom())
    view = slicer.mrmlScene.GetSingletonNode("PlotView1", "vtkMRMLPlotViewNode")
    chart = view.GetPlotChartNode()
    marker, *series = (chart.GetNthPlotSeriesNode(index) for index in range(chart.GetNumberOfPlotSeriesNodes()))
    assert [series_node.GetName() for series_node in series] == ["Anterior", "Middle", "Posterior", "Expected anterior"]
    heights_mm = slicer.util.arrayFromTableColumn(series[0].GetTableNode(), series[0].GetYColumnName())
    assert heights_mm == pytest.approx([finding.heights_mm.anterior for finding in result.study.vertebrae], abs=0.06)
    assert list(slicer.util.arrayFromTableColumn(marker.GetTableNode(), marker.GetXColumnName())) == [3, 3]
    names = slicer.app.layoutManager().viewWidget(view).chart().GetAxis(vtk.vtkAxis.BOTTOM).GetTickLabels()
    assert tuple(map(names.GetValue, range(names.GetNumberOfValues()))) == LEVELS

    def check_columns(*_):
        for series_node in map(chart.GetNthPlotSeriesNode, range(chart.GetNumberOfPlotSeriesNodes())):
            missing_columns.append(series_node.GetTableNode().GetColumnIndex(series_node.GetYColumnName()) < 0)

    missing_columns = []  # the desktop's view logs an error for each series that is left without its column
    series[0].GetTableNode().GetTable().AddObserver("ModifiedEvent", check_columns)
    driver.run_analysis(result.source)
    assert not any(missing_columns)


def test_the_panel_lists_every_measurement_and_hides_cervical_levels(driver):
    spine = make_synthetic_spine(("C6", "C7", "T1", "T2"))
    driver.select_item(driver.panel.inputs.numbering, "verse")
    result = driver.run_analysis(files.add_volume(spine, "neck", "vtkMRMLLabelMapVolumeNode"))
    table, finding = driver.panel.findings.table, result.study.vertebrae[result.selected]
    assert [table.isRowHidden(row) for row in range(4)] == [True, True, False, False]
    assert (
        table.horizontalHeader().length() <= table.viewport().width
        and {"Loss", "Reader"} <= driver.get_rows()["T1"].keys()
    )
    driver.panel.details.widget.collapsed = False
    displayed = {name.text: value.text for name, value in driver.panel.details.cells if name.visible}
    assert (
        displayed
        == {
            f"{measurement.label}:": measurement.format_value(finding)
            for measurement in MEASUREMENTS
            if measurement.format_value(finding)
        }
        != {}
    )


def test_a_second_apply_replaces_the_first_and_the_users_nodes_stay_as_they_were(driver, tmp_path):
    source, ct = add_phantom(), files.add_volume(make_synthetic_ct(create_phantom()), "CT")
    labels = source.GetSegmentation().GetLayerDataObject(0)

    def get_input_state():
        display = source.GetDisplayNode()
        colors = [source.GetSegmentation().GetNthSegment(index).GetColor() for index in range(4)]
        return display.GetVisibility(), colors, labels.GetMTime(), ct.GetImageData().GetMTime(), ct.GetName()

    before = get_input_state()
    result = driver.run_analysis(source, ct)
    nodes = slicer.mrmlScene.GetNumberOfNodes()
    driver.run_analysis(source, ct)
    assert slicer.mrmlScene.GetNumberOfNodes() == nodes and not source.GetDisplayNode().GetVisibility()
    assert driver.panel.inputs.source.nodeCount() == 1
    driver.widget.exit()
    assert get_input_state() == before
    driver.widget.enter()

    nodes = slicer.mrmlScene.GetNumberOfNodes()  # leaving the module adds Segment Editor's singleton
    source.GetSegmentation().RemoveSegment(source.GetSegmentation().GetNthSegmentID(4))
    driver.run_analysis(source, ct)
    assert not result.stale and not driver.status
    hierarchy, children = slicer.mrmlScene.GetSubjectHierarchyNode(), vtk.vtkIdList()
    hierarchy.GetItemChildren(hierarchy.GetItemByName("spine fractures"), children)
    names = {hierarchy.GetItemName(children.GetId(index)) for index in range(children.GetNumberOfIds())}
    expected_parts = [part for part in parts.MODELS if result.get_part(part, "L1")]
    assert {name for name in names if name.split()[0] in LEVELS} == {
        f"{level} {part} {result.tag}" for level in LEVELS[:4] for part in expected_parts
    }
    assert (
        slicer.mrmlScene.GetNumberOfNodes() == nodes - 2 * len(expected_parts)
        and result.get_part("surface", "L3") is None
    )

    del hierarchy  # if it outlived its scene, Slicer would report its items as inconsistent
    files.save_scene(tmp_path / "scene.mrb")
    files.open_scene(tmp_path / "scene.mrb")
    driver.wait_until_idle()
    driver.widget.exit()
    assert slicer.mrmlScene.GetFirstNodeByName("spine").GetDisplayNode().GetVisibility()


@pytest.mark.parametrize("linear", [True, False])
def test_parent_transforms_are_applied(driver, linear):
    source = add_phantom()
    untransformed = driver.run_analysis(source).study.vertebrae
    to_world = vtk.vtkThinPlateSplineTransform()  # the same motion, in a form that Slicer takes for a warp
    corners = np.array(np.meshgrid(*[(-200, 200)] * 3)).reshape(3, -1).T
    for setter, landmarks in (
        (to_world.SetSourceLandmarks, corners),
        (to_world.SetTargetLandmarks, corners @ create_tilt_matrix()[:3, :3].T + create_tilt_matrix()[:3, 3]),
    ):
        setter(landmark_points := vtk.vtkPoints())
        for landmark in landmarks:
            landmark_points.InsertNextPoint(*landmark)
    files.add_parent_transform(source, create_tilt_matrix() if linear else to_world)
    result = driver.run_analysis(source)
    for before, after in zip(untransformed, result.study.vertebrae, strict=True):
        assert after.center_ras == pytest.approx((create_tilt_matrix() @ [*before.center_ras, 1])[:3], abs=1.5)
        assert after.fractured == before.fractured
        assert get_points(result, parts.ENDPLATES, after.level).mean(axis=0) == pytest.approx(after.center_ras, abs=3)


def test_a_truncated_vertebra_is_gray_and_shows_the_reason(driver):
    spine = create_phantom(None)
    top = int(np.median(np.nonzero(spine.voxels == 18)[2])) + 1
    cut = files.add_volume(Volume(spine.voxels[..., :top], spine.ijk_to_ras), "cut", "vtkMRMLLabelMapVolumeNode")
    driver.select_item(driver.panel.inputs.numbering, "verse")
    result = driver.run_analysis(cut)
    driver.click_row("T11")
    assert driver.get_rows()["T11"]["Grade"] == "not assessed" and "Not assessed: T11" in driver.summary
    assert "cut" in driver.panel.findings.description.text and not driver.panel.decisions.confirm.enabled
    assert result.get_part(parts.SURFACE, "T11").GetDisplayNode().GetColor() == pytest.approx(NOT_ASSESSED_COLOR)
    assert not result.get_part("expected lines").GetDisplayNode().GetVisibility()


def test_the_panel_works_after_parts_or_the_study_are_deleted(driver):
    source = add_phantom()
    result = driver.run_analysis(source)
    for node in result.get_parts().values():
        slicer.mrmlScene.RemoveNode(node)
    driver.click_row("L2")
    driver.click(driver.panel.display.check_boxes[parts.KEY_POINTS])
    driver.click(driver.panel.decisions.shift_down)
    driver.wait_until_idle()
    assert driver.selected_level == "L3"
    slicer.mrmlScene.RemoveNode(result.node)
    driver.wait_until_idle()
    assert not driver.panel.results.visible and source.GetDisplayNode().GetVisibility()


@pytest.mark.parametrize(("decoder", "expected_parts"), [("point", {parts.KEY_POINTS}), (None, set())])
def test_another_model_shows_what_its_decoder_gives(driver, tmp_path, decoder, expected_parts):
    from vertebra_fracture.models.model_file import ModelMetadata, TrainingProvenance, write_network
    from vertebra_fracture.models.networks.architecture import Architecture
    from vertebra_fracture.models.networks.factory import build_network

    network = build_network(Architecture("point", decoder, "mlp", "narrow", 512))
    write_network(tmp_path / "other.safetensors", network, ModelMetadata("untrained", TrainingProvenance()))
    source = add_phantom()
    driver.run_analysis(source)
    driver.panel.inputs.model.currentPath = str(tmp_path / "other.safetensors")
    result = driver.run_analysis(source)
    for check_box in driver.panel.display.check_boxes.values():
        if not check_box.checked:
            check_box.click()
    assert driver.panel.views.buttons["Key points"].enabled == bool(expected_parts)
    assert {part for _, part in get_visible_parts(result)} == {
        parts.SURFACE,
        parts.POINTS,
        parts.ENDPLATES,
        *expected_parts,
    }
    assert "Model untrained" in driver.panel.footer.text


def test_a_scene_saved_as_separate_files_keeps_its_findings_and_colour_scales(driver, tmp_path):
    def get_color_samples():
        nodes = driver.panel.result.get_parts().items()
        tables = {part: node.GetLookupTable() for (_, part), node in nodes if node.IsA("vtkMRMLColorTableNode")}
        return {part: np.array([table.GetTableValue(index) for index in (0, 3)]) for part, table in tables.items()}

    driver.run_analysis(add_phantom())
    rows, before = driver.get_rows(), get_color_samples()
    files.save_scene_as_files(tmp_path / "scene.mrml")
    files.open_scene(tmp_path / "scene.mrml")
    driver.wait_until_idle()
    assert driver.get_rows() == rows and len(before) == 6
    for part, colors in before.items():
        assert get_color_samples()[part] == pytest.approx(colors, abs=0.01), part


def test_a_reloaded_module_still_hides_the_inputs_own_colours(driver, host):
    source = add_phantom()
    driver.run_analysis(source)
    driver.widget.exit()
    reloaded = host.reload_module(host.open_module(ENTRY))
    try:
        assert not source.GetDisplayNode().GetVisibility()
    finally:
        reloaded.cleanup()
        reloaded.parent.hide()


def test_the_self_test_passes(host):
    entry, _ = host.discover_module(ENTRY)
    entry.VertebraFractureTest().runTest()
    assert SceneResult.find_displayed().get_part(parts.RECONSTRUCTION, "L1")


def test_repair_is_drawn_in_slices_and_stored_with_the_study(driver):
    spine = create_phantom(None)
    center_ras = analyze(spine, labels="verse")["L1"].center_ras
    distances_mm = np.linalg.norm(
        spine.to_ras(np.moveaxis(np.indices(spine.voxels.shape), 0, -1)) - center_ras, axis=-1
    )
    hollow = Volume(spine.voxels * (distances_mm > 8), spine.ijk_to_ras)
    driver.select_item(driver.panel.inputs.numbering, "verse")
    result = driver.run_analysis(files.add_volume(hollow, "hollow", "vtkMRMLLabelMapVolumeNode"))
    assert "repaired at L1" in driver.summary
    display = result.get_part(parts.REPAIR_ADDED, "L1").GetDisplayNode()
    assert display.GetVisibility() and display.GetVisibility2D() and not display.GetVisibility3D()
    assert get_points(result, parts.REPAIR_ADDED, "L1").mean(axis=0) == pytest.approx(center_ras, abs=3)
    finding = SceneResult(result.node).study["L1"]  # parsed from the node's text
    assert finding.repaired_mask.volume.voxels.sum() > finding.mask.volume.voxels.sum()
