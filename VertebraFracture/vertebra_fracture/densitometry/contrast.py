"""Detection of intravenous contrast agent from the attenuation of the aorta."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from ..core import LEVELS, Body, Finding, Volume

AORTIC_LEVELS = LEVELS[LEVELS.index("T5") : LEVELS.index("L5")]
ENHANCED_HU = 90  # unenhanced blood has about 45
STEP_MM, MAX_BODY_COUNT = 4.0, 5
# Right, anterior and superior offsets from the center of the anterior wall.
_GRID_MM = np.moveaxis(np.mgrid[-44:17:STEP_MM, -24:37:STEP_MM, -6:7:3.0], 0, -1)


def has_aortic_contrast(findings: Sequence[Finding], ct: Volume) -> bool:
    """Return whether an enhanced vessel runs beside most bodies.

    A late phase and an aorta outside the field of view are not detected.
    """
    bodies = [finding.body for finding in findings if finding.body and finding.level in AORTIC_LEVELS]
    bodies = bodies[:: len(bodies) // (MAX_BODY_COUNT + 1) + 1]
    return 2 * sum(_measure_lumen_hu(body, ct) >= ENHANCED_HU for body in bodies) > len(bodies)


def _measure_lumen_hu(body: Body, ct: Volume) -> float:
    """Return the highest HU that fills a square of 8 mm beside `body`; calcified walls and ribs are too thin."""
    points_mm = _GRID_MM + np.array([0, body.depth_mm / 2, 0])
    hu = np.median(ct.sample(body.frame.to_ras(points_mm), np.nan, order=0), axis=-1)
    half_mm = np.array([body.width_mm, body.depth_mm]) / 2 + STEP_MM
    is_outside_body = np.isfinite(hu) & (np.linalg.norm(points_mm[:, :, 0, :2] / half_mm, axis=-1) > 1)
    return float(ndimage.minimum_filter(np.where(is_outside_body, hu, 0), 3, mode="constant").max())
