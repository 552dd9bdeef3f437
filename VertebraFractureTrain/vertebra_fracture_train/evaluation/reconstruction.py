"""The reconstruction error of key points, and its baseline: the average shape of each level."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
from scipy.spatial import KDTree

from ..data import Dataset

GROUP_COUNT = 5  # of patients; a vertebra's baseline averages the other groups
MAX_SURFACE_COUNT = 16  # in one average
MAX_SURFACE_POINT_COUNT = 4000
ITERATION_COUNT = 3


def compute_symmetric_distance_mm(first_mm: np.ndarray, second_mm: np.ndarray) -> float:
    """Return the mean distance to the other cloud's nearest point, averaged over both directions."""
    forward_mm, backward_mm = KDTree(second_mm).query(first_mm)[0], KDTree(first_mm).query(second_mm)[0]
    return float(forward_mm.mean() + backward_mm.mean()) / 2


def compute_average_shape(surfaces_mm: Sequence[np.ndarray], point_count: int) -> np.ndarray:
    """Return points (point_count, 3) that minimize the Chamfer distance to all surfaces, starting at the median one."""
    rng = np.random.default_rng(0)
    median_mm = sorted(surfaces_mm, key=len)[len(surfaces_mm) // 2]
    points_mm = rng.choice(median_mm, point_count, replace=point_count > len(median_mm))
    trees = [KDTree(rng.permutation(surface_mm)[:MAX_SURFACE_POINT_COUNT]) for surface_mm in surfaces_mm]
    for _ in range(ITERATION_COUNT):
        total_mm, weights, average_tree = np.zeros((point_count, 3)), np.zeros(point_count), KDTree(points_mm)
        for tree in trees:
            nearest_indices = average_tree.query(tree.data)[1]
            total_mm += tree.data[tree.query(points_mm)[1]] / point_count
            np.add.at(total_mm, nearest_indices, tree.data / tree.n)
            weights += 1 / point_count + np.bincount(nearest_indices, minlength=point_count) / tree.n
        points_mm = total_mm / weights[:, None]
    return points_mm


class AverageShapes:
    """Each level's average shape in the body frame, computed from other patients' true surfaces without any model."""

    def __init__(self, datasets: Sequence[Dataset]) -> None:
        self._datasets = [dataset.select_assessed() for dataset in datasets]
        patients = sorted({patient for dataset in datasets for patient in dataset.patients})
        self._groups = {patient: i % GROUP_COUNT for i, patient in enumerate(patients)}
        self._averages: dict[tuple[str, bool, int, int], np.ndarray | None] = {}

    def get_average(self, patient: str, level: str, has_arch: bool, point_count: int) -> np.ndarray | None:
        """Return the average (point_count, 3) of unfractured vertebrae outside the patient's group, or None."""
        key = (level, has_arch, self._groups[patient], point_count)
        if key not in self._averages:
            self._averages[key] = self._compute_average(*key)
        return self._averages[key]

    def _compute_average(self, level: str, has_arch: bool, group: int, point_count: int) -> np.ndarray | None:
        candidates = [
            (dataset, i)
            for dataset in self._datasets
            for i, record in enumerate(dataset.records)
            if record.level == level and self._groups[record.patient] != group and not record.grade
        ]
        np.random.default_rng(0).shuffle(candidates)
        samples = (dataset.read_sample(index) for dataset, index in candidates)
        matching_mm = (sample.points_mm for sample in samples if sample.has_arch == has_arch)
        surfaces_mm = list(islice(matching_mm, MAX_SURFACE_COUNT))
        return compute_average_shape(surfaces_mm, point_count) if surfaces_mm else None
