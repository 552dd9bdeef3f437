"""The steps of the tests in test_signing.py, which run inside Slicer."""

import mouse
import numpy as np
import qt
import screen
import slicer
import user
from user import get_panel

import cohort
from VertebraFractureLib.scene import rulers


def load_second_patient(first_series, first_mask, second_series, second_mask):
    """Analyze one patient and load another. Return the copied findings of the first."""
    (first_ct,), panel = user.load_dicom(first_series), get_panel()
    first = user.run_analysis(user.load_mask(first_mask), first_ct)
    user.click(panel.exports.copy)
    assert qt.QApplication.clipboard().text().startswith(panel.findings.patient.text)

    (second_ct,) = user.load_dicom(second_series)
    user.wait_until_idle()
    assert _get_background() is second_ct and not panel.results.visible and panel.image_guard.widget.visible
    assert not any(_has_color(view) for view in (screen.get_3d_view(), _get_sagittal_widget().sliceView()))
    panel.inputs.ct.setCurrentNode(second_ct)
    assert panel.inputs.source.currentNode() is None
    panel.inputs.source.setCurrentNode(first.source)
    user.click(panel.inputs.apply)
    assert "does not fit the bone" in user.get_status() and first.ct is first_ct
    user.click(panel.image_guard.show_study)
    assert _get_background() is first_ct and panel.results.visible
    screen.assert_vertebrae_visible(first)

    _open_editor()  # it remembers the first patient's mask from now on
    slicer.util.selectModule("VertebraFracture")
    second = user.run_analysis(user.load_mask(second_mask), second_ct)
    editor = _open_editor()
    assert (editor.segmentationNode(), editor.sourceVolumeNode()) == (second.source, second_ct)
    assert not first.source.GetDisplayNode().GetVisibility()
    return qt.QApplication.clipboard().text()


def correct_and_sign(series, mask, directory):
    """Drag a ruler, add a vertebra, sign and export. Return the model's and the reader's lowest height."""
    (ct,), panel = user.load_dicom(series), get_panel()
    result = user.run_analysis(user.load_mask(mask), ct)
    model = result.study.vertebrae[result.selected]
    _stretch_ruler("lowest", 3.0)
    user.select_item(panel.decisions.acuity, "acute")
    finding = result.study[model.level]
    assert finding.morphometry == model.morphometry and finding.reader_morphometry.reference is None

    last = result.study.vertebrae[-1]
    user.click_row(last.name)
    user.click(panel.measuring.add)
    mouse.click(last.body.frame.to_ras(np.array([0.0, 0.0, -33.0])))
    assert result.study.vertebrae[result.selected].is_added, user.get_status()
    cohort.press_keys("M")
    _stretch_ruler("lowest", -5.0)
    _stretch_ruler("reference", 5.0)
    assert abs(result.study.vertebrae[-1].reader_morphometry.height_loss - 0.4) < 0.03
    panel.signing.reader.text = "Zoë Reader"
    cohort.press_keys("2 S")
    assert result.study.signature.reader == "Zoë Reader", user.get_status()
    user.export_to_path(panel.exports.dicom, directory)
    return model.lowest_height_mm, finding.reader_morphometry.lowest


def reopen_scene(directory):
    """Save and reopen the scene of `correct_and_sign`, whose rulers must still be draggable."""
    study = get_panel().result.study
    user.open_scene(user.save_scene_as_files(directory))
    user.wait_until_idle()
    assert get_panel().result.study == study and get_panel().results.visible
    _stretch_ruler("lowest", 2.0)
    assert get_panel().result.study.signature is None


def mend_label_map(mask):
    """Erode one vertebra of an unnamed label map without a CT, and return the segments' names."""
    result = user.run_analysis(slicer.util.loadLabelVolume(mask))
    before = result.study.vertebrae[result.selected]
    user.click(get_panel().signing.mend)
    editor = slicer.util.getModuleWidget("SegmentEditor").editor
    segmentation = editor.segmentationNode().GetSegmentation()
    editor.setActiveEffectByName("Margin")
    editor.activeEffect().setParameter("MarginSizeMm", -1.6)
    editor.activeEffect().self().onApply()
    slicer.util.selectModule("VertebraFracture")
    user.wait_until_idle()
    assert result.stale and get_panel().results.visible
    user.click(get_panel().inputs.apply)
    assert 0.4 < result.study[before.level].mask_mm3 / before.mask_mm3 < 0.9, user.get_status()
    return [segmentation.GetSegment(segment_id).GetName() for segment_id in segmentation.GetSegmentIDs()]


def open_label_map_in_editor(first_series, first_mask, second_series, second_mask):
    """Analyze a segmentation and then another patient's label map, and open Segment Editor without Mend."""
    (first_ct,) = user.load_dicom(first_series)
    first = user.run_analysis(user.load_mask(first_mask), first_ct)
    _open_editor()
    slicer.util.selectModule("VertebraFracture")
    (second_ct,) = user.load_dicom(second_series)
    second = user.run_analysis(label_map := slicer.util.loadLabelVolume(second_mask), second_ct)
    slicer.util.selectModule("Data")
    user.wait_until_idle()
    assert second.source is label_map and _get_background() is second_ct
    editor = _open_editor()
    assert (editor.segmentationNode(), editor.sourceVolumeNode()) == (second.source, second_ct)
    assert _get_background() is second_ct and not first.source.GetDisplayNode().GetVisibility()
    slicer.util.selectModule("VertebraFracture")
    user.wait_until_idle()
    assert get_panel().results.visible and not second.stale


def sign_blind(results):
    """Sign a whole spine blind after looking only at its top. Return the status and the graded levels."""
    cohort.open_worklist(results, "Blind reader", blind=True)
    cohort.press_keys("N S")
    status, study = user.get_status(), get_panel().result.study
    cohort.close_worklist()
    return status, [finding.name for finding in study if finding.reader_grade == 0]


def count_visible_rows(masks, width, height, theme):
    """Analyze `masks`, and return how many rows of the last one's table are on screen."""
    user.reset_window(width, height, theme)
    for mask in masks:
        user.run_analysis(user.load_mask(mask))
    user.process_events()
    table, exports = get_panel().findings.table, get_panel().exports.widget
    assert exports.visibleRegion().boundingRect().height() == exports.height, "the exports need scrolling"
    assert get_panel().footer.visibleRegion().boundingRect().width() >= get_panel().footer.sizeHint.width()
    return table.viewport().height // table.verticalHeader().defaultSectionSize


def _stretch_ruler(site, change_mm):
    lower_ras, upper_ras = rulers.compute_rulers(get_panel().result)[site].ends_ras
    mouse.drag(upper_ras, upper_ras + change_mm * (upper_ras - lower_ras) / np.linalg.norm(upper_ras - lower_ras))


def _open_editor():
    slicer.util.selectModule("SegmentEditor")
    user.process_events()
    return slicer.util.getModuleWidget("SegmentEditor").editor


def _get_sagittal_widget():
    return slicer.app.layoutManager().sliceWidget("Yellow")


def _get_background():
    return _get_sagittal_widget().sliceLogic().GetBackgroundLayer().GetVolumeNode()


def _has_color(view):
    red, _, blue = screen.grab_pixels(view).astype(int).T
    return (np.abs(red - blue) > 60).any()
