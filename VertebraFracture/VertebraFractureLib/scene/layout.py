"""The reading layout: the straightened spine, the selected vertebra's sections, and the 3D view above the plot.

A scene saves only its layout ID, and Slicer shows no views for an unknown ID. This layout therefore overrides
Slicer's Conventional Plot layout, which has the main views, until the user selects another layout.
"""

import functools
from typing import Any

import slicer

LAYOUT_ID = slicer.vtkMRMLLayoutNode.SlicerLayoutConventionalPlotView
SAGITTAL_VIEW_ID, THREE_D_VIEW_ID = "vtkMRMLSliceNodeYellow", "vtkMRMLViewNode1"
AXIAL_VIEW_ID = "vtkMRMLSliceNodeRed"
PLOT_VIEW_ID, PRIOR_VIEW_ID = "vtkMRMLPlotViewNodePlotView1", "vtkMRMLSliceNodeGreen"
STRAIGHTENED_SAGITTAL_VIEW_ID = "vtkMRMLSliceNodeSpineSagittal"
STRAIGHTENED_CORONAL_VIEW_ID = "vtkMRMLSliceNodeSpineCoronal"
STRAIGHTENED_VIEW_IDS = STRAIGHTENED_SAGITTAL_VIEW_ID, STRAIGHTENED_CORONAL_VIEW_ID
VIEW_IDS = (*STRAIGHTENED_VIEW_IDS, SAGITTAL_VIEW_ID, AXIAL_VIEW_ID, PRIOR_VIEW_ID, THREE_D_VIEW_ID, PLOT_VIEW_ID)
_FORMAT_1_LAYOUT_ID = 7461
_MIN_VIEW_WIDTH_PX = 150  # with Slicer's default, four columns would not fit a laptop screen


def _format_view(node_class: str, tag: str, **properties: str) -> str:
    items = "".join(
        f'<property name="{name}" action="default">{value}</property>' for name, value in properties.items()
    )
    return f'<view class="{node_class}" singletontag="{tag}">{items}</view>'


def _format_slice_view(tag: str, orientation: str, label: str, color: str) -> str:
    return _format_view("vtkMRMLSliceNode", tag, orientation=orientation, viewlabel=label, viewcolor=color)


def _format_split(direction: str, *items: tuple[int, str]) -> str:
    """Return the XML of a splitter, given each item's relative size and XML."""
    children = "".join(f'<item splitSize="{size}">{xml}</item>' for size, xml in items)
    return f'<layout type="{direction}" split="true">{children}</layout>'


_SPINE_SAGITTAL_XML = _format_slice_view("SpineSagittal", "Sagittal", "S", "#8C9BAB")
_SPINE_CORONAL_XML = _format_slice_view("SpineCoronal", "Coronal", "C", "#8C9BAB")
_SAGITTAL_XML = _format_slice_view("Yellow", "Sagittal", "Y", "#EDD54C")
_PRIOR_XML = _format_slice_view("Green", "Coronal", "G", "#6EB04B")
_THREE_D_XML = _format_view("vtkMRMLViewNode", "1", viewlabel="1")
_SECTIONS_XML = _format_split(
    "vertical", (590, _SAGITTAL_XML), (410, _format_slice_view("Red", "Axial", "R", "#F34A33"))
)
_MODEL_XML = _format_split(
    "vertical", (700, _THREE_D_XML), (300, _format_view("vtkMRMLPlotViewNode", "PlotView1", viewlabel="P"))
)
READING_LAYOUT = _format_split(
    "horizontal", (520, _SPINE_SAGITTAL_XML), (400, _SPINE_CORONAL_XML), (570, _SECTIONS_XML), (510, _MODEL_XML)
)
KEY_POINT_LAYOUT = _format_split("horizontal", (520, _SPINE_SAGITTAL_XML), (570, _SECTIONS_XML), (910, _THREE_D_XML))
# Omits the axial view: more slices would not fit a laptop screen.
SIDE_BY_SIDE_LAYOUT = _format_split("horizontal", (680, _PRIOR_XML), (680, _SAGITTAL_XML), (680, _THREE_D_XML))


def register_format_1_layout() -> None:
    """Register the custom layout ID that scenes of format 1 refer to."""
    if node := get_layout_node():
        node.AddLayoutDescription(_FORMAT_1_LAYOUT_ID, READING_LAYOUT)


def activate_layout(description: str = READING_LAYOUT) -> None:
    """Switch to one of the layouts above, and restore any maximized view."""
    if not (node := get_layout_node()):
        return
    with slicer.util.NodeModify(node):
        node.RemoveAllMaximizedViewNodes()
        _restore_description_on_layout_change(node)
        node.SetLayoutDescription(LAYOUT_ID, description)
        node.SetViewArrangement(LAYOUT_ID)
    for view_id in (*STRAIGHTENED_VIEW_IDS, SAGITTAL_VIEW_ID, AXIAL_VIEW_ID, PRIOR_VIEW_ID):
        if widget := get_view_widget(view_id):
            widget.minimumWidth = _MIN_VIEW_WIDTH_PX
            if view_id in STRAIGHTENED_VIEW_IDS:  # its offset is no patient coordinate
                widget.sliceController().sliceOffsetSlider().spinBoxVisible = False


def is_side_by_side() -> bool:
    """Return whether the current layout contains the prior scan's view."""
    return is_active(SIDE_BY_SIDE_LAYOUT)


def is_active(description: str) -> bool:
    """Return whether `description` is the current layout."""
    return bool((node := get_layout_node()) and node.GetCurrentLayoutDescription() == description)


def get_view_widget(view_id: str) -> Any:
    """Return the widget of the view node `view_id`, or None if Slicer has no main window."""
    layout_manager, node = slicer.app.layoutManager(), slicer.mrmlScene.GetNodeByID(view_id)
    return layout_manager.viewWidget(node) if layout_manager and node else None


def get_view(view_id: str) -> Any:
    """Return the widget that renders the view node `view_id`, without its controller bar, or None."""
    widget = get_view_widget(view_id)
    return widget and widget.viewWidget()


@functools.cache
def _restore_description_on_layout_change(node: Any) -> None:
    original_description = node.GetLayoutDescription(LAYOUT_ID)

    def on_modified(*_: Any) -> None:
        if node.GetViewArrangement() not in (LAYOUT_ID, node.SlicerLayoutNone):
            node.SetLayoutDescription(LAYOUT_ID, original_description)

    node.AddObserver("ModifiedEvent", on_modified)


def get_layout_node() -> Any:
    """Return the layout node, or None if the scene has no views."""
    return slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLLayoutNode")
