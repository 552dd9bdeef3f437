"""The result for one vertebra."""

import math
from bisect import bisect_right
from dataclasses import dataclass, field, fields, replace
from typing import Any, Generic, Literal, TypeVar

import numpy as np

from .body import Body
from .change import Change
from .finding_parts import (
    CanalLines,
    Densitometry,
    Endplate,
    Grading,
    Heights,
    Interval,
    Morphometry,
    Point,
    Shape,
    Side,
    Surfaces,
)  # fmt: skip
from .height_loss import LowestHeight, locate_height
from .reasons import Doubt, Reason
from .review import ReaderMorphometry, Review
from .volume import VertebraMask

GENANT_CUT_POINTS = (0.2, 0.25, 0.4)  # the height loss at which grades 1, 2 and 3 start
CENTER_TOLERANCE_MM = 3.0  # releases may differ this much on a body's centre
BURST_RETROPULSION_MM = 3.0  # a normal body measures under 2 mm
MIN_CERTAIN_LEVEL_CONFIDENCE = 0.8
FINDING_PARTS = {"morphometry": Morphometry, "grading": Grading, "densitometry": Densitometry}

_PART_OF_FIELD = {member.name: part for part, cls in FINDING_PARTS.items() for member in fields(cls)}
T = TypeVar("T")


class _PartField(Generic[T]):
    """A read-only attribute of `Finding` that forwards to the part with a field of the same name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._part, self._name = _PART_OF_FIELD[name], name

    def __get__(self, finding: "Finding | None", owner: type) -> T | None:
        return getattr(getattr(finding, self._part, None), self._name, None)


@dataclass(frozen=True)
class Finding:
    """One vertebra. It is assessed unless it has a `reason`; the fields of its parts are also its attributes."""

    level: str
    center_ras: Point
    reason: Reason | None = None
    doubts: tuple[Doubt, ...] = ()
    morphometry: Morphometry = field(default_factory=Morphometry)
    grading: Grading = field(default_factory=Grading)
    densitometry: Densitometry = field(default_factory=Densitometry)
    change: Change | None = None
    review: Review | None = None
    level_confidence: float | None = None  # the probability that `level` is right; None for the sacrum
    mask_quality: float | None = None  # the probability that the measured mask has the bone's heights
    mask_repaired: bool = False  # the measurements are of a repaired mask
    possible_fracture: bool = False  # it is not assessed because of its mask, but the body looks collapsed
    mask_mm3: float | None = None  # of `mask`, before any repair
    mask: VertebraMask | None = field(default=None, compare=False, repr=False)  # not stored in results.json
    repaired_mask: VertebraMask | None = field(default=None, compare=False, repr=False)  # not stored in results.json
    surfaces: Surfaces | None = field(default=None, compare=False, repr=False)  # not stored in results.json

    heights_mm = _PartField[Heights]()
    expected_heights_mm = _PartField[Heights]()
    lowest_height_mm = _PartField[float]()
    reference_height_mm = _PartField[float]()
    height_loss = _PartField[float]()
    measured_height_loss = _PartField[float]()
    wedge_deg = _PartField[float]()
    retropulsion_mm = _PartField[float]()
    canal_mm = _PartField[float]()
    canal_narrowing = _PartField[float]()
    canal_lines = _PartField[CanalLines]()
    body = _PartField[Body]()
    expected_mm = _PartField[np.ndarray]()
    slice_mm = _PartField[float]()
    arch = _PartField[str]()
    probability = _PartField[float]()
    probability_range = _PartField[Interval]()
    shape_probability = _PartField[float]()
    fractured = _PartField[bool]()
    grade = _PartField[int]()
    shape = _PartField[Shape]()
    endplate = _PartField[Endplate]()
    side = _PartField[Side]()
    embedding = _PartField[np.ndarray]()
    density_hu = _PartField[float]()
    foreign_material = _PartField[bool]()

    @property
    def measured_mask(self) -> VertebraMask | None:
        """The mask that the measurements are of: the repaired one, or else the user's."""
        return self.repaired_mask or self.mask

    @property
    def is_possible_fracture(self) -> bool:
        """Whether it is a `possible_fracture` on which the reader has not decided."""
        return self.possible_fracture and not self.is_reader_graded

    @property
    def status(self) -> Literal["assessed", "not_assessed"]:
        return "assessed" if self.reason is None else "not_assessed"

    @property
    def reason_code(self) -> str | None:
        return self.reason.code if self.reason else None

    @property
    def doubt_codes(self) -> tuple[str, ...]:
        return tuple(doubt.code for doubt in self.doubts)

    @property
    def lowest(self) -> LowestHeight | None:
        """The position on `body` of the lowest height and its reference."""
        if not (self.body and self.lowest_height_mm and self.reference_height_mm) or self.expected_mm is None:
            return None
        return locate_height(self.body, self.expected_mm, self.lowest_height_mm, self.reference_height_mm)

    @property
    def grade_by_loss(self) -> int | None:
        """The grade whose Genant range contains the height loss."""
        return None if self.height_loss is None else bisect_right(GENANT_CUT_POINTS, self.height_loss)

    @property
    def borderline(self) -> bool | None:
        """Whether the model's grade differs from `grade_by_loss`."""
        return None if self.height_loss is None else self.grade != self.grade_by_loss

    @property
    def name(self) -> str:
        """The reader's name for the level, or else the segmentation's."""
        return (self.review and self.review.level) or self.level

    @property
    def is_level_uncertain(self) -> bool:
        """Whether `level_confidence` is low, and the reader has not named the level."""
        is_low = self.level_confidence is not None and self.level_confidence < MIN_CERTAIN_LEVEL_CONFIDENCE
        return is_low and not (self.review and self.review.level)

    @property
    def reader_grade(self) -> int | None:
        return self.review.grade if self.review and not self.review.deformity else None

    @property
    def is_deformity(self) -> bool:
        """Whether the reader attributes the height loss to a cause other than a fracture."""
        return bool(self.review and self.review.deformity)

    @property
    def is_reader_graded(self) -> bool:
        return self.is_deformity or self.reader_grade is not None

    @property
    def is_added(self) -> bool:
        """Whether the reader added this vertebra, which the mask lacks."""
        return self.reason is Reason.NOT_IN_MASK

    @property
    def is_decided(self) -> bool:
        """Whether the reader has graded it, or declared it ungradable."""
        return self.is_reader_graded or bool(self.review and self.review.ungradable)

    @property
    def is_overruled(self) -> bool:
        """Whether the reader has decided on it, other than by confirming the model's grade."""
        return self.is_decided and (self.reader_grade is None or self.reader_grade != self.grade)

    @property
    def is_annotated(self) -> bool:
        """Whether the reader has measured it, or noted its acuity or free text."""
        return bool(self.review and (self.review.heights or self.review.acuity or self.review.note))

    @property
    def reader_morphometry(self) -> ReaderMorphometry | None:
        """The reader's own measurements, or None without any."""
        if not (self.review and self.review.heights):
            return None
        heights_mm: dict[str, float] = {height.site: height.height_mm for height in self.review.heights}
        lowest_mm = heights_mm.get("lowest", self.lowest_height_mm)
        reference_mm = heights_mm.get("reference", self.reference_height_mm)
        if heights_mm.keys().isdisjoint({"lowest", "reference"}) or lowest_mm is None or not reference_mm:
            return ReaderMorphometry(**heights_mm)
        return ReaderMorphometry(**heights_mm, height_loss=round(max(0.0, 1 - lowest_mm / reference_mm), 4))

    @property
    def effective_grade(self) -> int | None:
        """The reader's grade, or else the model's. None for a deformity and for an ungraded vertebra."""
        return self.reader_grade if self.is_reader_graded else self.grade

    @property
    def effective_shape(self) -> Shape | None:
        """The reader's shape, or else the model's."""
        return (self.review and self.review.shape) or self.shape

    @property
    def is_fracture(self) -> bool:
        """Whether the effective grade is 2 or 3, the reader gave grade 1, or the vertebra `has_progressed`."""
        return self.effective_grade in (2, 3) or self.reader_grade == 1 or self.has_progressed

    @property
    def has_progressed(self) -> bool:
        """Whether it is new or worsened since the prior scan, and the reader has not rejected the fracture."""
        is_rejected = self.is_deformity or self.reader_grade == 0
        return bool(self.change and self.change.status in ("new", "worsened")) and not is_rejected

    @property
    def has_retropulsion(self) -> bool:
        """Whether the posterior wall protrudes enough to make a fracture a likely burst."""
        return (self.retropulsion_mm or 0.0) >= BURST_RETROPULSION_MM

    @property
    def is_flagged(self) -> bool:
        """Whether the model or the reader found height loss of any grade."""
        return bool(self.grade or self.effective_grade or self.is_deformity or self.has_progressed)

    @property
    def is_notable(self) -> bool:
        """Whether it gets its own figure and paragraph in the report."""
        return self.is_flagged or bool(self.borderline) or self.has_retropulsion

    def with_values(self, **values: Any) -> "Finding":
        """Return a copy with these fields replaced, whether they belong to the finding or to one of its parts."""
        changes = {name: value for name, value in values.items() if name not in _PART_OF_FIELD}
        for name in values.keys() - changes.keys():
            part = _PART_OF_FIELD[name]
            changes[part] = replace(changes.get(part, getattr(self, part)), **{name: values[name]})
        return replace(self, **changes)

    def with_review(self, **changes: Any) -> "Finding":
        """Return a copy with these fields of the reader's `Review` replaced."""
        review = replace(self.review or Review(), **changes)
        return replace(self, review=None if review == Review() else review)

    def has_same_mask(self, other: "Finding") -> bool:
        """Return whether both findings come from the same voxels, so that a review of one applies to the other."""
        if self.mask_mm3 is None or other.mask_mm3 is None:  # release 0.1.0 stored no volume
            is_match = self.level == other.level
        else:
            is_match = math.isclose(self.mask_mm3, other.mask_mm3, rel_tol=1e-6, abs_tol=0.11)  # both are rounded
        return is_match and math.dist(self.center_ras, other.center_ras) < CENTER_TOLERANCE_MM
