"""Create the nodes that display a result."""

import numpy as np
import slicer

from vertebra_fracture.core import Steps, StepState
from vertebra_fracture.outputs import FULL_SCALE_HEIGHT_LOSS

from ..state import parts
from ..state.meshes import Meshes
from . import annotations, legends, level_labels, plot
from .input_nodes import Node
from .layout import AXIAL_VIEW_ID, SAGITTAL_VIEW_ID, THREE_D_VIEW_ID
from .result import SceneResult

_SHADED_PARTS = (parts.SURFACE, parts.RESTORED, parts.RECONSTRUCTION)
_LABEL_MAP_KEY = "", "fracture probability"  # a part in the scenes of earlier releases


def draw_findings(result: SceneResult, meshes: Meshes) -> Steps[None]:
    """Create all nodes that derive from the stored findings. `visibility.display_result` makes them visible."""
    result.remove_parts([_LABEL_MAP_KEY])
    for legend in legends.LEGENDS:
        legends.draw_legend(result, legend)
        yield StepState.DRAWING
    yield from draw_models(result, meshes)
    level_labels.add_level_labels(result)
    yield from annotations.add_annotations(result)
    plot.draw_plot(result)
    update_part_names(result)


def draw_models(result: SceneResult, meshes: Meshes) -> Steps[None]:
    """Create a model node per mesh, reusing the nodes of an earlier analysis."""
    for (level, part), mesh in meshes.items():
        model = result.ensure_part("vtkMRMLModelNode", part, level)
        model.SetAndObservePolyData(mesh)
        with slicer.util.NodeModify(model.GetDisplayNode()) as display:
            _set_display_properties(result, display, part)
        yield StepState.DRAWING


def update_part_names(result: SceneResult) -> None:
    """Rename the part nodes after the levels' reviewed names."""
    names = {finding.level: finding.name for finding in result.study.vertebrae}
    for (level, part), node in result.get_parts().items():
        result.set_part_name(node, part, names.get(level, level))


def update_key_point_colors(result: SceneResult) -> None:
    """Color each key point index by its mean position in the body frame, so that colors vary smoothly."""
    local_points_mm = [
        finding.body.frame.to_local(slicer.util.arrayFromModelPoints(model))
        for finding in result.study.vertebrae
        if finding.body and (model := result.get_part(parts.KEY_POINTS, finding.level))
    ]
    if local_points_mm:
        ranks = np.mean(local_points_mm, 0).argsort(axis=0).argsort(axis=0) / len(local_points_mm[0])
        legends.set_color_table(result, parts.INDEX, (0.2 + 0.8 * ranks).tolist())


def _set_display_properties(result: SceneResult, display: Node, part: str) -> None:
    is_shaded = part in _SHADED_PARTS
    display.SetLighting(is_shaded)
    display.SetAmbient(0.15 if is_shaded else 0.0)
    display.SetDiffuse(0.85 if is_shaded else 1.0)
    display.SetSpecular(0.12 if is_shaded else 0.0)
    display.SetPower(20)
    display.SetBackfaceCulling(part == parts.RESTORED)
    display.SetPointSize(2 if part == parts.KEY_POINTS else 1)
    if part in (parts.RESTORED, parts.RECONSTRUCTION):
        display.SetVisibility2D(True)
        display.SetViewNodeIDs([THREE_D_VIEW_ID, SAGITTAL_VIEW_ID, AXIAL_VIEW_ID])  # excludes the prior view
    if part in (parts.REPAIR_ADDED, parts.REPAIR_REMOVED):
        display.SetViewNodeIDs([SAGITTAL_VIEW_ID, AXIAL_VIEW_ID])
    if part == parts.ENDPLATES:
        color_table = legends.get_color_table(result, legends.HEIGHT_LOSS.name)
        legends.apply_color_table(display, color_table, "height_loss", FULL_SCALE_HEIGHT_LOSS)
