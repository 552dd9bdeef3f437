"""Plot vertebral heights along the spine."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import slicer
import vtk

from vertebra_fracture.core import SITES, Finding, Study

from . import view_text
from .input_nodes import Node
from .layout import PLOT_VIEW_ID, get_view_widget
from .result import SceneResult
from .view_text import ViewText

CHART, TABLE, _SELECTION_MARKER = "height along the spine", "heights", "selected level"
_POSITION_COLUMN, _LEVEL_COLUMN, _HEIGHT_COLUMN, _EXPECTED_COLUMN = (
    "Position",
    "Level",
    "Height (mm)",
    "Expected anterior",
)
_LEVELS_ATTRIBUTE = "VertebraFracture.Levels"  # chart attribute: the level names along the x axis
_SERIES_COLORS = {  # of the Okabe-Ito colorblind-safe palette; they show on dark and, without this module, on white
    "Anterior": (0.90, 0.62, 0.0),
    "Middle": (0.0, 0.72, 0.52),
    "Posterior": (0.34, 0.71, 0.91),
    _EXPECTED_COLUMN: (0.62, 0.62, 0.62),
}
_SELECTION_COLOR, _SELECTION_OPACITY = (0.6, 0.6, 0.6), 0.35
LEGEND = "legend"
_LEGEND_COLUMNS_PX = {"Anterior": 6, "Middle": 60, "Posterior": 106, _EXPECTED_COLUMN: 162}
_LEGEND_ROW_PX, _LEGEND_FONT_SIZE_PT = -10, 11
_MAX_HORIZONTAL_LABELS, _MAX_ROTATED_LABELS = 7, 12


@dataclass(frozen=True)
class _ChartColors:
    background: tuple[int, int, int]
    foreground: tuple[int, int, int]
    grid: tuple[int, int, int]


_DARK_COLORS = _ChartColors((18, 20, 26), (215, 220, 228), (44, 48, 58))  # in both themes, like the images beside it
_SLICER_COLORS = _ChartColors((255, 253, 246), (0, 0, 0), (242, 242, 242))


def draw_plot(result: SceneResult) -> None:
    """Create a series for each of the three heights, and one for the expected anterior height."""
    chart = result.ensure_part("vtkMRMLPlotChartNode", CHART)
    chart.RemoveAllPlotSeriesNodeIDs()  # the view logs errors if a series outlives its columns
    plotted_findings = _get_plotted_findings(result.study)
    rows = [
        (position, *(getattr(finding.heights_mm, site) for site in SITES), finding.expected_heights_mm.anterior)
        for position, finding in enumerate(plotted_findings, 1)
        if finding.heights_mm and finding.expected_heights_mm
    ]
    values = np.array(rows).reshape(-1, 5).round(1)
    table, marker_table = (result.ensure_part("vtkMRMLTableNode", part) for part in (TABLE, _SELECTION_MARKER))
    slicer.util.updateTableFromArray(table, values, [_POSITION_COLUMN, *_SERIES_COLORS])
    table.AddColumn(_create_string_array([finding.name for finding in plotted_findings if finding.heights_mm]))
    max_height_mm = 5.0 * (values[:, 1:].max(initial=10) // 5 + 1.5)  # between ticks, whose labels would hit the legend
    slicer.util.updateTableFromArray(
        marker_table, np.array([(0, 0), (0, max_height_mm)]), [_POSITION_COLUMN, _HEIGHT_COLUMN]
    )

    with slicer.util.NodeModify(chart):
        chart.SetAttribute(_LEVELS_ATTRIBUTE, " ".join(finding.name for finding in plotted_findings))
        chart.SetTitleVisibility(False)
        chart.SetXAxisTitle(f"Level, from {plotted_findings[0].name} to {plotted_findings[-1].name}")
        chart.SetYAxisTitle(_HEIGHT_COLUMN)
        chart.SetXAxisRangeAuto(False)
        chart.SetYAxisRangeAuto(False)
        chart.SetXAxisRange(0.5, len(plotted_findings) + 0.5)
        chart.SetYAxisRange(0, max_height_mm)
        chart.SetAxisTitleFontSize(12)
        chart.SetAxisLabelFontSize(12)
        chart.SetLegendFontSize(10)
    series = _add_series(result, chart, f"{_SELECTION_MARKER} line", marker_table, _HEIGHT_COLUMN, _SELECTION_COLOR)
    series.SetOpacity(_SELECTION_OPACITY)
    series.SetMarkerStyle(series.MarkerStyleNone)
    series.SetLineWidth(8)
    for column, color in _SERIES_COLORS.items() if rows else ():  # the view logs errors for an empty series
        series = _add_series(result, chart, column, table, column, color)
        series.SetLabelColumnName(_LEVEL_COLUMN)
        series.SetLineStyle(series.LineStyleDash if column == _EXPECTED_COLUMN else series.LineStyleSolid)
        series.SetMarkerStyle(series.MarkerStyleNone if column == _EXPECTED_COLUMN else series.MarkerStyleCircle)


def show_plot(result: SceneResult) -> None:
    """Show the study's chart in the plot view. Without a chart, clear the view, which may show another patient's."""
    if view := slicer.mrmlScene.GetNodeByID(PLOT_VIEW_ID):
        chart = result.get_part(CHART)
        view.SetPlotChartNodeID(chart and chart.GetID())
        _observe_view(view)
        _set_chart_style(view)


def hide_plot() -> None:
    """Clear the plot view."""
    if view := slicer.mrmlScene.GetNodeByID(PLOT_VIEW_ID):
        view.SetPlotChartNodeID(None)


def highlight_level(result: SceneResult, selected: Finding) -> None:
    """Move the vertical marker to the level of `selected`."""
    if table := result.get_part(_SELECTION_MARKER):
        positions = [
            position for position, finding in enumerate(_get_plotted_findings(result.study), 1) if finding is selected
        ]
        slicer.util.arrayFromTableColumn(table, _POSITION_COLUMN)[:] = positions or -1
        slicer.util.arrayFromTableColumnModified(table, _POSITION_COLUMN)


def pick_vertebra(result: SceneResult, column_px: float) -> int | None:
    """Return the index of the vertebra that is plotted nearest to a pixel column, or None outside the axis."""
    view, chart = slicer.mrmlScene.GetNodeByID(PLOT_VIEW_ID), result.get_part(CHART)
    if not (chart and view.GetPlotChartNode() is chart):
        return None
    axis = get_view_widget(PLOT_VIEW_ID).plotView().chart().GetAxis(vtk.vtkAxis.BOTTOM)
    columns_px, findings = (axis.GetPoint1()[0], axis.GetPoint2()[0]), _get_plotted_findings(result.study)
    position = round(float(np.interp(column_px, columns_px, (axis.GetMinimum(), axis.GetMaximum()), 0, 0)))
    return result.study.vertebrae.index(findings[position - 1]) if 1 <= position <= len(findings) else None


@functools.cache
def _observe_view(view: Node) -> None:
    view.AddObserver("ModifiedEvent", _set_chart_style)


def _set_chart_style(view: Node, *_: Any) -> None:
    """Darken the chart, label its x axis with level names, and name the series in a row above the curves.

    MRML cannot store these settings, so they are applied to the view's VTK chart, and reset for other modules' charts.
    """
    if not (widget := get_view_widget(PLOT_VIEW_ID)):
        return
    node, chart = view.GetPlotChartNode(), widget.plotView().chart()
    names = ((node and node.GetAttribute(_LEVELS_ATTRIBUTE)) or "").split()
    _set_chart_colors(chart, _SLICER_COLORS if node and not names else _DARK_COLORS)
    _set_level_ticks(chart.GetAxis(vtk.vtkAxis.BOTTOM), names)
    has_curves = names and node.GetNumberOfPlotSeriesNodes() > 1
    legend = [
        ViewText(name.split()[0], (column_px, _LEGEND_ROW_PX), _SERIES_COLORS[name], font_size_pt=_LEGEND_FONT_SIZE_PT)
        for name, column_px in _LEGEND_COLUMNS_PX.items()
    ]
    view_text.set_texts(PLOT_VIEW_ID, LEGEND, legend if has_curves else [])
    for style in (chart.GetLegend().GetBrush(), chart.GetLegend().GetPen()):  # Slicer would undo `SetShowLegend`
        style.SetOpacity(0 if names else 255)
    for plot in map(chart.GetPlot, range(chart.GetNumberOfPlots() if names else 0)):
        plot.SetLegendVisibility(False)


def _set_chart_colors(chart: vtk.vtkChartXY, colors: _ChartColors) -> None:
    chart.GetBackgroundBrush().SetColor(*colors.background, 255)
    for axis in map(chart.GetAxis, (vtk.vtkAxis.LEFT, vtk.vtkAxis.BOTTOM)):
        axis.GetPen().SetColor(*colors.foreground)
        axis.GetGridPen().SetColor(*colors.grid)
        for text_property in (axis.GetLabelProperties(), axis.GetTitleProperties()):
            text_property.SetColor(*np.divide(colors.foreground, 255))


def _set_level_ticks(axis: vtk.vtkAxis, names: list[str]) -> None:
    """Label every level, or every other one of a long spine. Without `names`, restore the numeric ticks."""
    step, positions = 1 if len(names) <= _MAX_ROTATED_LABELS else 2, vtk.vtkDoubleArray()
    for position in range(1, len(names) + 1, step):
        positions.InsertNextValue(position)
    axis.SetCustomTickPositions(*((positions, _create_string_array(names[::step])) if names else (None, None)))
    axis.SetTitleVisible(not names)
    is_rotated, text_property = len(names) > _MAX_HORIZONTAL_LABELS, axis.GetLabelProperties()
    text_property.SetOrientation(90 * is_rotated)
    text_property.SetJustification(vtk.VTK_TEXT_RIGHT if is_rotated else vtk.VTK_TEXT_CENTERED)
    text_property.SetVerticalJustification(vtk.VTK_TEXT_CENTERED if is_rotated else vtk.VTK_TEXT_TOP)


def _add_series(
    result: SceneResult, chart: Node, part: str, table: Node, column: str, color: tuple[float, ...]
) -> Node:
    series = result.ensure_part("vtkMRMLPlotSeriesNode", part)
    series.SetPlotType(series.PlotTypeScatter)
    series.SetAndObserveTableNodeID(table.GetID())
    series.SetXColumnName(_POSITION_COLUMN)
    series.SetYColumnName(column)
    series.SetColor(*color)
    chart.AddAndObservePlotSeriesNodeID(series.GetID())
    return series


def _create_string_array(texts: list[str]) -> vtk.vtkStringArray:
    array = vtk.vtkStringArray()
    array.SetName(_LEVEL_COLUMN)
    for text in texts:
        array.InsertNextValue(text)
    return array


def _get_plotted_findings(study: Study) -> tuple[Finding, ...]:
    """Return the findings from the first measured level to the last."""
    measured_indices = [index for index, finding in enumerate(study.vertebrae) if finding.heights_mm]
    return study.vertebrae[measured_indices[0] : measured_indices[-1] + 1] if measured_indices else study.vertebrae
