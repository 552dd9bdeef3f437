"""The top of the panel: input selectors, Apply, progress and status."""

from collections.abc import Callable
from pathlib import Path

import ctk
import qt
import slicer

from vertebra_fracture import AnalysisOptions
from vertebra_fracture.core import InputError
from vertebra_fracture.ct import BUILTIN, TOTAL_SEGMENTATOR
from vertebra_fracture.inputs import CONVENTIONS
from vertebra_fracture.outputs import wording

from ..scene.input_nodes import Node, is_ct_volume
from ..scene.result import is_result_part
from .controls import (
    RED,
    Widget,
    create_button,
    create_column,
    create_combo_box,
    create_form,
    create_label,
    create_node_selector,
    create_row,
    create_section,
    set_background_color,
    set_label_text,
)
from .label_naming import LabelNamingBox
from .welcome import WelcomeBox

AUTOMATIC = "Automatic"
_SEGMENTERS = {AUTOMATIC: None, "Built-in": BUILTIN, "TotalSegmentator": TOTAL_SEGMENTATOR}
_RECOMMENDATION_SETTING = "VertebraFracture/Recommendation"  # QSettings key


class InputsBox:
    """The input controls. `advanced` is a separate widget, which the panel places at its bottom."""

    def __init__(self, on_apply: Callable[[], None], on_cancel: Callable[[], None], welcome: WelcomeBox) -> None:
        self.welcome = welcome
        self.naming = LabelNamingBox(on_apply, lambda text: self.set_status(text, is_error=True))
        self.ct = create_node_selector(
            ["vtkMRMLScalarVolumeNode"], "With a segmentation, the CT is optional and adds density.", "None"
        )
        self.source = create_node_selector(
            ["vtkMRMLSegmentationNode", "vtkMRMLLabelMapVolumeNode"],
            "A segmentation or label map with one label for each vertebra.",
            "Find them in the CT",
        )
        self.apply = create_button("Apply", "Look for fractures.", on_apply)
        self.apply.setSizePolicy(qt.QSizePolicy.Fixed, qt.QSizePolicy.Preferred)
        self.cancel = create_button("Cancel", "Stop, and keep what was there before.", on_cancel)
        self.progress_bar = qt.QProgressBar()
        self.progress_bar.setRange(0, 0)
        self.progress_bar.textVisible = False
        self.progress_bar.maximumHeight = 6
        self.cancel.setSizePolicy(qt.QSizePolicy.Fixed, qt.QSizePolicy.Preferred)
        self.status = create_label()

        selectors = create_form({"CT:": self.ct, "Vertebrae:": self.source})
        self.selector_row = create_row(selectors, self.apply, self.cancel)
        self.widget = create_column(
            self.selector_row, self.progress_bar, self.status, self.naming.widget, welcome.widget
        )
        self.advanced = self._create_advanced_section()
        self._preselected_nodes: set[Node] = set()
        for selector in (self.ct, self.source):
            selector.setMRMLScene(slicer.mrmlScene)
            selector.connect("currentNodeIDChanged(QString)", self._update_apply_button)
        self.set_busy(False)
        self.set_status("")

    def get_options(self, with_label_names: bool = True) -> AnalysisOptions:
        """Return the options of the Advanced section, and the names that the user gave the selected mask's labels."""
        label_names = self.naming.get_labels(self._get_mask_node()) if with_label_names else None
        labels, device = (box.currentText for box in (self.numbering, self.device))
        return AnalysisOptions(
            labels=label_names if labels == AUTOMATIC else labels,
            model=Path(self.model.currentPath) if self.model.currentPath else None,
            device=None if device == AUTOMATIC else device.lower(),
            threshold=self.threshold.value / 100 or None,
            recommendation=self.recommendation.text.strip() or None,
            segmenter=self._get_segmenter(),
        )

    def select_nodes(self, source: Node | None, ct: Node | None) -> None:
        """Select `source` and `ct` in the node selectors."""
        if source and source.GetClassName() == "vtkMRMLScalarVolumeNode":  # a mask loaded as a scalar volume
            source, ct = None, source
        self.ct.setCurrentNode(ct)  # first, because choosing a CT can change the mask
        self.source.setCurrentNode(source)

    def update_from_scene(self) -> None:
        """Hide result nodes from the selector, and preselect a new node if it is the only candidate."""
        result_node_ids = [
            node.GetID() for node in slicer.util.getNodesByClass("vtkMRMLVolumeNode") if is_result_part(node)
        ]
        for selector in (self.ct, self.source):
            if result_node_ids != list(selector.sortFilterProxyModel().hiddenNodeIDs):
                selector.sortFilterProxyModel().hiddenNodeIDs = result_node_ids
        sole_candidates = [(box, box.nodeFromIndex(0)) for box in (self.ct, self.source) if box.nodeCount() == 1]
        for selector, node in sole_candidates:
            if node not in self._preselected_nodes:
                selector.setCurrentNode(node)
        self._preselected_nodes = {node for _, node in sole_candidates}

    def set_busy(self, is_busy: bool) -> None:
        """Show the progress bar and Cancel instead of Apply while a task is running."""
        self.apply.visible = self.source.enabled = self.ct.enabled = not is_busy
        self.progress_bar.visible = self.cancel.visible = is_busy
        self._update_apply_button()

    def set_status(self, text: str, is_error: bool = False) -> None:
        """Show `text` in the status label, on a red background if `is_error`."""
        set_background_color(self.status, RED if is_error else None)
        set_label_text(self.status, text)

    def offer_label_naming(self) -> None:
        """Show the table in which the user names the labels of the selected mask, if there is one."""
        node = self._get_mask_node()
        try:
            if node and not (node.GetClassName() == "vtkMRMLScalarVolumeNode" and is_ct_volume(node)):
                self.naming.show_node(node)
                self.numbering.currentIndex = 0
        except InputError as error:
            self.set_status(f"{error}.", is_error=True)

    def _get_mask_node(self) -> Node | None:
        return self.source.currentNode() or self.ct.currentNode()  # Slicer loads a mask as a scalar volume by default

    def _get_segmenter(self) -> str | Path | None:
        directory = self.segmenter.currentPath
        return Path(directory) if directory else _SEGMENTERS[self.segmenter_choice.currentText]

    def _update_apply_button(self) -> None:
        self.apply.enabled = bool(self.source.currentNode() or self.ct.currentNode())
        self.welcome.widget.visible = self.selector_row.isVisibleTo(self.widget) and not self.apply.enabled
        if self.naming.node is not self._get_mask_node():
            self.naming.widget.hide()

    def _create_advanced_section(self) -> Widget:
        self.numbering = create_combo_box(
            [AUTOMATIC, *CONVENTIONS], "Which number is which level, if labels have no names."
        )
        self.name_labels = create_button("Name labels…", "Choose each label's level.", self.offer_label_naming)
        self.model = ctk.ctkPathLineEdit()
        self.model.nameFilters = ["Model (*.safetensors)"]
        self.model.toolTip = "A model from VertebraFractureTrain. Leave it empty for the default model."
        self.segmenter_choice = create_combo_box(
            list(_SEGMENTERS), "Automatic is TotalSegmentator if it is installed with its weights, or else built-in."
        )
        self.segmenter = ctk.ctkPathLineEdit()
        self.segmenter.filters = ctk.ctkPathLineEdit.Dirs
        self.segmenter.toolTip = "An nnU-Net model, or one from VertebraFractureTrain. It replaces the choice above."
        self.device = create_combo_box([AUTOMATIC, "CPU", "CUDA", "MPS"], "MPS is the GPU of an Apple computer.")
        self.threshold = qt.QSpinBox()
        self.threshold.setRange(0, 99)
        self.threshold.suffix, self.threshold.specialValueText = " %", "The model's own"
        self.threshold.toolTip = "From this probability a vertebra counts as fractured. Press Apply after changing it."
        self.recommendation = qt.QLineEdit(qt.QSettings().value(_RECOMMENDATION_SETTING, ""))
        self.recommendation.placeholderText = wording.RECOMMENDATION
        self.recommendation.toolTip = "Your site's advice about a fracture, for the next Apply. Slicer remembers it."
        self.recommendation.connect(
            "textEdited(QString)", lambda text: qt.QSettings().setValue(_RECOMMENDATION_SETTING, text)
        )
        rows = {
            "Threshold:": self.threshold,
            "Numbering:": create_row(self.numbering, self.name_labels),
            "Model:": self.model,
            "Segmenter:": self.segmenter_choice,
            "Own segmenter:": self.segmenter,
            "Device:": self.device,
            "Advice:": self.recommendation,
        }
        return create_form(rows, create_section("Advanced", collapsed=True))
