"""Find a circular field of view from the masks that it has cut, as in a cardiac CT."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import ConvexHull, QhullError
from scipy.spatial.distance import cdist

from ..core import Volume

RADII_MM = np.array([60, 75, 90, 110, 135, 170, 1e4])  # the last is a plane, as in masks of bodies without arches
MIN_CHORD_MM = 12.0
MIN_CONTACT_MM2 = 1200.0  # uncut spines reach 1,000
MIN_CIRCLE_ADVANTAGE = 1.2  # its contact area over that of the best plane


@dataclass(frozen=True, eq=False)
class FieldOfView:
    """A cylinder along the superior axis."""

    center_ra: np.ndarray  # (2,)
    radius_mm: float

    def contains(self, points_ras: np.ndarray) -> np.ndarray:
        """Return whether each point (..., 3) lies inside."""
        return np.linalg.norm(points_ras[..., :2] - self.center_ra, axis=-1) < self.radius_mm


def find_field_of_view(masks: Sequence[Volume]) -> FieldOfView | None:
    """Return the cylinder that encloses all `masks` and coincides with much of their surface, or None."""
    points_ra, heights_mm = map(np.concatenate, zip(*map(_project_axially, masks), strict=True))
    spacings_mm = masks[0].reorient_to_ras().spacing_mm[:2]
    band_mm = max(1.0, spacings_mm.min())
    try:
        hull = ConvexHull(points_ra)
    except QhullError:  # the masks lie in one vertical plane
        return None
    is_outer = (points_ra @ hull.equations[:, :2].T + hull.equations[:, 2]).max(1) > -2 * band_mm
    vertices_ra = points_ra[hull.vertices]
    centers_ra, radii_mm = _list_circles(vertices_ra)
    is_enclosing = _measure_depths_mm(vertices_ra, centers_ra, radii_mm).min(1, initial=0) > -band_mm / 2
    centers_ra, radii_mm = centers_ra[is_enclosing], radii_mm[is_enclosing]
    is_in_band = np.abs(_measure_depths_mm(points_ra[is_outer], centers_ra, radii_mm) - band_mm / 4) < band_mm / 2
    contacts_mm2 = is_in_band @ heights_mm[is_outer] * spacings_mm.prod() / band_mm
    plane_mm2 = contacts_mm2[radii_mm == RADII_MM[-1]].max(initial=0)
    if contacts_mm2.max(initial=0) < max(MIN_CONTACT_MM2, MIN_CIRCLE_ADVANTAGE * plane_mm2):
        return None
    return FieldOfView(centers_ra[contacts_mm2.argmax()], float(radii_mm[contacts_mm2.argmax()]))


def _project_axially(mask: Volume) -> tuple[np.ndarray, np.ndarray]:
    """Return the right and anterior coordinates (N, 2) of each vertical run of voxels, and its height (N,)."""
    mask = mask.reorient_to_ras()
    counts = np.count_nonzero(mask.voxels, axis=2)
    points_ijk = np.pad(np.argwhere(counts), [(0, 0), (0, 1)])
    return mask.to_ras(points_ijk)[:, :2], counts[counts > 0] * mask.spacing_mm[2]


def _list_circles(vertices_ra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the centers (N, 2) and radii (N,) of the circles through two counterclockwise hull vertices."""
    chords_mm = (vertices_ra[None] - vertices_ra[:, None]).reshape(-1, 2)
    midpoints_ra, lengths_mm = vertices_ra.repeat(len(vertices_ra), 0) + chords_mm / 2, np.hypot(*chords_mm.T)
    is_usable = (lengths_mm > MIN_CHORD_MM) & (lengths_mm < 2 * RADII_MM[0])
    inward = chords_mm[is_usable, ::-1] * (-1, 1) / lengths_mm[is_usable, None]
    distances_mm = np.sqrt(RADII_MM[:, None] ** 2 - lengths_mm[is_usable] ** 2 / 4)
    return (midpoints_ra[is_usable] + distances_mm[..., None] * inward).reshape(-1, 2), RADII_MM.repeat(len(inward))


def _measure_depths_mm(points_ra: np.ndarray, centers_ra: np.ndarray, radii_mm: np.ndarray) -> np.ndarray:
    """Return how far (circles, points) each point lies inside each circle."""
    return radii_mm[:, None] - cdist(centers_ra, points_ra)
