"""Store the vertebral arch as a point cloud in the body's frame. It is individual, and unaffected by a collapse."""

import base64

import numpy as np

from ..core import Body
from .solid import select_rows

MAX_ARCH_POINTS = 1024  # about 2 mm apart on a lumbar arch
MIN_ARCH_POINTS = 150  # fewer points are only the roots of the pedicles
WALL_MARGIN_MM = 4  # excludes a retropulsed posterior wall


def encode_arch(points_mm: np.ndarray, body: Body) -> str | None:
    """Encode the arch among a vertebra's surface points (N, 3) for results.json. Return None if there is no arch."""
    points_mm = select_rows(points_mm, points_mm[:, 1] < -body.depth_mm / 2 - WALL_MARGIN_MM)
    if len(points_mm) < MIN_ARCH_POINTS:
        return None
    indices = np.linspace(0, len(points_mm) - 1, min(MAX_ARCH_POINTS, len(points_mm))).astype(int)
    return base64.b64encode(points_mm[indices].astype("<f2").tobytes()).decode()


def decode_arch(text: str) -> np.ndarray:
    """Decode the result of `encode_arch` to points (N, 3) in mm."""
    return np.frombuffer(base64.b64decode(text), "<f2").reshape(-1, 3).astype(float)
