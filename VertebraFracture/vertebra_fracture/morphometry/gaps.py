"""Gaps in the column where a segmenter may have omitted a collapsed body."""

import numpy as np

from .. import anatomy
from ..core import MIDLINE, SACRAL, Gap
from .vertebra import Vertebra, to_point

MIN_GAP_FRACTION = 0.7  # of a body's height; no disc is as tall
SACRUM_POINT_COUNT = 8192


def find_gap(above: Vertebra, below: Vertebra) -> Gap | None:
    """Return the gap between two consecutive vertebrae, or None if there is no room for a body."""
    samples = [vertebra.sample for vertebra in (above, below) if vertebra.sample]
    if not samples:
        return None
    up = np.mean([sample.body.frame.axes_ras[2] for sample in samples], axis=0)
    height_mm = float(np.mean([sample.expected_mm for sample in samples]))
    top_ras = _locate_endplate_ras(above, -1, up * height_mm)
    if below.mask.level in SACRAL:  # it has no fitted body, and its endplate is steep
        sacrum_ras = anatomy.sample_cloud(below.mask.volume, SACRUM_POINT_COUNT).points_ras
        bottom_ras = sacrum_ras[np.linalg.norm(sacrum_ras - top_ras, axis=1).argmin()]
        gap_mm = np.linalg.norm(top_ras - bottom_ras) * np.sign((top_ras - sacrum_ras.mean(0)) @ up)
    else:
        bottom_ras = _locate_endplate_ras(below, 1, up * height_mm)
        gap_mm = (top_ras - bottom_ras) @ up
    if gap_mm < MIN_GAP_FRACTION * height_mm:
        return None
    return Gap(above.mask.level, below.mask.level, to_point((top_ras + bottom_ras) / 2))


def _locate_endplate_ras(vertebra: Vertebra, side: int, height_ras: np.ndarray) -> np.ndarray:
    """Return the center of the upper (`side` 1) or lower (-1) rim. An unmeasured body counts as full height."""
    if vertebra.sample is None:
        return vertebra.center_ras + side * height_ras / 2
    body = vertebra.sample.body
    return body.frame.to_ras((body.upper_mm if side > 0 else body.lower_mm)[MIDLINE, [1, -2]].mean(0))
