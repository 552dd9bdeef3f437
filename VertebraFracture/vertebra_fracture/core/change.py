"""The change of one vertebra since a prior scan."""

from dataclasses import dataclass
from typing import Literal

from .reasons import CodedEnum

Matrix = tuple[tuple[float, ...], ...]


class ComparisonSkipReason(CodedEnum):
    """Why a vertebra is not compared."""

    NOT_ASSESSED = "it is not assessed in this scan"
    NOT_IN_PRIOR = "the prior scan does not show it"
    PRIOR_NOT_ASSESSED = "it is not assessed in the prior scan"
    AMBIGUOUS = "it cannot be told which vertebra of the prior scan this is"
    UNCONFIRMED = "the scans have one patient ID, but no vertebrae that are clearly the same"
    DOUBTFUL = "its heights differ, but its mask is in doubt in one of the scans"
    COARSE = "its heights differ, but by less than slices this thick can show"
    RIM = "its heights differ only at the rim, where masks are least exact"
    TALLER = "it is taller than in the prior scan: check both masks, and the order of the scans"


@dataclass(frozen=True)
class Change:
    """The result of a comparison. Unknown values are None; a matched vertebra can still be `not_compared`."""

    status: Literal["new", "worsened", "stable", "not_compared"]
    prior_level: str | None = None  # the same bone's name in the prior scan
    height_change_mm: float | None = None  # the largest change; negative for a loss
    least_detectable_mm: float | None = None
    reason: ComparisonSkipReason | None = None  # for `not_compared`
    section: int | None = None  # of SECTION_FRACTIONS, where the change is largest
    site: int | None = None  # of SITE_FRACTIONS
    prior_heights_mm: tuple[float, ...] | None = None  # along that section
    prior_outline_ras: Matrix | None = None  # (N, 3): that section of the prior's body, closed, in the current RAS
    prior_to_today: Matrix | None = None  # (4, 4): this vertebra's rigid transform from the prior RAS
