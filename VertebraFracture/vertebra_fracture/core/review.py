"""What a reader adds to a study. It is stored beside the model's findings and never replaces them."""

from dataclasses import dataclass
from typing import Literal

from .finding_parts import Line, Shape

Acuity = Literal["acute", "chronic", "suspected pathological"]
HeightSite = Literal["anterior", "middle", "posterior", "lowest", "reference"]


@dataclass(frozen=True)
class ReaderHeight:
    """A height that the reader measured with a ruler."""

    site: HeightSite
    height_mm: float
    ends_ras: Line


@dataclass(frozen=True)
class Review:
    """The reader's decision on one vertebra."""

    grade: int | None = None
    deformity: bool = False  # "deformity, not fracture"
    level: str | None = None  # the reader's name for the level
    shape: Shape | None = None
    ungradable: bool = False
    heights: tuple[ReaderHeight, ...] = ()  # at most one per site
    acuity: Acuity | None = None
    note: str = ""


@dataclass(frozen=True)
class ReaderMorphometry:
    """The reader's heights by site, in millimetres. None where the reader has not measured."""

    anterior: float | None = None
    middle: float | None = None
    posterior: float | None = None
    lowest: float | None = None
    reference: float | None = None
    height_loss: float | None = None  # if the reader moved only one of its two rulers, the other is the model's


@dataclass(frozen=True)
class Signature:
    """A reader's approval of a study. Any later change of its findings or decisions removes it."""

    reader: str
    time: str  # ISO 8601, with the UTC offset
