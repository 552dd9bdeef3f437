"""Height loss that can be checked with a ruler: one height of the body against the height expected there."""

from dataclasses import dataclass
from typing import SupportsInt

import numpy as np

from .body import MIDLINE, SITE_FRACTIONS, Body

POSTERIOR_SITE_COUNT = 2  # excluded, because a low posterior wall alone is a normal variant, common at L5
MIDLINE_PREFERENCE = 0.01  # another section must lose this much more to be reported instead of the midline


@dataclass(frozen=True)
class LowestHeight:
    """The position of the largest height loss, as indices into the endplate grid."""

    section: int  # of SECTION_FRACTIONS
    site: int  # of SITE_FRACTIONS
    height_mm: float
    reference_mm: float

    @property
    def loss(self) -> float:
        return max(0.0, 1 - self.height_mm / self.reference_mm)


def find_lowest_height(body: Body, expected_mm: np.ndarray) -> LowestHeight:
    """Return the height with the lowest ratio to its reference that an adjacent section confirms.

    Each height competes as the median of three adjacent sections. One section alone may end in a hole of the mask or
    slip off the lateral rim, while a collapse is wider than that.
    """
    references_mm = compute_reference_heights_mm(expected_mm)
    ratios = (body.heights_mm / references_mm)[:, :-POSTERIOR_SITE_COUNT]
    median_offsets = np.stack([ratios[:-2], ratios[1:-1], ratios[2:]]).argsort(axis=0, kind="stable")[1]
    sections, sites = np.indices(median_offsets.shape)
    sections += median_offsets
    index = (ratios[sections, sites] - MIDLINE_PREFERENCE * (sections == MIDLINE)).argmin()
    return _get_height(body, references_mm, sections.flat[index], sites.flat[index])


def locate_height(body: Body, expected_mm: np.ndarray, height_mm: float, reference_mm: float) -> LowestHeight:
    """Return the grid position at which a reported height and its reference were measured."""
    references_mm = compute_reference_heights_mm(expected_mm)
    errors_mm = np.abs(body.heights_mm - height_mm) + np.abs(references_mm - reference_mm)
    return _get_height(body, references_mm, *divmod(errors_mm.argmin(), errors_mm.shape[1]))


def _get_height(body: Body, references_mm: np.ndarray, section: SupportsInt, site: SupportsInt) -> LowestHeight:
    position = int(section), int(site)
    return LowestHeight(*position, float(body.heights_mm[position]), float(references_mm[position]))


def compute_reference_heights_mm(expected_mm: np.ndarray) -> np.ndarray:
    """Interpolate linearly between the expected anterior and posterior heights in each section.

    A level's normal wedge therefore gives no loss, and the normal concavity of the endplates gives about 10%.
    """
    front_mm, back_mm = expected_mm[:, :2].sum(1) / 2, expected_mm[:, -2:].sum(1) / 2
    return front_mm[:, None] + np.outer(back_mm - front_mm, SITE_FRACTIONS)
