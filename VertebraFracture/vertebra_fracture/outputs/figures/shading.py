"""Shaded surfaces, drawn with the painter's algorithm."""

from collections.abc import Sequence

import numpy as np
from vtkmodules.vtkCommonDataModel import vtkPolyData

from ..colors import Rgb
from ..meshes import get_normals, get_points, get_triangles
from .canvas import Canvas, Panel

_LIGHT = np.array([-0.35, 0.5, 0.79])


def get_left_view(axes_ras: np.ndarray, turn_deg: float = 0, tilt_deg: float = 0) -> np.ndarray:
    """Return the view's axes (right, up, towards the viewer), rotated anteriorly and superiorly from the left."""
    right, front, head = axes_ras
    turn, tilt = np.radians([turn_deg, tilt_deg])
    towards = np.cos(tilt) * (np.sin(turn) * front - np.cos(turn) * right) + np.sin(tilt) * head
    across = -np.cos(turn) * front - np.sin(turn) * right
    return np.array([across, np.cross(towards, across), towards])


def shade_mesh(mesh: vtkPolyData, color: Rgb, view: np.ndarray, opacity: float | np.ndarray = 1.0) -> np.ndarray:
    """Return the view position and RGBA colour at the corners (N, 3, 7) of the visible triangles."""
    if not mesh.GetNumberOfPoints():
        return np.empty((0, 3, 7))
    normals, vertices = get_normals(mesh) @ view.T, np.empty((mesh.GetNumberOfPoints(), 7))
    diffuse = np.clip(normals @ _LIGHT, 0, 1)[:, None]
    rgb = np.array(color) * (0.42 + 0.5 * diffuse + 0.16 * normals[:, 2:]) + 0.14 * diffuse**20
    vertices[:, :3], vertices[:, 3:6], vertices[:, 6] = get_points(mesh) @ view.T, np.clip(rgb, 0, 1), opacity
    is_visible, triangles = (normals[:, 2] > 0) & (vertices[:, 6] > 0), get_triangles(mesh)
    return vertices.take(
        triangles[is_visible[triangles[:, 0]] | is_visible[triangles[:, 1]] | is_visible[triangles[:, 2]]], axis=0
    )


def add_shaded_panel(
    canvas: Canvas, box_in: Sequence[float], parts: Sequence[np.ndarray], title: str, max_in_per_mm: float = np.inf
) -> None:
    """Draw the results of `shade_mesh`, scaled to fit the box."""
    corners = np.concatenate([np.empty((0, 3, 7)), *parts])
    panel = add_fitted_panel(canvas, box_in, corners[:, 0, :2], title, max_in_per_mm)
    corners = corners.take((corners[:, 0, 2] + corners[:, 1, 2] + corners[:, 2, 2]).argsort(), axis=0)
    panel.draw_triangles(corners[..., :2], corners[..., 3:])


def add_fitted_panel(
    canvas: Canvas, box_in: Sequence[float], points_mm: np.ndarray, title: str, max_in_per_mm: float = np.inf
) -> Panel:
    """Add a panel that shows all of `points_mm` (N, 2) without distortion."""
    low_mm, high_mm = (points_mm.min(0), points_mm.max(0)) if len(points_mm) else (np.zeros(2), np.zeros(2))
    in_per_mm = min(max_in_per_mm, *(box_in[2:] / (high_mm - low_mm + 6)))
    x_mm, y_mm = ((low_mm + high_mm) / 2 + np.outer([-0.5, 0.5], box_in[2:]) / in_per_mm).T
    return canvas.add_panel(box_in, x_mm, y_mm, title)
