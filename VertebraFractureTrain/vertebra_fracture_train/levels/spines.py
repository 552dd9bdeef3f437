"""Labelled spines as point clouds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from vertebra_fracture import anatomy, inputs, quality
from vertebra_fracture.core import LEVELS, SACRAL, VertebraMask

POOL_POINT_COUNT = 2048  # sampled once from each mask; each variation takes a subset
MIN_VOLUME_FRACTION = 0.45  # of the neighbor's volume; a smaller first or last mask is a fragment


@dataclass(frozen=True, eq=False)
class LabeledSpine:
    """The vertebrae of one scan, from cranial to caudal."""

    patient: str
    levels: tuple[str, ...]
    column: anatomy.Column

    @classmethod
    def from_masks(cls, patient: str, masks: Sequence[VertebraMask]) -> "LabeledSpine":
        """Sample `masks`, without fragments at the ends."""
        masks = sorted((mask for mask in masks if mask.level not in SACRAL), key=lambda mask: LEVELS.index(mask.level))
        clouds = dict(zip((mask.level for mask in masks), quality.sample_clouds(masks, POOL_POINT_COUNT), strict=True))
        for end, neighbor in ((0, 1), (-1, -2)) if len(masks) > 3 else ():
            if clouds[masks[end].level].volume_mm3 < MIN_VOLUME_FRACTION * clouds[masks[neighbor].level].volume_mm3:
                del clouds[masks[end].level]
        return cls(patient, tuple(clouds), anatomy.build_column(list(clouds.values())))

    @cached_property
    def shape_weights(self) -> np.ndarray:
        """The training targets (N, 24), by the most prevalent variant in which the levels are consecutive."""

        def count_levels(variant: anatomy.SpineVariant) -> int:
            return variant.levels.index(self.levels[-1]) - variant.levels.index(self.levels[0])

        variant = min((v for v in anatomy.SPINE_VARIANTS if set(self.levels) <= set(v.levels)), key=count_levels)
        return variant.shape_weights[list(map(variant.levels.index, self.levels))]

    @cached_property
    def pitches_mm(self) -> np.ndarray:
        """The height (N,) of each level with its disc; NaN for a single vertebra."""
        if len(self.levels) == 1:
            return np.array([np.nan])
        distances_mm = np.pad(self.column.distances_mm, 1, "edge")
        return (distances_mm[:-1] + distances_mm[1:]) / 2

    @cached_property
    def walls_mm(self) -> np.ndarray:
        """The distance (N,) from each center to the posterior wall: the first gap behind it, near the midline."""
        walls_mm = []
        for (right_mm, front_mm, _), radius_mm in zip(self.column.points_mm, self.column.radii_mm, strict=True):
            depths_mm = np.sort([0, *-front_mm[(np.abs(right_mm) < 0.2 * radius_mm) & (front_mm < 0)], np.inf])
            walls_mm.append(max(depths_mm[(np.diff(depths_mm) > 0.15 * radius_mm).argmax()], 0.3 * radius_mm))
        return np.array(walls_mm)

    def get_clouds(self, has_arches: bool = True) -> list[anatomy.PointCloud]:
        """Return the unaltered vertebrae, or their bodies."""
        return [
            self.build_cloud(index, points_mm, has_arches | (points_mm[1] > -self.walls_mm[index] - 1))
            for index, points_mm in enumerate(self.column.points_mm)
        ]

    def build_cloud(
        self, index: int, points_mm: np.ndarray, is_retained: np.ndarray, transform: np.ndarray | None = None
    ) -> anatomy.PointCloud:
        """Return the retained points of `points_mm` (3, P), given in the frame of vertebra `index`, as a cloud."""
        transform = np.eye(3) if transform is None else transform
        retained = np.flatnonzero(is_retained | (is_retained.mean() < 0.05))
        selected = retained[np.linspace(0, len(retained) - 1, anatomy.POINT_COUNT).astype(int)]
        points_ras = (transform @ self.column.axes_ras[index].T).astype("f4") @ points_mm.take(selected, axis=1)
        points_ras += (transform @ self.column.centers_ras[index])[:, None]
        volume_mm3 = self.column.volumes_mm3[index] * len(retained) / len(is_retained) * abs(np.linalg.det(transform))
        return anatomy.PointCloud(points_ras.T, volume_mm3)


def read_spines(directories: Sequence[Path], labels: str | Path | None = None) -> list[LabeledSpine]:
    """Read every mask in `directories`. `labels` is a convention or a label table for unnamed label maps."""
    return [
        LabeledSpine.from_masks(inputs.get_patient_key(study.patient), inputs.read_vertebrae(study.mask, labels))
        for directory in directories
        for study in inputs.discover_studies(directory).studies
        if study.mask
    ]
