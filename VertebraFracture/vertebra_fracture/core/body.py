"""A vertebral body: its coordinate frame and its two endplates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .volume import transform_points

# The endplate grid, as fractions of the body's width (from the midline) and depth (from the front wall).
SECTION_FRACTIONS = np.linspace(-0.3, 0.3, 7)
SITE_FRACTIONS = np.linspace(0.0, 1.0, 11)
MIDLINE = len(SECTION_FRACTIONS) // 2
SITES = {"anterior": 0, "middle": len(SITE_FRACTIONS) // 2, "posterior": len(SITE_FRACTIONS) - 1}


@dataclass(frozen=True, eq=False)
class Frame:
    """A coordinate frame in millimetres from the body's centre: x points right, y anterior and z superior."""

    center_ras: np.ndarray  # (3,)
    axes_ras: np.ndarray  # (3, 3), a unit axis in each row

    def to_ras(self, points_mm: np.ndarray) -> np.ndarray:
        return transform_points(points_mm, self.axes_ras.T, self.center_ras)

    def to_local(self, points_ras: np.ndarray) -> np.ndarray:
        return transform_points(points_ras, self.axes_ras, -self.axes_ras @ self.center_ras)

    @property
    def local_to_ras(self) -> np.ndarray:
        matrix = np.eye(4)
        matrix[:3, :3], matrix[:3, 3] = self.axes_ras.T, self.center_ras
        return matrix


@dataclass(frozen=True, eq=False)
class Body:
    """A body's endplates, as grids (sections, sites, 3) in its frame. A height joins two points of equal index."""

    frame: Frame
    upper_mm: np.ndarray
    lower_mm: np.ndarray
    width_mm: float
    depth_mm: float

    @cached_property
    def heights_mm(self) -> np.ndarray:
        return np.linalg.norm(self.upper_mm - self.lower_mm, axis=-1)

    def contains_points(self, points_ras: np.ndarray) -> np.ndarray:
        """Return which of a vertebra's points (N, 3) belong to the body and not to the arch."""
        right_mm, front_mm, _ = self.frame.to_local(points_ras).T
        return (front_mm > -self.depth_mm / 2 - 1) & (np.abs(right_mm) < self.width_mm / 2 + 4)

    def compute_silhouettes_mm2(self, directions: np.ndarray) -> np.ndarray:
        """Return the projected areas (N,) of the body, as an elliptic cylinder, along RAS unit vectors (N, 3)."""
        right, front, up = self.frame.axes_ras @ directions.T
        walls_mm2 = self.heights_mm.mean() * np.hypot(self.width_mm * front, self.depth_mm * right)
        return walls_mm2 + np.pi / 4 * self.width_mm * self.depth_mm * np.abs(up)

    def get_height_line_ras(self, section: int, site: int, height_mm: float | None = None) -> np.ndarray:
        """Return the lower and upper end (2, 3) of one height, optionally scaled to `height_mm` about its middle."""
        lower, upper = self.lower_mm[section, site], self.upper_mm[section, site]
        half = (upper - lower) / 2 * (1 if height_mm is None else height_mm / self.heights_mm[section, site])
        return self.frame.to_ras((upper + lower) / 2 + np.array([-half, half]))

    def compute_outline_ras(self, heights_mm: np.ndarray, section: int = MIDLINE) -> np.ndarray:
        """Return the closed sagittal outline (N, 3) that the body would have with `heights_mm` (sections, sites)."""
        lower, upper = np.stack(
            [self.get_height_line_ras(section, *site) for site in enumerate(heights_mm[section])], 1
        )
        return np.concatenate([upper, lower[::-1], upper[:1]])

    def get_section_frame(self, section: int) -> Frame:
        """Return the body's frame, translated sideways onto one sagittal section of the grid."""
        return Frame(self.frame.to_ras(np.array([self.upper_mm[section, 0, 0], 0, 0])), self.frame.axes_ras)
