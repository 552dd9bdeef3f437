"""Worklist steps for test_worklist.py, the manual's screenshot and benchmarks/worklist_speed.py."""

import gc
import time

import numpy as np
import qt
import screen
import slicer
import user
from user import get_panel

from VertebraFractureLib.scene import layout
from VertebraFractureLib.scene.result import SceneResult


def get_worklist_box():
    return get_panel().worklist


def open_worklist(results, name, blind=False, adjudicator=False):
    close_worklist()
    get_worklist_box().form.collapsed = False
    get_worklist_box().directory.currentPath, get_worklist_box().reader.text = results, name
    get_worklist_box().blind.checked, get_worklist_box().adjudicator.checked = blind, adjudicator
    get_worklist_box().reader.setFocus()
    user.click(get_worklist_box().open)


def close_worklist():
    if get_worklist_box().controller:
        user.click(get_worklist_box().close)


def press_keys(keys):
    for key in keys.split():
        _send_key(key)
        user.wait_until_idle()


def open_study(name):
    texts = map(get_worklist_box().studies.itemText, range(get_worklist_box().studies.count))
    user.select_item(get_worklist_box().studies, next(text for text in texts if text.startswith(name)))


def read_by_keyboard(results):
    user_node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLModelNode", "mine")
    layout.activate_layout()  # Slicer adds three unsaved nodes for each new slice view, and keeps them
    before = _get_scene_contents()
    open_worklist(results, "First")
    for name, keys in (("wedged", "2 B A"), ("bare", "Shift+N"), ("sound", "A Shift+P Shift+P"), ("wedged", "")):
        assert get_panel().result.name == name and len(SceneResult.find_all()) == 1
        screen.assert_vertebrae_visible(get_panel().result)
        press_keys(keys)
    assert get_worklist_box().count_label.text == "1 of 3 left"
    close_worklist()
    assert _get_scene_contents() == before and user_node.GetScene(), _get_scene_contents() ^ before


def read_blind(results):
    open_worklist(results, "Second", blind=True)
    open_study("wedged")
    assert not _has_color(screen.get_3d_view()) and "%" not in "".join(_list_texts())
    assert not _has_color(slicer.app.layoutManager().sliceWidget("Yellow").sliceView())
    press_keys("N N 3 S")
    assert _has_color(screen.get_3d_view()) and "%" in "".join(_list_texts())
    close_worklist()


def adjudicate(results):
    open_worklist(results, "Third", adjudicator=True)
    assert (
        get_worklist_box().studies.count == 1
        and "First: grade 2 biconcave; Second: grade 3" in get_worklist_box().other_readings_label.text
    )
    press_keys("3 A")
    close_worklist()


def edit_mask(results, name):
    """Erode the most severe vertebra by one voxel, about 40% of its volume, with Segment Editor's Margin effect."""
    open_worklist(results, "Mender")
    open_study(name)
    press_keys("S")
    user.click(get_panel().signing.mend)
    editor = slicer.util.getModuleWidget("SegmentEditor").editor
    editor.setActiveEffectByName("Margin")
    editor.activeEffect().setParameter("MarginSizeMm", -1.6)
    editor.activeEffect().self().onApply()
    slicer.util.selectModule("VertebraFracture")
    user.wait_until_idle()
    assert _has_color(slicer.app.layoutManager().sliceWidget("Yellow").sliceView())
    before_mm3 = get_panel().result.study.vertebrae[get_panel().result.selected].mask_mm3
    user.click(get_worklist_box().apply)
    assert "mended_mask" in user.get_status(), user.get_status()
    assert 0.5 < get_panel().result.study.vertebrae[get_panel().result.selected].mask_mm3 / before_mm3 < 0.7
    warnings = get_worklist_box().warnings_label.text
    close_worklist()
    return warnings


def check_worklist_fits(results, width, height, theme):
    user.reset_window(width, height, theme)
    open_worklist(results, "Fourth")
    scroll_area = slicer.util.findChild(slicer.util.mainWindow(), "ModulePanel").findChild(qt.QScrollArea)
    last_widget = get_panel().decisions.widget
    assert scroll_area.horizontalScrollBar().maximum == 0
    assert last_widget.mapTo(scroll_area, qt.QPoint(0, last_widget.height)).y() <= scroll_area.height, (
        "the grades need scrolling"
    )
    close_worklist()


def take_screenshot(results, path):
    user.reset_window(1440, 900)
    for name, keys in (("Reader 1", "A"), ("Reader 2", "")):
        open_worklist(results, name)
        press_keys(keys)
    screen.save_screenshot(path)
    close_worklist()


def time_opening(results, form_s):
    """Return the wall and CPU seconds until the list is usable, and those until its first study is displayed.

    Open is clicked `form_s` seconds after the form is filled in.
    """
    box = get_worklist_box()
    box.form.collapsed, box.directory.currentPath, box.reader.text = False, results, "Timer"
    user.process_events(form_s)
    return _time_listing(box.open.click)


def time_disputed_filter():
    """Return the times of `time_opening` for the Disputed filter, and the number of studies that pass it."""
    box = get_worklist_box()
    while box.controller.loader.is_prefetching:
        user.process_events(0.01)
    box.status_filter.setCurrentText("Disputed")
    return *_time_listing(lambda: box.status_filter.activated(box.status_filter.currentIndex)), box.studies.count


def time_step():
    """Return the wall and CPU seconds to display and to render the next study, and three sizes in MB.

    The sizes are Slicer's resident memory, its workers' resident memory, and the allocated part of Slicer's heap.
    """
    import psutil

    user.wait_until_idle()
    while get_worklist_box().controller.loader.is_prefetching:
        user.process_events(0.01)
    row, slicer_process = get_worklist_box().controller.row, psutil.Process()
    slicer.app.pauseRender()
    seconds, cpu_s = _time_action(lambda: _send_key("A"), lambda: not get_panel().task_runner.is_running)
    assert get_worklist_box().controller.row == row + 1 and get_panel().result, user.get_status()
    drawing_s, drawing_cpu_s = _time_action(slicer.app.resumeRender, lambda: slicer.app.processEvents() or True)
    gc.collect()
    megabytes = [
        sum(process.memory_info().rss for process in processes) / 1e6
        for processes in ([slicer_process], slicer_process.children(recursive=True))
    ]
    heap = psutil.heap_info()
    return seconds, drawing_s, cpu_s, drawing_cpu_s, *megabytes, (heap.heap_used + heap.mmap_used) / 1e6


def _time_listing(start):
    box = get_worklist_box()
    previous_rows = box.controller and box.controller.worklist.rows

    def is_listed():
        has_new_rows = box.studies.count and box.controller.worklist.rows is not previous_rows
        slicer.app.sendPostedEvents()  # paints the list
        return (has_new_rows and box.studies.enabled) or not get_panel().task_runner.is_running

    list_times_s = _time_action(start, is_listed)
    study_times_s = np.add(list_times_s, _time_action(lambda: None, lambda: not get_panel().task_runner.is_running))
    assert get_panel().result, user.get_status()
    return *list_times_s, *study_times_s


def _time_action(start, is_done):
    started = time.perf_counter(), time.process_time()
    start()
    while not is_done():
        slicer.app.processEvents()
        time.sleep(0.002)
    return time.perf_counter() - started[0], time.process_time() - started[1]


def _send_key(key):
    """Send a key press to the focused widget."""
    slicer.app.setActiveWindow(slicer.util.mainWindow())
    modifiers, letter = qt.Qt.ShiftModifier if "+" in key else qt.Qt.NoModifier, key[-1]
    event = qt.QKeyEvent(qt.QEvent.KeyPress, ord(letter), modifiers, letter)
    slicer.app.sendEvent(slicer.app.focusWidget() or slicer.util.mainWindow(), event)


def _has_color(view):
    red, _, blue = screen.grab_pixels(view).astype(int).T
    return (np.abs(red - blue) > 60).any()


def _list_texts():
    """Yield the panel's labels and cells, the views' labels, and the Data module's names and tool tips."""
    table, hierarchy = get_panel().findings.table, slicer.mrmlScene.GetSubjectHierarchyNode()
    cells = [table.item(row, column) for row in range(table.rowCount) for column in range(table.columnCount)]
    yield from (cell.text() + cell.toolTip() for cell in cells)
    yield from (label.text for label in get_panel().results.findChildren(qt.QLabel) if label.visible)
    for node in slicer.util.getNodesByClass("vtkMRMLMarkupsNode"):
        yield from map(node.GetNthControlPointLabel, range(node.GetNumberOfControlPoints()))
    for item in _list_hierarchy_items():
        plugin = slicer.qSlicerSubjectHierarchyPluginHandler.instance().getOwnerPluginForSubjectHierarchyItem(item)
        yield hierarchy.GetItemName(item) + plugin.tooltip(item).replace("100%", "")  # its opacity


def _list_hierarchy_items():
    hierarchy, items = slicer.mrmlScene.GetSubjectHierarchyNode(), []
    hierarchy.GetItemChildren(hierarchy.GetSceneItemID(), items, True)
    return items


def _get_scene_contents():
    return {
        *(node.GetID() for node in slicer.mrmlScene.GetNodes() if not node.GetSingletonTag()),
        *_list_hierarchy_items(),
    }
