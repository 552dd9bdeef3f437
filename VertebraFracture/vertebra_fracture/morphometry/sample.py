"""The network input for one vertebra, shared by training and analysis."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core import Body

NEIGHBORS_PER_SIDE = 3


@dataclass(frozen=True, eq=False)
class Sample:
    """One vertebra that can be assessed."""

    level: str
    body: Body
    points_mm: np.ndarray  # (N, 3) float32: the whole vertebra's surface in the body's frame, about 1 mm apart
    expected_mm: np.ndarray  # (ACROSS, ALONG): the heights that this body would have if unfractured
    has_arch: bool
    slice_mm: float  # the mask's voxel spacing along the column
    collapse_score: float | None = None  # the repair network's probability that the body lost a quarter of its height
    # The scan's nearest assessed vertebrae in cranial-to-caudal order. Their own `above` and `below` are empty.
    above: tuple["Sample", ...] = ()
    below: tuple["Sample", ...] = ()


def link_samples(samples: Sequence[Sample]) -> list[Sample]:
    """Return one scan's `samples`, in cranial-to-caudal order, each with its neighbors attached."""
    return [attach_neighbors(samples, index) for index in range(len(samples))]


def attach_neighbors(samples: Sequence[Sample], index: int) -> Sample:
    """Return `samples[index]` with up to NEIGHBORS_PER_SIDE samples attached above and below."""
    above = samples[max(index - NEIGHBORS_PER_SIDE, 0) : index]
    below = samples[index + 1 : index + 1 + NEIGHBORS_PER_SIDE]
    return replace(samples[index], above=tuple(above), below=tuple(below))
