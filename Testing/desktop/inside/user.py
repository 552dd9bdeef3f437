"""Simulate a user of the desktop Slicer through its own widgets."""

import time
from contextlib import contextmanager
from pathlib import Path

import qt
import slicer


def get_panel():
    return slicer.modules.vertebrafracture.widgetRepresentation().self().panel


def process_events(seconds=0.3):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        slicer.app.processEvents()
        time.sleep(0.005)


def wait_until_idle():
    process_events(0.05)
    while get_panel().task_runner.is_running or get_panel().input_observer.is_checking:
        process_events(0.005)
    process_events(0.1)


def reset_window(width=1920, height=1080, theme="Light Slicer"):
    slicer.mrmlScene.Clear()
    styles = slicer.app.settingsDialog().findChild("qSlicerSettingsStylesPanel")
    if styles.currentStyle != theme:
        styles.currentStyle = theme
    slicer.util.mainWindow().setGeometry(0, 0, width, height)
    slicer.util.selectModule("VertebraFracture")
    wait_until_idle()


def quit_slicer():
    slicer.util.exit(0)


def click(button):
    assert button.visible and button.enabled, f"{button.text} cannot be clicked"
    button.click()
    wait_until_idle()


def click_row(level):
    table = get_panel().findings.table
    (row,) = (row for row in range(table.rowCount) if table.item(row, 0).text().split()[0] == level)
    table.scrollToItem(table.item(row, 0))
    position, left_button = qt.QPointF(table.visualItemRect(table.item(row, 0)).center()), qt.Qt.LeftButton
    for event_type in (qt.QEvent.MouseButtonPress, qt.QEvent.MouseButtonRelease):
        slicer.app.sendEvent(
            table.viewport(), qt.QMouseEvent(event_type, position, left_button, left_button, qt.Qt.NoModifier)
        )
    wait_until_idle()


def select_item(combo_box, text):
    combo_box.setCurrentText(text)
    combo_box.activated(combo_box.currentIndex)
    wait_until_idle()


def start_analysis(source, ct=None):
    process_events(0.05)
    get_panel().inputs.select_nodes(source, ct)
    get_panel().inputs.apply.click()


def run_analysis(source, ct=None):
    start_analysis(source, ct)
    wait_until_idle()
    assert not get_status(), get_status()
    return get_panel().result


def get_status():
    return get_panel().inputs.status.text


def load_mask(mask):
    return slicer.util.loadSegmentation(mask)


@contextmanager
def handle_dialogs(handle_dialog):
    """Call `handle_dialog` on each modal dialog that opens within the block."""

    def poll_dialogs():
        if (dialog := slicer.app.activeModalWidget()) and dialog not in handled_dialogs:
            handled_dialogs.append(dialog)
            qt.QTimer.singleShot(0, lambda: (handle_dialog(dialog), handled_dialogs.remove(dialog)))

    handled_dialogs, timer = [], qt.QTimer()
    timer.connect("timeout()", poll_dialogs)
    timer.start(100)
    try:
        yield
    finally:
        timer.stop()


def export_to_path(button, path):
    """Click `button`, and type `path` into Qt's own file dialog."""

    def type_path(dialog):
        dialog.findChild(qt.QLineEdit, "fileNameEdit").text = str(path)
        dialog.accept()

    slicer.app.setAttribute(qt.Qt.AA_DontUseNativeDialogs)
    with handle_dialogs(type_path):
        click(button)
    assert get_status().startswith("Saved"), get_status()


def save_scene_as_files(directory):
    """Save through the Save dialog, overwriting all files, and return the path of the .mrml."""

    def save(dialog):
        if isinstance(dialog, qt.QMessageBox):
            return dialog.button(qt.QMessageBox.YesToAll).click()
        if dialog.objectName != "qSlicerSaveDataDialog":
            return None
        formats = dialog.findChild(qt.QTableWidget, "FileWidget").cellWidget(0, 1)
        formats.currentIndex = formats.findText(".mrml", qt.Qt.MatchContains)
        slicer.util.findChild(dialog, "DirectoryButton").directory = directory
        dialog.accept()
        return dialog.visible and dialog.reject()  # it stays open if a file could not be written

    with handle_dialogs(save):
        assert slicer.app.ioManager().openSaveDataDialog()
    (scene,) = Path(directory).glob("*.mrml")
    return str(scene)


def open_scene(path):
    slicer.mrmlScene.Clear()
    slicer.util.loadScene(path)
    process_events()


def load_dicom(directory):
    """Import `directory` into the DICOM database, load the new series, and return their nodes."""
    from DICOMLib import DICOMUtils

    if not (database := Path.cwd() / "database").exists():  # never the user's own
        DICOMUtils.openTemporaryDatabase(str(database))
    existing_series = set(DICOMUtils.allSeriesUIDsInDatabase())
    DICOMUtils.importDicom(str(directory))
    loaded = DICOMUtils.loadSeriesByUID(
        [uid for uid in DICOMUtils.allSeriesUIDsInDatabase() if uid not in existing_series]
    )
    process_events()
    return [slicer.mrmlScene.GetNodeByID(node_id) for node_id in loaded]
