"""The part of a vertebra that a network encodes and reconstructs."""

import math

import numpy as np

from ...core import Body
from .grid import VERTEBRA_GRID, PatchGrid


class InputRegion:
    """The whole vertebra at its true size, as in the paper."""

    grid = VERTEBRA_GRID
    key_point_count = 1920  # of pbShape; the point decoder has twice as many

    def get_scale_factor(self, body: Body) -> float:
        """Return the factor from true lengths to the network's."""
        return 1.0

    def contains_points(self, points_mm: np.ndarray, body: Body) -> np.ndarray:
        """Return a mask (N,) of the unscaled points (N, 3), in the body frame, that lie in the region."""
        return np.ones(len(points_mm), bool)

    def crop_points(self, points_mm: np.ndarray, body: Body) -> np.ndarray:
        """Return the unscaled points (M, 3) that lie in the region."""
        return points_mm


class BodyRegion(InputRegion):
    """The vertebral body, scaled to a standard footprint. A collapse changes the height but hardly the footprint."""

    grid = PatchGrid((32, 32, 32), 1.75, (0.0, 0.0, 0.0))
    key_point_count = 480
    FOOTPRINT_MM = 35.0  # sqrt(width * depth)
    POSTERIOR_DEPTH_FRACTION = 0.53  # the extents from the body's center
    LATERAL_WIDTH_FRACTION = 0.6

    def get_scale_factor(self, body: Body) -> float:
        return self.FOOTPRINT_MM / math.sqrt(body.width_mm * body.depth_mm)

    def contains_points(self, points_mm: np.ndarray, body: Body) -> np.ndarray:
        right_mm, anterior_mm, _ = points_mm.T
        is_anterior = anterior_mm > -self.POSTERIOR_DEPTH_FRACTION * body.depth_mm
        return is_anterior & (np.abs(right_mm) < self.LATERAL_WIDTH_FRACTION * body.width_mm)

    def crop_points(self, points_mm: np.ndarray, body: Body) -> np.ndarray:
        return points_mm.compress(self.contains_points(points_mm, body), axis=0)


INPUT_REGIONS = {"vertebra": InputRegion(), "body": BodyRegion()}
