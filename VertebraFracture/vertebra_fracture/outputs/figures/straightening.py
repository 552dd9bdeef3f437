"""The curved mid-sagittal surface of a spine, for straightened views."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ...core import Finding

_OVERHANG_MM = 80
_SMOOTHING_MM = 10
_MIN_BEND_COSINE = np.cos(np.radians(40))


@dataclass(frozen=True, eq=False)
class Centerline:
    """A smooth line through the bodies, from head to foot in steps of 1 mm."""

    points_ras: np.ndarray  # (N, 3)
    fronts_ras: np.ndarray  # (N, 3), unit vectors

    def locate_point_mm(self, point_ras: Sequence[float]) -> float:
        """Return the distance along the line to the point nearest to `point_ras`."""
        return float(np.linalg.norm(self.points_ras - point_ras, axis=1).argmin())

    def compute_surface_ras(self, down_mm: np.ndarray, back_mm: np.ndarray) -> np.ndarray:
        """Return the points (down, back, 3) at these distances along and behind the line."""
        steps = np.arange(len(self.points_ras))
        points, fronts = (_interpolate_vectors(down_mm, steps, values) for values in (self.points_ras, self.fronts_ras))
        return points[:, None] - fronts[:, None] * back_mm[:, None]


def compute_centerline(findings: Sequence[Finding]) -> Centerline:
    bodies = [finding for finding in findings if finding.body]
    frames = [finding.body.frame for finding in findings if finding.body]
    axes_ras = np.array([frame.axes_ras for frame in frames] or [np.eye(3)])
    bodies = bodies or [findings[len(findings) // 2]]
    first, last = findings.index(bodies[0]), findings.index(bodies[-1])
    centers_ras = np.array([finding.center_ras for finding in bodies])
    above = _extend_nodes(centers_ras[0], axes_ras[0, 2], findings[:first][::-1])
    below = _extend_nodes(centers_ras[-1], -axes_ras[-1, 2], findings[last + 1 :])
    nodes_ras = np.array([*above[::-1], *centers_ras, *below])

    nodes_mm = np.concatenate([[0], np.linalg.norm(np.diff(nodes_ras, axis=0), axis=1).cumsum()])
    steps_mm = np.arange(nodes_mm[-1])
    points_ras = _smooth_vectors(_interpolate_vectors(steps_mm, nodes_mm, nodes_ras))
    rights_ras = _smooth_vectors(_interpolate_vectors(steps_mm, nodes_mm[len(above) : -len(below)], axes_ras[:, 0]))
    fronts_ras = np.cross(-np.gradient(points_ras, axis=0), rights_ras)
    return Centerline(points_ras, fronts_ras / np.maximum(np.linalg.norm(fronts_ras, axis=1, keepdims=True), 1e-9))


def _extend_nodes(start_ras: np.ndarray, direction: np.ndarray, outer_findings: Sequence[Finding]) -> list[np.ndarray]:
    """Return nodes past the last assessed body, skipping off-axis centres such as that of a lone spinous process."""
    nodes, reach_mm = [start_ras], 0.0
    for finding in outer_findings:
        step = finding.center_ras - nodes[-1]
        length_mm = float(np.linalg.norm(step))
        if length_mm > 10 and step @ direction > _MIN_BEND_COSINE * length_mm:
            nodes.append(np.array(finding.center_ras))
            direction, reach_mm = step / length_mm, 0.0
        else:
            reach_mm = max(reach_mm, step @ direction)
    return [*nodes[1:], nodes[-1] + direction * (reach_mm + _OVERHANG_MM)]


def _interpolate_vectors(query: np.ndarray, positions: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.stack([np.interp(query, positions, values) for values in vectors.T], axis=-1)


def _smooth_vectors(vectors: np.ndarray) -> np.ndarray:
    return ndimage.gaussian_filter1d(vectors, _SMOOTHING_MM, axis=0, mode="nearest")
