"""A table in which the user names the labels of a mask whose levels could not be identified."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import qt
from scipy import ndimage

from vertebra_fracture.core import LEVELS, USUAL_LEVELS, InputError
from vertebra_fracture.inputs import parse_level

from ..scene.input_nodes import Node, read_source
from ..state.source import get_segment_name_and_id
from .controls import Widget, create_button, create_column, create_combo_box, create_label, create_row

NO_VERTEBRA = "Not a vertebra"
MAX_LABEL_COUNT = 150
_MAX_TABLE_HEIGHT_PX = 260


def replace_labels_advice(message: str, advice: str) -> str:
    """Reword a library message for Slicer. A final "give --labels ..." becomes "give `advice`"."""
    message = re.sub(r"([Gg]ive) --labels.*", rf"\1 {advice}", message)
    return message.replace("--labels", "Numbering (under Advanced)")


@dataclass(frozen=True)
class _Label:
    value: int
    caption: str
    segment_id: str | None  # None in a label map volume
    superior_mm: float


class LabelNamingBox:
    """Renames a segmentation's segments. For a label map, the names become the `labels` of the analysis."""

    def __init__(self, on_named: Callable[[], None], on_error: Callable[[str], None]) -> None:
        self.node: Node | None = None
        self.level_boxes: list[Widget] = []
        self._labels: list[_Label] = []
        self._levels_by_value: dict[int, str] | None = None
        self._on_named, self._on_error = on_named, on_error
        hint = create_label()
        hint.text = "Name the labels, listed from head to foot. Naming one fills in the unnamed ones below it."
        self.table = qt.QTableWidget(0, 2)
        self.table.setHorizontalHeaderLabels(["Label", "Level"])
        self.table.horizontalHeader().setSectionResizeMode(qt.QHeaderView.Stretch)
        self.table.verticalHeader().hide()
        self.table.setEditTriggers(qt.QAbstractItemView.NoEditTriggers)
        self.accept = create_button("Use these names", "Name the labels and analyse the mask.", self._accept_names)
        self.widget = create_column(hint, self.table, create_row(None, self.accept))
        self.widget.hide()

    def get_labels(self, node: Node | None) -> dict[int, str] | None:
        """Return the levels that the user gave the labels of the label map `node`, if any."""
        return self._levels_by_value if node is self.node else None

    def show_node(self, node: Node) -> None:
        """List the labels of a segmentation or label map node."""
        named_levels = self.get_labels(node) or {}
        self.node, self._labels, self.level_boxes = node, _list_labels(node), []
        self._levels_by_value = named_levels or None
        self.table.rowCount = len(self._labels)
        for row, label in enumerate(self._labels):
            self.table.setItem(row, 0, qt.QTableWidgetItem(label.caption))
            level = named_levels.get(label.value) or (label.segment_id and parse_level(label.caption))
            self.table.setCellWidget(row, 1, self._create_level_box(row, level or NO_VERTEBRA))
        height_px = self.table.horizontalHeader().height + self.table.verticalHeader().length() + 4
        self.table.setFixedHeight(min(height_px, _MAX_TABLE_HEIGHT_PX))
        self.widget.show()

    def _create_level_box(self, row: int, level: str) -> Widget:
        box = create_combo_box([NO_VERTEBRA, *LEVELS], "The level of this label.")
        box.setCurrentText(level)
        box.connect("activated(int)", lambda _: self._fill_rows_below(row))
        self.level_boxes.append(box)
        return box

    def _fill_rows_below(self, row: int) -> None:
        level, boxes = self.level_boxes[row].currentText, self.level_boxes[row + 1 :]
        if level in USUAL_LEVELS and all(box.currentText == NO_VERTEBRA for box in boxes):
            for box, next_level in zip(boxes, USUAL_LEVELS[USUAL_LEVELS.index(level) + 1 :], strict=False):
                box.setCurrentText(next_level)

    def _accept_names(self) -> None:
        texts = [box.currentText for box in self.level_boxes]
        levels = {label: text for label, text in zip(self._labels, texts, strict=True) if text != NO_VERTEBRA}
        if not levels or self.node is None:
            return self._on_error("Give at least one label a level.")
        if not self.node.IsA("vtkMRMLSegmentationNode"):
            self._levels_by_value = {label.value: level for label, level in levels.items()}
        for label in self._labels:
            if segment := label.segment_id and self.node.GetSegmentation().GetSegment(label.segment_id):
                if label in levels:
                    segment.SetName(get_segment_name_and_id(levels[label])[0])
                elif parse_level(label.caption):
                    segment.SetName(NO_VERTEBRA)
        self.widget.hide()
        self._on_named()


def _list_labels(node: Node) -> list[_Label]:
    """Return the labels of `node` from head to foot.

    Raises:
        InputError: There are too many to name by hand.
    """
    labels, is_segmentation = [], node.IsA("vtkMRMLSegmentationNode")
    for layer in read_source(node).layers:
        voxels = layer.volume.voxels
        for value, box in enumerate(ndimage.find_objects(np.clip(voxels, 0, 65535).astype(np.uint16)), 1):
            if box and (value in layer.names or not is_segmentation):
                names = layer.names.get(value, (f"Label {value}",))
                center_ras = layer.volume.to_ras(np.array([(side.start + side.stop) / 2 for side in box]))
                labels.append(_Label(value, names[0], names[-1] if is_segmentation else None, center_ras[2]))
    if len(labels) > MAX_LABEL_COUNT:
        raise InputError(f"{node.GetName()} has {len(labels)} labels; at most {MAX_LABEL_COUNT} can be named here")
    return sorted(labels, key=lambda label: -label.superior_mm)
