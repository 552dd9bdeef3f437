"""Spinal canal depth and posterior wall retropulsion, measured in each body's mid-sagittal plane."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial.distance import cdist

from ..core import MIDLINE, CanalLines, Line
from .sample import Sample
from .solid import select_rows
from .vertebra import to_point

SLAB_HALF_WIDTH_MM = 1.25  # to either side of the midline
MIN_CANAL_GAP_MM, MIN_ARCH_POINTS = 2.0, 8  # for a lamina to count as closing the canal
MAX_DEPTH_LINE_SLOPE = 1.0  # a steeper line ends on an incomplete lamina
MAX_DISC_HEIGHT_MM = 22  # posterior walls that are farther apart are not adjacent
RIM_FRACTION = 0.25  # of the posterior wall's height, at either end
OUTLIER_COUNT = 2  # the most posterior points are skipped as voxelization artifacts


@dataclass(frozen=True)
class Canal:
    """The canal measurements at one vertebra."""

    lines: CanalLines = field(default_factory=CanalLines)
    narrowing: float | None = None  # the fraction of the neighbors' mean depth that is lost

    @property
    def depth_mm(self) -> float | None:
        """The anteroposterior canal depth. None if the mask has no arch."""
        return self.lines.depth_ras and math.dist(*self.lines.depth_ras)

    @property
    def retropulsion_mm(self) -> float | None:
        """The posterior wall's displacement into the canal. None unless both neighbors are assessed."""
        return self.lines.bulge_ras and math.dist(*self.lines.bulge_ras)


def measure_canals(samples: Sequence[Sample]) -> list[Canal]:
    """Measure the canal at each of one scan's `samples`, which are in cranial-to-caudal order."""
    sections = [_PosteriorSection(sample) for sample in samples]
    canals = []
    for above, section, below in zip([None, *sections], sections, [*sections[1:], None], strict=False):
        above = above if above and above.is_adjacent_to(section) else None
        below = below if below and section.is_adjacent_to(below) else None
        depths_mm = [math.dist(*neighbor.depth_ras) for neighbor in (above, below) if neighbor and neighbor.depth_ras]
        narrowing = None
        if section.depth_ras and depths_mm:
            narrowing = max(0.0, 1 - math.dist(*section.depth_ras) * len(depths_mm) / sum(depths_mm))
        lines = section.measure_retropulsion(above.rims_ras[1], below.rims_ras[0]) if above and below else (None, None)
        canals.append(Canal(CanalLines(section.depth_ras, *lines), narrowing))
    return canals


class _PosteriorSection:
    """A vertebra's mid-sagittal outline behind the body's center, in (anterior, superior) millimeters."""

    def __init__(self, sample: Sample) -> None:
        self._frame, points_mm = sample.body.frame, sample.points_mm
        in_slab = (np.abs(points_mm[:, 0]) < SLAB_HALF_WIDTH_MM) & (points_mm[:, 1] < 0)
        outline_mm = select_rows(points_mm, in_slab)[:, 1:].astype(float)
        corners_mm = np.array([sample.body.upper_mm[MIDLINE, -1, 1:], sample.body.lower_mm[MIDLINE, -1, 1:]])
        outline_mm = np.concatenate([outline_mm, corners_mm])
        outline_mm = outline_mm[np.argsort(-outline_mm[:, 0])]
        gaps_mm = -np.diff(outline_mm[:, 0]) * (outline_mm[:-1, 0] <= corners_mm[:, 0].min())
        split_index = int(gaps_mm.argmax()) + 1 if gaps_mm.max() >= MIN_CANAL_GAP_MM else len(outline_mm)
        self._wall_mm, arch_mm = outline_mm[:split_index], outline_mm[split_index:]
        self.depth_ras = self._find_depth_line(arch_mm) if sample.has_arch and len(arch_mm) >= MIN_ARCH_POINTS else None
        rim_height_mm = RIM_FRACTION * (corners_mm[0, 1] - corners_mm[1, 1])
        rims = [self._wall_mm[np.abs(self._wall_mm[:, 1] - z_mm) <= max(rim_height_mm, 0)] for z_mm in corners_mm[:, 1]]
        self.rims_ras = self._to_ras(np.array([rim_mm[-1 - OUTLIER_COUNT :][0] for rim_mm in rims]))  # upper, lower

    def is_adjacent_to(self, below: "_PosteriorSection") -> bool:
        return bool(np.linalg.norm(self.rims_ras[1] - below.rims_ras[0]) < MAX_DISC_HEIGHT_MM)

    def measure_retropulsion(self, top_ras: np.ndarray, bottom_ras: np.ndarray) -> tuple[Line, Line]:
        """Return the line from the chord `top_ras`-`bottom_ras` to the wall's most posterior point, and the chord."""
        top_mm, bottom_mm = ends_mm = self._frame.to_local(np.array([top_ras, bottom_ras]))[:, 1:]
        front, up = (top_mm - bottom_mm) / np.linalg.norm(top_mm - bottom_mm)
        posterior = np.array([-up, front])
        displacements_mm = (self._wall_mm - top_mm) @ posterior
        tip_index = np.argsort(displacements_mm)[-1 - OUTLIER_COUNT :][0]
        tip_mm = self._wall_mm[tip_index]
        base_mm = tip_mm - max(displacements_mm[tip_index], 0) * posterior
        return self._to_line_ras(base_mm, tip_mm), self._to_line_ras(*ends_mm)

    def _find_depth_line(self, arch_mm: np.ndarray) -> Line | None:
        wall_mm, lamina_mm = self._wall_mm[-200:], arch_mm[:200]
        i, j = divmod(cdist(wall_mm, lamina_mm, "sqeuclidean").argmin(), len(lamina_mm))
        front_mm, up_mm = wall_mm[i] - lamina_mm[j]
        return self._to_line_ras(wall_mm[i], lamina_mm[j]) if abs(up_mm) <= MAX_DEPTH_LINE_SLOPE * front_mm else None

    def _to_ras(self, points_mm: np.ndarray) -> np.ndarray:
        return self._frame.center_ras + points_mm @ self._frame.axes_ras[1:]

    def _to_line_ras(self, start_mm: np.ndarray, end_mm: np.ndarray) -> Line:
        start_ras, end_ras = self._to_ras(np.array([start_mm, end_mm])).round(3)
        return to_point(start_ras), to_point(end_ras)
