"""Which vertebrae the sagittal view shows."""

import numpy as np
import slicer

from .layout import SAGITTAL_VIEW_ID
from .result import SceneResult

_BODY_RADIUS_MM = 12.0  # this much around a body's center must be in view, and the slice must pass within it


def find_levels_on_screen(result: SceneResult) -> set[str]:
    """Return the selected level, and the levels whose body lies in the plane and the field of the sagittal view."""
    vertebrae, view = result.study.vertebrae, slicer.mrmlScene.GetNodeByID(SAGITTAL_VIEW_ID)
    levels = {vertebrae[result.selected or 0].level}
    if not (view and view.IsViewVisibleInLayout()):
        return levels
    ras_to_slice = np.linalg.inv(slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS()))
    limits_mm = [*(np.array(view.GetFieldOfView()[:2]) / 2 - _BODY_RADIUS_MM), _BODY_RADIUS_MM]
    for finding in vertebrae:
        if (np.abs((ras_to_slice @ [*finding.center_ras, 1.0])[:3] - view.GetXYZOrigin()) <= limits_mm).all():
            levels.add(finding.level)
    return levels
