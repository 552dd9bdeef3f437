"""The parts of a `Finding`: each is produced by one stage of the analysis."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from .body import Body
from .volume import Volume

Point = tuple[float, float, float]
Line = tuple[Point, Point]
Shape = Literal["wedge", "biconcave", "crush"]
Endplate = Literal["upper", "lower", "both"]
Side = Literal["left", "right"]


@dataclass(frozen=True)
class Heights:
    """Midline heights of a body, in millimetres."""

    anterior: float
    middle: float
    posterior: float


@dataclass(frozen=True)
class Interval:
    low: float
    high: float


@dataclass(frozen=True)
class CanalLines:
    """The lines along which the canal was measured. None where a line cannot be drawn."""

    depth_ras: Line | None = None  # the shortest line from the posterior wall to the lamina
    bulge_ras: Line | None = None  # from `wall_ras` to the most posterior point of this body's wall
    wall_ras: Line | None = None  # joins the posterior walls of the neighbours


@dataclass(frozen=True)
class Morphometry:
    """Measurements on the mask. A prediction never alters them. docs/results.md defines each field."""

    heights_mm: Heights | None = None
    expected_heights_mm: Heights | None = None
    lowest_height_mm: float | None = None
    reference_height_mm: float | None = None
    height_loss: float | None = None
    measured_height_loss: float | None = None  # of the lowest patch of the endplate grid, not of one height
    wedge_deg: float | None = None
    retropulsion_mm: float | None = None
    canal_mm: float | None = None
    canal_narrowing: float | None = None
    canal_lines: CanalLines | None = None
    body: Body | None = field(default=None, compare=False, repr=False)
    expected_mm: np.ndarray | None = field(default=None, compare=False, repr=False)  # shaped like body.heights_mm
    slice_mm: float | None = field(default=None, compare=False, repr=False)  # the mask's spacing along the column
    arch: str | None = field(default=None, compare=False, repr=False)  # an encoded descriptor, for follow-up


@dataclass(frozen=True)
class Grading:
    """The model's prediction."""

    probability: float | None = None  # of Genant grade 2 or 3
    probability_range: Interval | None = None
    shape_probability: float | None = None  # from the shape network alone
    fractured: bool | None = None
    grade: int | None = None
    shape: Shape | None = None  # None for grade 0, as are `endplate` and `side`
    endplate: Endplate | None = None  # the depressed endplate
    side: Side | None = None  # the side with more height loss
    embedding: np.ndarray | None = field(default=None, compare=False, repr=False)  # (E,); not stored


@dataclass(frozen=True)
class Densitometry:
    """Measurements on the CT. None without a usable CT."""

    density_hu: float | None = None
    foreign_material: bool | None = None  # metal or cement


@dataclass(frozen=True, eq=False)
class Surfaces:
    """The network's input points and reconstruction. Parts that its decoder does not produce are None."""

    points_ras: np.ndarray  # (N, 3)
    key_points_ras: np.ndarray | None  # (K, 3)
    key_values: np.ndarray | None  # (K,) in [0, 1]
    render_patch: Callable[[], Volume] | None  # the reconstructed shell: 0 far from the surface, highest on it
    restored_points_ras: np.ndarray | None = None  # (K, 3): the key points before any collapse
