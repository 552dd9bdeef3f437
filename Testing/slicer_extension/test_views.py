"""The reading views: sections, overlays, colors, picking and key points."""

from dataclasses import replace

import numpy as np
import pytest
import slicer
from scipy.spatial.transform import Rotation

from slicer_host import files
from slicer_host.panel_driver import LEVELS, add_phantom, create_phantom
from slicer_host.views import SliceView, needs_opengl
from vertebra_fracture.core import Finding, Frame, Grading, Reason, Review, Volume
from vertebra_fracture.inputs.phantom import make_synthetic_ct
from vertebra_fracture.outputs import GRADE_COLORS, get_grade_color, get_points
from VertebraFractureLib.scene import camera, key_points, layout, slices, view_nodes, view_text
from VertebraFractureLib.scene.overlay import get_composite_node
from VertebraFractureLib.state import parts
from VertebraFractureLib.state.grade_display import format_status
from VertebraFractureLib.state.sections import Framing, limit_tilt
from VertebraFractureLib.state.straightening import CORONAL_AXIS, SAGITTAL_AXIS, StraightenedSpine

SIZE = (400, 600)


@pytest.fixture
def result(driver):
    return driver.run_analysis(add_phantom(), files.add_volume(make_synthetic_ct(create_phantom()), "CT"))


def get_view_node(view_id):
    return slicer.mrmlScene.GetNodeByID(view_id)


def get_model_points(name):
    return get_points(view_nodes.get_node("vtkMRMLModelNode", name).GetPolyData())


def project_to_view(view_id, point_ras):
    if view_id == layout.THREE_D_VIEW_ID:
        return camera.project_to_pixels(np.array([point_ras]))[0, :2]
    return np.linalg.solve(slices.get_xy_to_ras(get_view_node(view_id)), [*point_ras, 1])[:2]


def send_mouse_events(view_id, position_px, *events):
    interactor = layout.get_view(view_id).renderWindow().GetInteractor()
    interactor.SetEventPosition(*map(round, position_px))
    for event in events or ("LeftButtonPressEvent", "LeftButtonReleaseEvent"):
        interactor.InvokeEvent(event)


@pytest.mark.parametrize(
    ("grade", "review", "status", "color_grade"),
    [
        (3, None, "severe 98%", 3),
        (1, None, "mild", 1),
        (0, None, "", 0),
        (3, Review(0), "normal", 0),
        (3, Review(3), "severe", 3),
        (0, Review(2), "moderate", 2),
        (3, Review(deformity=True), "deformity", None),
        (3, Review(ungradable=True), "ungradable", None),
        (None, None, "n/a", None),
        (None, Review(1), "mild", 1),
    ],
)
def test_the_color_and_the_label_follow_the_reader(grade, review, status, color_grade):
    finding = Finding(
        "L1", (0, 0, 0), Reason.CUT if grade is None else None, grading=Grading(grade=grade), review=review
    )
    color = get_grade_color(finding)
    assert format_status(finding, 0.98) == status
    assert (GRADE_COLORS.index(color) if color in GRADE_COLORS else None) == color_grade


@pytest.mark.parametrize("normal_axis", [SAGITTAL_AXIS, CORONAL_AXIS])
def test_straightening_aligns_a_curved_spine_and_keeps_left_and_right(normal_axis):
    heights_mm = np.arange(0, -200, -25)
    vertebrae = [Finding("L1", (8 * np.sin(z / 50), 8 * np.cos(z / 50), z)) for z in heights_mm]
    grid = Volume(np.zeros((80, 80, 200)), np.diag([2.0, 2, 2, 1])).with_voxels_at(np.zeros(()), [-40, -40, -150])
    grid_ras = grid.to_ras(np.moveaxis(np.indices((80, 80, 200)), 0, -1))
    lateral_axis = 1 - normal_axis
    curve_mm = 8 * (np.sin, np.cos)[lateral_axis](grid_ras[..., 2] / 50)
    spine = StraightenedSpine(vertebrae)
    slab = spine.resample_slab(Volume(grid_ras[..., lateral_axis] - curve_mm, grid.ijk_to_ras), normal_axis, np.nan)
    for offset_mm in (0, 10):
        points_mm = np.outer(spine.level_positions_mm, [0, 0, 1]) + offset_mm * np.eye(3)[lateral_axis]
        assert slab.sample(points_mm) == pytest.approx(offset_mm, abs=1.5)
    assert [spine.find_nearest_level(z_mm + 5) for z_mm in spine.level_positions_mm] == list(range(8))


def test_the_field_of_view_stays_on_the_image():
    extent_mm = np.array([(-40.0, -300), (40, 10)])  # a narrow CT that ends just above the vertebra
    size_mm, shift_mm = Framing((100, 100), extent_mm, fill=True).compute_field_of_view_mm((400, 600))
    assert size_mm == pytest.approx((80, 120)) and shift_mm == pytest.approx((0, -50))


def test_a_straightened_view_is_resampled_off_center_once_it_is_scrolled(driver, result):
    volume = view_nodes.get_node("vtkMRMLScalarVolumeNode", "Sagittal CPR")
    central_section = slicer.util.arrayFromVolume(volume)[..., 4].copy()
    get_view_node(layout.STRAIGHTENED_SAGITTAL_VIEW_ID).SetSliceOffset(9)
    sections = slicer.util.arrayFromVolume(volume)
    assert np.abs(sections[..., 4] - central_section).max() < 1 < np.abs(sections[..., 1] - central_section).mean()


def test_the_sections_follow_the_selected_body_in_a_bone_window(driver, result):
    assert result.ct.GetDisplayNode().GetWindow() == 1500
    result.ct.GetDisplayNode().SetWindowLevel(400, 40)
    driver.run_analysis(result.source, result.ct)
    straightened = view_nodes.get_node("vtkMRMLScalarVolumeNode", "Sagittal CPR").GetDisplayNode()
    assert straightened.GetWindow() == result.ct.GetDisplayNode().GetWindow() == 400
    straightened.SetWindowLevel(900, 200)
    assert result.ct.GetDisplayNode().GetLevel() == 200

    driver.click_row("L3")
    frame = result.study["L3"].body.frame
    axial_to_ras = slicer.util.arrayFromVTKMatrix(get_view_node(layout.AXIAL_VIEW_ID).GetSliceToRAS())
    assert axial_to_ras[:3, 2] == pytest.approx(frame.axes_ras[2])
    assert frame.to_local(axial_to_ras[:3, 3])[2] == pytest.approx(0, abs=0.01)
    for angle_deg, expected_deg in ((10, 10), (25, 0)):
        tilted = replace(frame, axes_ras=Rotation.from_euler("y", angle_deg, degrees=True).as_matrix())
        opening: Frame = limit_tilt(tilted, result.study.vertebrae)
        assert np.degrees(np.arccos(opening.axes_ras[0, 0])) == pytest.approx(expected_deg, abs=2)


@needs_opengl
def test_one_key_hides_every_overlay_until_it_is_pressed_again(driver, result):
    def count_colored_pixels():
        return (np.ptp(view.render_image(), axis=2) > 30).sum()

    with SliceView("Yellow", SIZE) as view:
        driver.run_analysis(result.source, result.ct)
        assert count_colored_pixels() > 1000
        assert view_text.get_texts(layout.STRAIGHTENED_SAGITTAL_VIEW_ID, "levels")[2].split() == ["L1", "severe"]
        driver.press_key("h")
        driver.click_row("L2")
        driver.click(driver.panel.views.buttons["Key points"])
        assert count_colored_pixels() == 0 and not view_text.get_texts(layout.STRAIGHTENED_SAGITTAL_VIEW_ID, "levels")
        driver.press_key("h")
        assert count_colored_pixels() > 1000


def test_a_click_selects_a_vertebra_and_a_drag_does_not(driver, result):
    for view_id, level in ((layout.THREE_D_VIEW_ID, "L2"), (layout.SAGITTAL_VIEW_ID, "L3")):
        send_mouse_events(view_id, project_to_view(view_id, result.study[level].center_ras))
        assert driver.selected_level == level
    for view_id, index in zip(layout.STRAIGHTENED_VIEW_IDS, (0, 1), strict=True):
        z_mm = StraightenedSpine(result.study.vertebrae).level_positions_mm[index]
        send_mouse_events(view_id, project_to_view(view_id, (0, 0, z_mm)))
        assert driver.selected_level == LEVELS[index]
    position_px = project_to_view(layout.THREE_D_VIEW_ID, result.study["L2"].center_ras)
    send_mouse_events(layout.THREE_D_VIEW_ID, position_px - 20, "LeftButtonPressEvent")
    send_mouse_events(layout.THREE_D_VIEW_ID, position_px, "LeftButtonReleaseEvent")
    send_mouse_events(layout.THREE_D_VIEW_ID, (2, 2))
    assert driver.selected_level == "T12"


def test_key_points_can_be_resized_morphed_and_inspected(driver, result):
    views = driver.panel.views
    driver.click(views.buttons["Key points"])
    points = key_points.read_key_points(result)[result.selected]

    def get_spheres():
        return get_model_points(key_points.SELECTED_GLYPHS)[: 12 * len(points.values)].reshape(-1, 12, 3)

    views.size.value, views.morph.value = 200, 0
    assert np.linalg.norm(get_spheres() - points.restored_ras[:, None], axis=2) == pytest.approx(1.0, abs=0.01)
    shell_ras = slicer.util.arrayFromModelPoints(result.get_part(parts.RESTORED, "L1"))
    assert get_model_points(key_points.MORPHED_SURFACE) == pytest.approx(shell_ras, abs=0.01)
    views.morph.value = 100
    assert get_spheres().mean(axis=1) == pytest.approx(points.scanned_ras, abs=0.01)

    sagittal_view = get_view_node(layout.SAGITTAL_VIEW_ID)
    sagittal_view.SetSliceOffset(sagittal_view.GetSliceOffset() + 8)
    glyphs_ras = get_model_points(key_points.SLICE_GLYPHS[layout.SAGITTAL_VIEW_ID])
    assert np.median(slices.compute_plane_distances_mm(sagittal_view, glyphs_ras)) < 1.5

    displacements_mm = np.linalg.norm(points.restored_ras - points.scanned_ras, axis=1)
    position_px = project_to_view(layout.THREE_D_VIEW_ID, points.scanned_ras[points.scanned_ras[:, 1].argmax()])
    send_mouse_events(layout.THREE_D_VIEW_ID, position_px, "MouseMoveEvent")
    title, *lines = view_text.get_texts(layout.THREE_D_VIEW_ID, "key point")[0].splitlines()
    index = int(title.removeprefix("L1, key point "))
    assert len(lines) == 3 and lines[2] == f"Displacement: {displacements_mm[index]:.1f} mm"
    assert view_text.get_texts(layout.THREE_D_VIEW_ID, "key point marks") == ["T12", "L1", "L2"]
    expected_ras = [slicer.util.arrayFromModelPoints(result.get_part(parts.KEY_POINTS, n))[index] for n in LEVELS[1:4]]
    marks_ras = get_model_points("Marked key points").reshape(3, 12, 3).mean(axis=1)
    assert marks_ras == pytest.approx(np.array(expected_ras), abs=0.01)
    send_mouse_events(layout.THREE_D_VIEW_ID, position_px, "LeaveEvent")
    assert not view_text.get_texts(layout.THREE_D_VIEW_ID, "key point")


def test_the_views_name_the_displayed_study_and_keep_nothing_of_a_deleted_one(driver, result):
    driver.run_analysis(add_phantom("second", "L2"))
    for view_id in (*layout.STRAIGHTENED_VIEW_IDS, layout.SAGITTAL_VIEW_ID, layout.THREE_D_VIEW_ID):
        assert view_text.get_texts(view_id, "caption") == ["second"]
    get_composite_node(get_view_node(layout.AXIAL_VIEW_ID)).SetBackgroundVolumeID(result.ct.GetID())
    assert not view_text.get_texts(layout.AXIAL_VIEW_ID, "caption")
    get_composite_node(get_view_node(layout.AXIAL_VIEW_ID)).SetBackgroundVolumeID(None)
    for displayed in (result, driver.panel.result):
        slicer.mrmlScene.RemoveNode(displayed.node)
    driver.wait_until_idle()
    assert not any(
        view_text.get_texts(view_id, group) for view_id in layout.VIEW_IDS for group in ("caption", "levels")
    )
    layers = slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode")
    assert not any(node.GetNodeReference("backgroundVolume") for node in layers)
