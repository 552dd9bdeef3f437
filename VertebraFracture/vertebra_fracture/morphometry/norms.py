"""The size of an unfractured body at each level. Testing/tools/fit_norms.py generates norms.json."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from ..core import THORACOLUMBAR, TRANSITIONAL_LEVELS, Body

NORMS_FILE = Path(__file__).with_name("norms.json")
KNOT_RANKS = (0, 2, 5, 8, 11, 13, 15, 16)  # the ranks that are stored; the others are interpolated

_STANDARD_LEVELS = [level for level in THORACOLUMBAR if level not in TRANSITIONAL_LEVELS]
_RANKS = {level: float(rank) for rank, level in enumerate(_STANDARD_LEVELS)}
_RANKS |= {"T13": 11.5, "L6": 16.0}


@dataclass(frozen=True, eq=False)
class Norm:
    """The size of an unfractured body."""

    heights_mm: np.ndarray  # (ACROSS, ALONG)
    width_mm: float
    depth_mm: float

    def compute_footprint_scale(self, body: Body) -> float:
        """Return the size of `body` relative to this norm, as the geometric mean over width and depth."""
        return float(np.sqrt(body.width_mm * body.depth_mm / (self.width_mm * self.depth_mm)))

    def scale_by(self, factor: float) -> "Norm":
        """Return this norm with every size multiplied by `factor`."""
        return Norm(self.heights_mm * factor, self.width_mm * factor, self.depth_mm * factor)


def get_level_rank(level: str, scan_levels: Collection[str] = (), shift: float = 0.0) -> float:
    """Return the position of `level` in the column, from 0 for T1 to 16 for the last lumbar vertebra.

    Args:
        level: A thoracic or lumbar level.
        scan_levels: All levels of the scan, which tell whether there is an L6.
        shift: The number of levels by which the vertebrae lie below their names.
    """
    if level == "L5" and "L6" in scan_levels:  # above an L6, L5 is shaped like an L4
        return _RANKS["L4"] + 0.3 * (1 + shift)
    return _RANKS[level] + (0 if level == "L6" else shift)


def compute_knot_weights(rank: float) -> np.ndarray:
    """Return the interpolation weight of each of the KNOT_RANKS at `rank`."""
    return np.array([np.interp(rank, KNOT_RANKS, row) for row in np.eye(len(KNOT_RANKS))])


@cache
def interpolate_norm(rank: float) -> Norm:
    """Return the norm at `rank`, clamped to the range from T1 to the last lumbar vertebra."""
    stored, weights = _load_norms(), compute_knot_weights(rank)
    half_mm = np.tensordot(weights, stored["heights_mm"], 1)  # from the side to the midline
    return Norm(np.concatenate([half_mm, half_mm[-2::-1]]), weights @ stored["width_mm"], weights @ stored["depth_mm"])


@cache
def _load_norms() -> dict[str, np.ndarray]:
    return {name: np.array(sizes_mm) for name, sizes_mm in json.loads(NORMS_FILE.read_text("utf-8")).items()}
