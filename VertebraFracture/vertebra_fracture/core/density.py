"""A study's bone density and its interpretation. docs/density.md has the sources of the thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from .exam import Exam
from .levels import LEVELS
from .measurements import HU
from .reasons import CodedEnum

# For L1 at 120 kVp: the first is over 90% specific for osteoporosis by DXA, the second 90% sensitive.
LOW_HU, NORMAL_HU = 110, 160
USUAL_KVP = (115, 125)
_MIN_HIGH_KVP_RATIO = 0.8  # our own lower bound on the ratio of HU at a higher voltage to HU at 120 kVp
CONTRAST_HU = 50  # the mean rise with contrast agent, and two standard deviations
SCLEROTIC_HU = 360  # three standard deviations over the mean of young adults
ADULT_YEARS = 18
_L1_EQUIVALENT_LEVELS = LEVELS[LEVELS.index("T11") : LEVELS.index("S1")]
MAX_DENSITY_BODY_COUNT = 3


class DensityInterpretation(CodedEnum):
    """What a density suggests."""

    OSTEOPOROSIS = f"suggests osteoporosis ({LOW_HU} HU or less)"
    INDETERMINATE = f"is indeterminate for osteoporosis (between {LOW_HU} and {NORMAL_HU} HU)"
    NOT_LOW = f"is not low (over {NORMAL_HU} HU)"


class WithholdReason(CodedEnum):
    """Why the thresholds would mislead, so that no interpretation is given."""

    CHILD = "the thresholds are for adults"
    SCLEROTIC = "it is too high for normal bone, as with sclerosis"
    HIGH_KVP = "a tube voltage over 120 kVp lowers it"
    LOW_KVP = "a tube voltage under 120 kVp raises it"
    MONOENERGETIC = "the thresholds do not hold for a monoenergetic image at this energy"
    FAR_FROM_L1 = "the thresholds are for L1, and higher levels are denser"
    DEFORMED = "only deformed bodies could be measured, and lost height compacts the bone"
    CONTRAST = "contrast agent raises it"


@dataclass(frozen=True)
class Density:
    """The median density of the bodies that represent L1. It has either an `interpretation` or a `withheld` reason."""

    hu: float
    levels: tuple[str, ...]  # head to foot
    interpretation: DensityInterpretation | None = None
    withheld: WithholdReason | None = None
    contrast: bool | None = None  # in the blood, by the headers or the image; None if neither tells
    kvp: float | None = None
    energy_kev: float | None = None  # of a monoenergetic image

    @property
    def extent(self) -> str:
        """The measured levels, as text."""
        return ", ".join(self.levels)

    @property
    def is_low(self) -> bool:
        """Whether it suggests osteoporosis, and so belongs in the headline."""
        return self.interpretation is DensityInterpretation.OSTEOPOROSIS

    def __str__(self) -> str:
        description = f"bone density of {HU.format_value(self.hu)} ({self.extent})"
        if self.withheld:
            return f"{description} is not interpreted: {self.withheld}"
        return f"{description} {self.interpretation}{', if scanned at 120 kVp' * (not (self.kvp or self.energy_kev))}"


@dataclass(frozen=True)
class BodyDensity:
    """The density of a body without a fracture, metal or cement."""

    level: str
    hu: float
    is_deformed: bool = False


def compute_study_density(bodies: Sequence[BodyDensity], exam: Exam) -> Density | None:
    """Return the median of the most suitable `bodies`, which are given from head to foot. None if there are none."""
    if not bodies:
        return None
    min_limitations = min(map(_get_limitations, bodies))
    candidates = [body for body in bodies if _get_limitations(body) == min_limitations]
    nearest = sorted(candidates, key=_count_levels_from_l1)[:MAX_DENSITY_BODY_COUNT]
    hu = round(median(body.hu for body in nearest), 1)
    withheld = _get_withhold_reason(round(hu), exam, *min_limitations)
    levels = tuple(body.level for body in candidates if body in nearest)
    interpretation = None if withheld else _interpret_density(round(hu))
    return Density(hu, levels, interpretation, withheld, exam.contrast, exam.kvp, exam.energy_kev)


def _get_limitations(body: BodyDensity) -> tuple[bool, bool]:
    """Return whether the body is far from L1, and whether it is deformed."""
    return body.level not in _L1_EQUIVALENT_LEVELS, body.is_deformed


def _count_levels_from_l1(body: BodyDensity) -> int:
    steps = LEVELS.index(body.level) - LEVELS.index("L1")
    return steps if steps >= 0 else -steps - 1  # few have a T13


def _interpret_density(hu: float) -> DensityInterpretation:
    if hu <= LOW_HU:
        return DensityInterpretation.OSTEOPOROSIS
    return DensityInterpretation.INDETERMINATE if hu <= NORMAL_HU else DensityInterpretation.NOT_LOW


def _get_withhold_reason(hu: float, exam: Exam, is_far: bool, is_deformed: bool) -> WithholdReason | None:
    """Return the first confounder that could change the interpretation.

    A factor that raises the density cannot have made it low, and one that lowers it cannot have made it high.
    """
    kvp, is_low = exam.effective_kvp or 120, hu <= LOW_HU
    conditions = {
        WithholdReason.CHILD: exam.age_years is not None and exam.age_years < ADULT_YEARS,
        WithholdReason.MONOENERGETIC: exam.has_unusual_energy,
        WithholdReason.HIGH_KVP: kvp > USUAL_KVP[1] and _MIN_HIGH_KVP_RATIO * LOW_HU < hu <= NORMAL_HU,
        WithholdReason.LOW_KVP: kvp < USUAL_KVP[0] and not is_low,
        WithholdReason.FAR_FROM_L1: is_far and not is_low,
        WithholdReason.SCLEROTIC: hu > SCLEROTIC_HU,
        WithholdReason.DEFORMED: is_deformed and not is_low,
        WithholdReason.CONTRAST: exam.contrast and LOW_HU < hu <= NORMAL_HU + CONTRAST_HU,
    }
    return next((reason for reason, is_true in conditions.items() if is_true), None)
