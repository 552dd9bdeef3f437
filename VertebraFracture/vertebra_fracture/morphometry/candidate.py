"""The measurements of one vertebra before quality control."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core import Body, Frame, Volume
from .hull import Hull
from .norms import Norm
from .solid import Facets, Solid

BODY_RADIUS_FRACTION = 0.7  # of the norm's width or depth
BODY_MARGIN_MM = 2
MAX_NEIGHBOR_DISTANCE_MM = 25  # labels farther from the body's center are ignored


@dataclass(frozen=True, eq=False)
class Neighbor:
    """Another vertebra of the scan."""

    label: Volume  # bool, including small components, which may be the candidate's bone
    solid: Solid
    center_ras: np.ndarray  # the approximate center of its body


@dataclass(frozen=True, eq=False)
class Candidate:
    """A thoracic or lumbar vertebra and its context. `body` is None if no body could be traced."""

    solid: Solid
    neighbors: Sequence[Neighbor]
    hull: Hull  # of all the scan's vertebrae
    norm: Norm  # of its level, scaled to the patient
    patient_scale: float  # relative to the stored norms
    initial_frame: Frame
    column_up: np.ndarray | None  # None for an isolated vertebra
    has_arch: bool
    scan_lacks_arches: bool
    body: Body | None

    @property
    def is_alone(self) -> bool:
        """Whether the scan has no other vertebra to define the column's direction."""
        return self.column_up is None

    @property
    def up(self) -> np.ndarray:
        """The column's superior direction if known, otherwise the body's."""
        return self.initial_frame.axes_ras[2] if self.column_up is None else self.column_up

    @cached_property
    def slice_mm(self) -> float:
        """The mask's voxel spacing along the column."""
        return float(np.abs(self.up @ self.solid.mask.ijk_to_ras[:3, :3]).max())

    @cached_property
    def body_facet_mask(self) -> np.ndarray:
        """Which of the solid's facets lie within the body's radius. Available even if `body` is None."""
        diameter_mm = max(self.norm.width_mm, self.norm.depth_mm)
        radius_mm = BODY_RADIUS_FRACTION * diameter_mm + BODY_MARGIN_MM * self.patient_scale
        return self.solid.facets.compute_distances_mm(self.initial_frame.center_ras) < radius_mm

    @cached_property
    def body_facets(self) -> Facets:
        """The surface facets within the body's radius."""
        return self.solid.facets[self.body_facet_mask]

    @cached_property
    def _nearby_labels(self) -> list[Volume]:
        center_ras, labels = self.initial_frame.center_ras, [neighbor.label for neighbor in self.neighbors]
        bounds_ras = np.reshape([label.bounds_ras for label in labels], (-1, 2, 3))
        distances_mm = np.abs(center_ras - center_ras.clip(bounds_ras[:, 0], bounds_ras[:, 1])).max(1)
        return [labels[i] for i in np.flatnonzero(distances_mm < MAX_NEIGHBOR_DISTANCE_MM)]

    def is_in_neighbor(self, points_ras: np.ndarray) -> np.ndarray:
        """Return whether another vertebra's label covers `points_ras` (..., 3), which must be in or near the body."""
        is_covered = np.zeros(points_ras.shape[:-1], bool)
        for label in self._nearby_labels:
            is_covered |= label.contains(points_ras)
        return is_covered
