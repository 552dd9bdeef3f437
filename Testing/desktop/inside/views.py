"""The steps of the tests in test_views.py, which run inside Slicer."""

import numpy as np
import qt
import screen
import slicer
import user
import vtk
from user import get_panel

import cohort
from VertebraFractureLib.scene import key_points, layout, slices, view_text
from VertebraFractureLib.state import parts
from VertebraFractureLib.state.straightening import StraightenedSpine

SECTION_VIEW_IDS = layout.SAGITTAL_VIEW_ID, layout.AXIAL_VIEW_ID
SLICE_VIEW_IDS = *layout.STRAIGHTENED_VIEW_IDS, *SECTION_VIEW_IDS


def open_study(mask, series):
    (ct,) = user.load_dicom(series)
    user.run_analysis(user.load_mask(mask), ct)


def check_layout(width, height, theme):
    slicer.app.settingsDialog().findChild("qSlicerSettingsStylesPanel").currentStyle = theme
    slicer.util.mainWindow().setGeometry(0, 0, width, height)
    user.process_events(1.0)
    result = get_panel().result
    assert slicer.util.mainWindow().width == width and len(screen.get_visible_views()) == 6
    assert result.ct.GetDisplayNode().GetWindow() >= 1000
    for view_id in (*SLICE_VIEW_IDS, layout.THREE_D_VIEW_ID):
        caption = " ".join(view_text.get_texts(view_id, "caption"))
        assert result.study.exam.patient_id in caption and "2024-03-02" in caption, caption
    for view_id in SLICE_VIEW_IDS:
        view = layout.get_view(view_id)
        assert (screen.grab_pixels(view).max(axis=2) > 10).mean() > 0.6, f"{view_id} is half black"
        assert result.tag[-3:] not in view.cornerAnnotation().GetText(0)
    assert np.median(screen.grab_pixels(layout.get_view(layout.PLOT_VIEW_ID))) < 40, "the plot is bright"
    rows = [[_project_level(view_id, index)[1] for index in (0, 2, 4)] for view_id in layout.STRAIGHTENED_VIEW_IDS]
    assert np.allclose(*rows, atol=2) and 0 < min(rows[0]) < max(rows[0]) < layout.get_view(SLICE_VIEW_IDS[0]).height
    image = screen.grab_pixels(layout.get_view(SLICE_VIEW_IDS[0]))[::-1]
    body_values = [image[round(row), image.shape[1] // 2, 0] for row in rows[0]]
    soft_tissue_value = np.median(image[image[..., 0] > 10, 0])
    assert min(body_values) > soft_tissue_value + 6, "a body lies off the straightened midline"


def check_picking():
    study = get_panel().result.study
    for view_id, index in zip(layout.STRAIGHTENED_VIEW_IDS, (0, 1), strict=True):
        _click(view_id, _project_level(view_id, index), study.vertebrae[index].name)
    _click(layout.SAGITTAL_VIEW_ID, project_to_view(layout.SAGITTAL_VIEW_ID, study["L1"].center_ras), "L1")
    _click(layout.THREE_D_VIEW_ID, project_to_view(layout.THREE_D_VIEW_ID, study["L3"].center_ras), "L3")
    axis = layout.get_view(layout.PLOT_VIEW_ID).chart().GetAxis(vtk.vtkAxis.BOTTOM)
    _click(layout.PLOT_VIEW_ID, (np.mean([axis.GetPoint1()[0], axis.GetPoint2()[0]]), axis.GetPoint1()[1] + 30), "L1")
    slicer.util.selectModule("Data")
    _click(SLICE_VIEW_IDS[0], _project_level(SLICE_VIEW_IDS[0], 0), "L1")
    slicer.util.selectModule("VertebraFracture")
    user.wait_until_idle()


def check_overlay_key():
    cohort.press_keys("H N P")
    assert [_count_colored_pixels(view_id) for view_id in SLICE_VIEW_IDS] == [0] * 4
    cohort.press_keys("H")
    assert min(map(_count_colored_pixels, SLICE_VIEW_IDS)) > 100


def check_reader_colors():
    def has_red(view_id):
        red, green, blue = screen.grab_pixels(layout.get_view(view_id))[:-70].astype(int).T  # above the legend
        return (red > np.maximum(green, blue) + 100).any()

    assert all(map(has_red, (*SLICE_VIEW_IDS, layout.THREE_D_VIEW_ID)))
    user.click(get_panel().decisions.grades[0])
    assert not any(map(has_red, (*SLICE_VIEW_IDS, layout.THREE_D_VIEW_ID)))
    assert get_panel().result.get_part("levels in 3D").GetNthControlPointLabel(2) == "L1  normal"


def check_key_points():
    views = get_panel().views
    user.click(views.buttons["Key points"])
    assert min(map(_count_colored_pixels, SECTION_VIEW_IDS)) > 500
    for slider, value in ((views.size, 250), (views.morph, 0)):
        before = screen.grab_pixels(screen.get_3d_view())
        slider.value = value
        assert (screen.grab_pixels(screen.get_3d_view()) != before).any(axis=2).mean() > 0.01
    assert point_at_key_point() == ["T12", "L1", "L2"]
    (description,) = view_text.get_texts(layout.THREE_D_VIEW_ID, "key point")
    assert all(text in description for text in ("L1, key point", "Learned value", "To the surface", "Displacement"))


def measure_opening_tilt_deg(mask):
    user.run_analysis(user.load_mask(mask))
    slice_to_ras = slicer.mrmlScene.GetNodeByID(layout.SAGITTAL_VIEW_ID).GetSliceToRAS()
    return float(np.degrees(np.arccos(abs(slice_to_ras.GetElement(0, 2)))))


def check_prior_mark(prior_mask, current_mask):
    prior, _ = (user.run_analysis(user.load_mask(mask)) for mask in (prior_mask, current_mask))
    user.select_item(get_panel().prior.choice, prior.name)
    user.click(get_panel().views.buttons["Key points"])
    assert not _has_mark(layout.PRIOR_VIEW_ID)
    assert point_at_key_point()[-1] == "Prior" and _has_mark(layout.PRIOR_VIEW_ID)
    assert view_text.get_texts(layout.PRIOR_VIEW_ID, "caption")[0].startswith("Prior scan")


def check_worklist_views(results, name):
    cohort.open_worklist(results, "Viewer")
    cohort.open_study(name)
    images = []
    for button in get_panel().views.buttons.values():
        user.click(button)
        images.append(screen.grab_pixels(screen.get_3d_view()))
        assert (images[-1].max(axis=2) > 100).mean() > 0.01, button.text
    assert len({image.tobytes() for image in images}) == 5
    user.click(get_panel().views.buttons["Key points"])
    assert point_at_key_point()[-1] == "Prior"
    user.select_item(get_panel().display.coloring, "Index")
    assert (screen.grab_pixels(screen.get_3d_view()).max(axis=2) > 100).mean() > 0.01
    cohort.close_worklist()


def check_worklist_repair(results):
    """Return the legend of the first study's repair, after checking that its contours are drawn and can be hidden."""

    def count_contour_pixels():
        pixels = screen.grab_pixels(layout.get_view(layout.AXIAL_VIEW_ID)).astype(int)
        return (np.abs(pixels - 255 * np.array(parts.REPAIR_COLORS[parts.REPAIR_ADDED])).max(axis=2) < 20).sum()

    cohort.open_worklist(results, "Viewer")
    user.click_row("L1")
    legend = view_text.get_texts(layout.SAGITTAL_VIEW_ID, "repair legend")
    assert count_contour_pixels() > 50
    cohort.press_keys("H")
    assert count_contour_pixels() == 0
    cohort.close_worklist()
    return legend


def point_at_key_point():
    """Point at the selected vertebra's most anterior key point in 3D, and return the labels of the marks."""
    result = get_panel().result
    user.process_events(1.0)
    points_ras = key_points.read_key_points(result)[result.selected].shown_ras
    position_px = project_to_view(layout.THREE_D_VIEW_ID, points_ras[points_ras[:, 1].argmax()])
    _send_mouse_event(layout.THREE_D_VIEW_ID, qt.QEvent.MouseMove, position_px)
    return view_text.get_texts(layout.THREE_D_VIEW_ID, "key point marks")


def _has_mark(view_id):
    red, green, blue = screen.grab_pixels(layout.get_view(view_id)).astype(int).T
    return (green > np.maximum(red, blue) + 120).sum() > 20


def _count_colored_pixels(view_id):
    return int((np.ptp(screen.grab_pixels(layout.get_view(view_id)), axis=2) > 40).sum())


def project_to_view(view_id, point_ras):
    if view_id == layout.THREE_D_VIEW_ID:
        row, column = screen.project_to_3d_view(point_ras)
        return column * screen.get_3d_view().width, (1 - row) * screen.get_3d_view().height
    return np.linalg.solve(slices.get_xy_to_ras(slicer.mrmlScene.GetNodeByID(view_id)), [*point_ras, 1])[:2]


def _project_level(view_id, index):
    return project_to_view(
        view_id, (0, 0, StraightenedSpine(get_panel().result.study.vertebrae).level_positions_mm[index])
    )


def _click(view_id, position_px, expected_level):
    _send_mouse_event(view_id, qt.QEvent.MouseButtonPress, position_px, qt.Qt.LeftButton, qt.Qt.LeftButton)
    _send_mouse_event(view_id, qt.QEvent.MouseButtonRelease, position_px, qt.Qt.LeftButton)
    result = get_panel().result
    assert result.study.vertebrae[get_panel().findings.table.currentRow()].name == expected_level, view_id


def _send_mouse_event(view_id, event_type, position_px, button=qt.Qt.NoButton, buttons=qt.Qt.NoButton):
    view = layout.get_view(view_id)
    position = qt.QPointF(float(position_px[0]), float(view.height - 1 - position_px[1]))
    target = view if view_id == layout.PLOT_VIEW_ID else view.VTKWidget()
    slicer.app.sendEvent(target, qt.QMouseEvent(event_type, position, button, buttons, qt.Qt.NoModifier))
    user.wait_until_idle()
