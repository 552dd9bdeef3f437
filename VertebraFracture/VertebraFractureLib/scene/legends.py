"""Color tables, and their legends in the 3D view."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import slicer
import vtk

from vertebra_fracture.outputs import FULL_SCALE_HEIGHT_LOSS, GRADE_COLORS, Rgb, get_probability_color, wording

from .input_nodes import Node
from .layout import THREE_D_VIEW_ID
from .result import SceneResult

# Every color is bright and saturated, to show on the dark 3D view, on soft tissue and on white bone.
_SEQUENTIAL_COLORS = np.array([(0.15, 0.65, 1.0), (0.70, 0.50, 1.0), (1.0, 0.40, 0.45), (1.0, 0.88, 0.15)])


def _get_sequential_color(fraction: float, _: float) -> Rgb:
    red, green, blue = (float(np.interp(fraction, np.linspace(0, 1, len(row)), row)) for row in _SEQUENTIAL_COLORS.T)
    return red, green, blue


def _get_height_loss_color(fraction: float, _: float) -> Rgb:
    return get_probability_color(fraction)


def _get_grade_color(fraction: float, _: float) -> Rgb:
    return GRADE_COLORS[round(fraction * (len(GRADE_COLORS) - 1))]


@dataclass(frozen=True)
class Legend:
    """A color scale with its title and range."""

    name: str
    title: str
    get_color: Callable[[float, float], Rgb]  # (fraction of full_scale, model threshold) -> color
    full_scale: float
    categories: Sequence[str] = ()  # the names of the colors, if the scale is not continuous


GRADE = Legend("grade", "Grade", _get_grade_color, 3, wording.GRADE_NAMES)
PROBABILITY = Legend("probability", "Probability (%)", get_probability_color, 100)
HEIGHT_LOSS = Legend("height loss", "Height loss (%)", _get_height_loss_color, 100 * FULL_SCALE_HEIGHT_LOSS)
KEY_POINT = Legend("key point", "Key points", _get_sequential_color, 1)
LEGENDS = (GRADE, PROBABILITY, HEIGHT_LOSS, KEY_POINT)
LEGEND_HEIGHT_PX = 64  # reserved at the view's bottom when the camera is fitted
_LEGEND_WIDTH_PX, _CATEGORY_LEGEND_WIDTH_PX = 190, 290
_COLOR_COUNT = 101


def draw_legend(result: SceneResult, legend: Legend) -> None:
    """Create the legend and its color table.

    A legend requires a visible model node, so it is attached to a model without cells, which can stay visible.
    """
    threshold = result.study.model.threshold
    fractions = np.linspace(0, 1, len(legend.categories) or _COLOR_COUNT)
    colors = [legend.get_color(fraction, threshold) for fraction in fractions]
    color_table = set_color_table(result, legend.name, colors, legend.categories)
    points, mesh = vtk.vtkPoints(), vtk.vtkPolyData()
    points.InsertNextPoint(result.study.vertebrae[0].center_ras)
    mesh.SetPoints(points)
    model = result.ensure_part("vtkMRMLModelNode", f"{legend.name} legend")
    model.SetAndObservePolyData(mesh)
    apply_color_table(model.GetDisplayNode(), color_table, None, legend.full_scale)
    with slicer.util.NodeModify(slicer.modules.colors.logic().AddDefaultColorLegendDisplayNode(model)) as display_node:
        display_node.SetTitleText(legend.title)
        display_node.SetNumberOfLabels(6)
        display_node.SetLabelFormat("%.4g" if legend is PROBABILITY else " %.4g ")  # padding limits auto-scaling
        if legend.categories:
            display_node.SetUseColorNamesForLabels(True)
            display_node.SetLabelFormat("  %s  ")
        display_node.SetOrientation(display_node.Horizontal)
        display_node.SetViewNodeIDs([THREE_D_VIEW_ID])
        for text_property in (display_node.GetTitleTextProperty(), display_node.GetLabelTextProperty()):
            text_property.SetFontSize(12)
            text_property.SetFontFamilyToArial()
            text_property.ShadowOff()
            text_property.ItalicOff()
            text_property.BoldOff()


def set_visible_legends(result: SceneResult, visible_legends: Sequence[Legend]) -> None:
    """Show the first of `visible_legends` at the view's bottom, any second at its top, and no other."""
    for legend in LEGENDS:
        if display_node := _get_legend_display_node(result, legend):
            display_node.GetDisplayableNode().GetDisplayNode().SetVisibility(legend in visible_legends)
            display_node.SetPosition(0.5, 0.99 if legend in visible_legends[1:] else 0.01)


def resize_legends(result: SceneResult, width_px: int, height_px: int) -> None:
    """Keep the legends' pixel size constant. Slicer stores it relative to the view, and scales text to fit."""
    for legend in LEGENDS:
        if display_node := _get_legend_display_node(result, legend):
            legend_width_px = _CATEGORY_LEGEND_WIDTH_PX if legend.categories else _LEGEND_WIDTH_PX
            display_node.SetSize(0.75 * LEGEND_HEIGHT_PX / height_px, min(0.95, legend_width_px / width_px))


def set_color_table(result: SceneResult, name: str, colors: Sequence[Rgb], names: Sequence[str] = ()) -> Node:
    """Create or update the study's color table `name`, and return its node."""
    table = result.ensure_part("vtkMRMLColorTableNode", f"{name} colours")
    with slicer.util.NodeModify(table):
        table.SetTypeToUser()
        table.SetNumberOfColors(len(colors))
        for index, color in enumerate(colors):
            table.SetColor(index, names[index] if names else str(index), *color, 1.0)
    return table


def get_color_table(result: SceneResult, name: str) -> Node | None:
    """Return the study's color table `name`, or None if it does not exist."""
    return result.get_part(f"{name} colours")


def set_legend_scale(result: SceneResult, legend: Legend, title: str, full_scale: float) -> None:
    """Set the legend's title, and its range to [0, `full_scale`]."""
    if display_node := _get_legend_display_node(result, legend):
        display_node.GetDisplayableNode().GetDisplayNode().SetScalarRange(0, full_scale)
        display_node.SetTitleText(title)


def apply_color_table(display: Node, color_table: Node | None, array_name: str | None, full_scale: float) -> None:
    """Color `display` by the point array `array_name`, mapping [0, `full_scale`] onto `color_table`."""
    with slicer.util.NodeModify(display):
        display.SetAndObserveColorNodeID(color_table and color_table.GetID())
        display.SetScalarRangeFlag(display.UseManualScalarRange)
        display.SetScalarRange(0, full_scale)
        if array_name:
            display.SetActiveScalar(array_name, vtk.vtkAssignAttribute.POINT_DATA)
        display.SetScalarVisibility(True)


def _get_legend_display_node(result: SceneResult, legend: Legend) -> Node | None:
    model = result.get_part(f"{legend.name} legend")
    return model and slicer.modules.colors.logic().GetColorLegendDisplayNode(model)
