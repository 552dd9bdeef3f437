"""The steps of the tests in test_reading.py, which run inside Slicer."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import qt
import screen
import slicer
import user
import views
from user import get_panel

from VertebraFractureLib.logic import Logic
from VertebraFractureLib.scene.layout import SAGITTAL_VIEW_ID
from VertebraFractureLib.scene.result import SceneResult
from VertebraFractureLib.state import parts


def analyze_whole_spine(mask):
    screen.assert_vertebrae_visible(user.run_analysis(user.load_mask(mask)))


def check_view_presets(mask):
    source, layouts = user.load_mask(mask), slicer.app.layoutManager()
    result = user.run_analysis(source)
    layouts.addMaximizedViewNode(layouts.sliceWidget("Red").mrmlSliceNode())
    user.run_analysis(source)
    assert len(screen.get_visible_views()) == 6, screen.get_visible_views()
    screen.assert_vertebrae_visible(result)
    for name in ("Red", "Yellow"):
        slider = layouts.sliceWidget(name).sliceController().sliceOffsetSlider()
        assert slider.maximum - slider.minimum > 40
    images = [screen.grab_pixels(screen.get_3d_view())]
    for button in list(get_panel().views.buttons.values())[1:]:
        if button.enabled:
            user.click(button)
            images.append(screen.grab_pixels(screen.get_3d_view()))
            # Some presets enlarge the 3D view, so compare with every image of equal size.
            for previous in (image for image in images[:-1] if image.shape == images[-1].shape):
                assert (images[-1] != previous).any(axis=2).mean() > 0.005, button.text
    assert len(images) >= 4
    user.click(get_panel().views.buttons["Findings"])
    before = screen.grab_pixels(screen.get_3d_view())
    user.select_item(get_panel().display.probability, "Shape probability")
    assert (screen.grab_pixels(screen.get_3d_view()) != before).any(axis=2).mean() > 0.005
    user.select_item(get_panel().display.probability, "Grade")


def check_panel_fits(mask, width, height, theme):
    user.reset_window(width, height, theme)
    screen.assert_vertebrae_visible(user.run_analysis(user.load_mask(mask)))
    scroll_area = slicer.util.findChild(slicer.util.mainWindow(), "ModulePanel").findChild(qt.QScrollArea)
    table, summary = get_panel().findings.table, get_panel().findings.summary
    assert (
        scroll_area.horizontalScrollBar().maximum == 0 and table.horizontalHeader().length() <= table.viewport().width
    )
    columns = [column for column in range(table.columnCount) if not table.isColumnHidden(column)]
    assert {"Level", "Grade", "Loss", "Reader"} <= {table.horizontalHeaderItem(column).text() for column in columns}
    last_widget = get_panel().exports.widget
    assert last_widget.mapTo(scroll_area, qt.QPoint(0, last_widget.height)).y() <= scroll_area.height, (
        "the exports need scrolling"
    )
    corner = summary.mapTo(scroll_area, qt.QPoint(0, 0))  # grabbed with its parent: its background is translucent
    brightness = screen.grab_pixels(scroll_area)[corner.y() :, corner.x() :][: summary.height, : summary.width].mean(
        axis=2
    )
    assert np.abs(brightness - np.median(brightness)).max() > 120, "the summary cannot be read"


def decide_and_export(mask, directory):
    result, decisions = user.run_analysis(user.load_mask(mask)), get_panel().decisions
    user.click_row("L1")
    user.click(decisions.confirm)
    user.select_item(decisions.shape, "biconcave")
    user.click(decisions.shift_down)
    finding = result.study.vertebrae[result.selected]
    assert (finding.name, finding.reader_grade, finding.effective_shape) == ("L2", 3, "biconcave")
    qt.QDesktopServices.setUrlHandler("file", qt.QObject(get_panel().widget), "deleteLater")  # opens no browser
    user.export_to_path(get_panel().exports.report, Path(directory) / "report.html")
    user.export_to_path(get_panel().exports.training, directory)


def save_two_patients(first, second, directory):
    for mask in (first, second):
        user.run_analysis(user.load_mask(mask))
        user.click(get_panel().decisions.confirm)
    before, scene = _summarize_studies(), user.save_scene_as_files(directory)
    user.open_scene(scene)
    user.wait_until_idle()
    assert _summarize_studies() == before and get_panel().result.node is SceneResult.find_all()[1].node
    for result in reversed(SceneResult.find_all()):
        get_panel().studies.setCurrentNode(result.node)
        user.wait_until_idle()
        screen.assert_vertebrae_visible(result)
        assert not result.stale
    return scene


def open_mixed_scene(scene):
    user.open_scene(scene)
    user.wait_until_idle()
    for result in SceneResult.find_all():
        anterior_mm = slicer.util.arrayFromTableColumn(result.get_part("heights"), "Anterior")
        assert np.allclose(anterior_mm, [finding.heights_mm.anterior for finding in result.study.vertebrae], atol=0.06)
    assert get_panel().result.name == "first" and len(screen.get_visible_views()) == 6
    user.click(get_panel().views.buttons["Findings"])
    screen.assert_vertebrae_visible(get_panel().result)


def has_nnunet():
    return bool(find_spec("nnunetv2"))


def analyze_ct(series, segmenter):
    (ct,) = user.load_dicom(series)
    get_panel().inputs.segmenter.currentPath = segmenter
    try:
        screen.assert_vertebrae_visible(user.run_analysis(None, ct))
    finally:
        get_panel().inputs.segmenter.currentPath = ""
    return get_panel().findings.summary.text


def analyze_with_dicom_ct(mask, series):
    """Return the study's warnings and each vertebra's density."""
    (ct,) = (node for node in user.load_dicom(series) if node.IsA("vtkMRMLVolumeNode"))  # a gap adds a transform node
    study = user.run_analysis(user.load_mask(mask), ct).study
    return study.warnings, [finding.density_hu for finding in study.vertebrae]


def export_and_load_dicom(series, mask, directory):
    """Return the rows of the table that Slicer loads from the exported SR, and the height losses in percent."""
    (ct,) = user.load_dicom(series)
    result = user.run_analysis(user.load_mask(mask), ct)
    user.export_to_path(get_panel().exports.dicom, directory)
    existing_tables = slicer.util.getNodesByClass("vtkMRMLTableNode")
    user.load_dicom(directory)
    (table,) = (node for node in slicer.util.getNodesByClass("vtkMRMLTableNode") if node not in existing_tables)
    columns = range(table.GetNumberOfColumns())
    rows = [
        {table.GetColumnName(column): table.GetCellText(row, column) for column in columns}
        for row in range(table.GetNumberOfRows())
    ]
    return rows, [100 * finding.height_loss for finding in result.study.assessed]


def compare_with_prior(prior_mask, current_mask):
    """Compare two scans side by side, and return the summary text."""
    prior, result = (user.run_analysis(user.load_mask(mask)) for mask in (prior_mask, current_mask))
    user.select_item(get_panel().prior.choice, prior.name)
    assert not user.get_status(), user.get_status()
    layouts = slicer.app.layoutManager()
    prior_widget, current_widget = (layouts.sliceWidget(name) for name in ("Green", "Yellow"))
    for offset_mm in (0, 8):
        current_widget.sliceLogic().SetSliceOffset(current_widget.sliceLogic().GetSliceOffset() + offset_mm)
        bones = [screen.grab_pixels(item.sliceView()).max(axis=2) > 40 for item in (prior_widget, current_widget)]
        heights_mm = [item.mrmlSliceNode().GetFieldOfView()[1] for item in (prior_widget, current_widget)]
        assert np.isclose(*heights_mm)
        rows = columns = round(15 / heights_mm[0] * len(bones[0]))  # the matched body alone: the column has bent
        column, row = views.project_to_view(SAGITTAL_VIEW_ID, result.study.vertebrae[result.selected].center_ras)
        first, second = (
            item[::-1][round(row) - rows :, round(column) - columns :][: 2 * rows, : 2 * columns] for item in bones
        )
        assert prior_widget.visible and (first & second).sum() > 0.75 * (first | second).sum()
    screen.assert_vertebrae_visible(result)
    assert slicer.util.mainWindow().minimumSizeHint.width() <= 1440
    return get_panel().findings.summary.text


def run_scripts(first, second):
    source = user.load_mask(first)
    user.run_analysis(source)
    for node in (user.load_mask(second), source):
        Logic().run(node)
        user.wait_until_idle()
        assert get_panel().result.source is node and get_panel().inputs.source.currentNode() is node
        screen.assert_vertebrae_visible(get_panel().result)
    import VertebraFracture

    VertebraFracture.VertebraFractureTest().runTest()
    user.wait_until_idle()
    assert get_panel().result.name == "Synthetic"


def cancel_analysis(mask):
    source = user.load_mask(mask)
    user.start_analysis(source)
    user.click(get_panel().inputs.cancel)
    assert user.get_status() == "Cancelled." and not SceneResult.find_all()
    screen.assert_vertebrae_visible(user.run_analysis(source))


def delete_folder_item(mask):
    source = user.load_mask(mask)
    before, hierarchy = _get_node_ids(), slicer.mrmlScene.GetSubjectHierarchyNode()
    user.run_analysis(source)
    hierarchy.RemoveItem(hierarchy.GetItemByName(f"{source.GetName()} fractures"))
    user.wait_until_idle()
    assert _get_node_ids() == before, _get_node_ids() - before


def quit_during_analysis(mask):
    user.start_analysis(user.load_mask(mask))
    user.process_events(0.1)
    assert get_panel().task_runner.is_running
    user.quit_slicer()


def _get_node_ids():
    return {node.GetID() for node in slicer.mrmlScene.GetNodes() if not node.GetSingletonTag()}


def _summarize_studies():
    def summarize_node(node):
        if node.IsA("vtkMRMLTableNode"):
            return node.GetCellText(0, 1)
        return node.GetPolyData().GetNumberOfPoints()

    return [
        (
            [finding.review for finding in result.study.vertebrae],
            {
                key: summarize_node(node)
                for key, node in result.get_parts().items()
                if key[1] in (*parts.MODELS, "heights")
            },
        )
        for result in SceneResult.find_all()
    ]
