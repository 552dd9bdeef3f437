"""The result of measuring one vertebra."""

from dataclasses import dataclass

import numpy as np

from ..core import Doubt, Point, Reason, VertebraMask
from .sample import Sample


@dataclass(frozen=True, eq=False)
class Vertebra:
    """A measured vertebra. Exactly one of `sample` and `reason` is set."""

    mask: VertebraMask
    center_ras: Point
    reason: Reason | None  # why it is not assessed
    sample: Sample | None = None
    doubts: tuple[Doubt, ...] = ()


def to_point(point_ras: np.ndarray) -> Point:
    """Convert an array (3,) to a tuple of Python floats."""
    x, y, z = point_ras.tolist()
    return x, y, z
