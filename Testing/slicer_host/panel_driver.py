"""Drive the VertebraFracture panel with real clicks and key presses, and read its widgets."""

import functools

import slicer
from PyQt5 import QtCore
from PyQt5.QtTest import QTest

from shared_data import REPOSITORY
from vertebra_fracture.inputs.phantom import make_synthetic_spine
from VertebraFractureLib.scene import rulers

from . import files
from .qt_adapter import unwrap

ENTRY = REPOSITORY / "VertebraFracture" / "VertebraFracture.py"
LEVELS = ("T11", "T12", "L1", "L2", "L3")


@functools.cache
def create_phantom(fractured="L1"):
    return make_synthetic_spine(LEVELS, {fractured: ("wedge", 0.5)} if fractured else {}, spacing_mm=1.5)


def add_phantom(name="spine", fractured="L1"):
    """Add a segmentation node with one segment per level, named after the level."""
    label_map = files.add_volume(create_phantom(fractured), name, "vtkMRMLLabelMapVolumeNode")
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", name)
    node.CreateDefaultDisplayNodes()
    assert slicer.modules.segmentations.logic().ImportLabelmapToSegmentationNode(label_map, node)
    slicer.mrmlScene.RemoveNode(label_map)
    for index, level in enumerate(LEVELS):
        node.GetSegmentation().GetNthSegment(index).SetName(level)
    return node


def erase_top(node, segment_id, slices=2):
    """Erase a segment's top slices through the API that Segment Editor's effects use."""
    logic, labels = slicer.modules.segmentations.logic(), slicer.vtkOrientedImageData()
    assert node.GetBinaryLabelmapRepresentation(segment_id, labels)
    voxels = files.get_voxels(labels)
    voxels[voxels.any(axis=(1, 2)).nonzero()[0][-slices:]] = 0
    assert logic.SetBinaryLabelmapToSegment(labels, node, segment_id)


class PanelDriver:
    def __init__(self, host, entry=ENTRY):
        self.host = host
        self.widget = host.open_module(entry)
        self.panel = self.widget.panel

    def click(self, button):
        self.host.qt.processEvents()
        assert button.visible and button.enabled
        button.click()

    def wait_until_idle(self):
        """Wait until the panel's tasks finish, and return the event loop's longest blocking time in seconds."""
        self.host.qt.processEvents()
        max_blocked_s = self.host.wait_until(
            lambda: not self.panel.task_runner.is_running and not self.panel.input_observer.is_checking
        )
        self.host.qt.processEvents()
        return max_blocked_s

    def start_analysis(self, source=None, ct=None):
        self.host.qt.processEvents()
        self.panel.inputs.select_nodes(source, ct)
        self.click(self.panel.inputs.apply)

    def run_analysis(self, source=None, ct=None):
        self.start_analysis(source, ct)
        self.wait_until_idle()
        return self.panel.result

    def click_row(self, level):
        table = unwrap(self.panel.findings.table)
        item = table.item(list(self.get_rows()).index(level), 0)
        table.scrollToItem(item)
        QTest.mouseClick(table.viewport(), QtCore.Qt.LeftButton, pos=table.visualItemRect(item).center())

    def press_key(self, key):
        window = unwrap(self.widget.parent)
        self.host.qt.setActiveWindow(window)
        QTest.keyClick(window, key)

    def select_item(self, combo_box, text):
        combo_box.currentIndex = combo_box.findText(text)
        unwrap(combo_box).activated.emit(combo_box.currentIndex)

    def stretch_ruler(self, site, length_mm):
        """Move the ruler's upper end with the events of Slicer's line widget."""
        node = rulers.get_ruler_nodes(self.panel.result)[site]
        lower_ras, upper_ras = slicer.util.arrayFromMarkupsControlPoints(node)
        assert node.GetDisplayNode().GetVisibility() and not node.GetLocked()
        node.InvokeEvent(node.PointStartInteractionEvent)
        node.SetNthControlPointPosition(1, lower_ras + (upper_ras - lower_ras) * length_mm / node.GetLineLengthWorld())
        node.InvokeEvent(node.PointEndInteractionEvent)
        self.wait_until_idle()

    def add_vertebra(self, center_ras):
        """Press Add, and place the point as Slicer's markups widget does."""
        self.click(self.panel.measuring.add)
        logic = slicer.app.applicationLogic()
        slicer.mrmlScene.GetNodeByID(logic.GetSelectionNode().GetActivePlaceNodeID()).AddControlPoint(center_ras)
        logic.GetInteractionNode().SwitchToViewTransformMode()
        self.wait_until_idle()

    def get_rows(self):
        """Return the text of the visible columns by level and column header, including hidden rows."""
        table = self.panel.findings.table
        columns = [column for column in range(table.columnCount) if not table.isColumnHidden(column)]
        rows = [
            {table.horizontalHeaderItem(column).text(): table.item(row, column).text() for column in columns}
            for row in range(table.rowCount)
        ]
        return {row["Level"].removesuffix(" !"): row for row in rows}

    @property
    def selected_level(self):
        return list(self.get_rows())[self.panel.findings.table.currentRow()]

    @property
    def status(self):
        return self.panel.inputs.status.text

    @property
    def summary(self):
        return self.panel.findings.summary.text
