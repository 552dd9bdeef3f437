"""The convex hull of a scan's vertebrae. A scan boundary that cuts them forms one of its sides."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import ConvexHull

from .solid import Solid

MIN_SIDE_AREA_MM2 = 30


@dataclass(frozen=True, eq=False)
class Hull:
    """The planes of the hull's larger sides, which pass through voxel centers."""

    normals: np.ndarray  # (N, 3), outwards
    offsets_mm: np.ndarray  # (N,)


def build_hull(solids: Sequence[Solid]) -> Hull:
    """Build the joint convex hull of `solids`."""
    corners_ras = np.concatenate([solid.corners_ras for solid in solids])
    simplex_ras = corners_ras.mean(0) + 0.1 * np.eye(4, 3)  # keeps the hull of one slice non-degenerate
    hull = ConvexHull(np.concatenate([corners_ras, simplex_ras]))
    first, second, third = hull.points[hull.simplices.T]
    areas_mm2 = np.linalg.norm(np.cross(second - first, third - first), axis=1) / 2
    planes, plane_indices = np.unique(hull.equations, axis=0, return_inverse=True)
    planes = planes[np.bincount(plane_indices.ravel(), areas_mm2) > MIN_SIDE_AREA_MM2]
    return Hull(planes[:, :3], -planes[:, 3])
