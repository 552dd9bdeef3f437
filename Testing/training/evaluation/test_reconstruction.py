from dataclasses import replace

import numpy as np
import pytest

import graded_phantoms as phantoms
from vertebra_fracture_train.data.dataset import write_dataset
from vertebra_fracture_train.evaluation.reconstruction import (
    AverageShapes,
    compute_average_shape,
    compute_symmetric_distance_mm,
)


def sample_sphere(radius_mm, count=3000):
    points = np.random.default_rng(radius_mm).normal(size=(count, 3))
    return radius_mm * points / np.linalg.norm(points, axis=1, keepdims=True)


def test_distance_counts_both_directions():
    assert compute_symmetric_distance_mm(np.zeros((1, 3)), np.array([[1.0, 0, 0], [5, 0, 0]])) == (1 + 3) / 2


def test_the_average_of_spheres_is_the_sphere_between():
    radii_mm = np.linalg.norm(
        compute_average_shape([sample_sphere(10), sample_sphere(11), sample_sphere(18)], 300), axis=1
    )
    assert np.median(radii_mm) == pytest.approx(13, abs=0.3)


def test_a_patient_is_excluded_from_their_own_baseline(tmp_path):
    record, sample, _ = phantoms.create_entries("a")[0]
    entries = [
        (replace(record, patient=name), replace(sample, points_mm=sample_sphere(radius)), None)
        for name, radius in [("a", 10), ("b", 20)]
    ]
    shapes = AverageShapes([write_dataset(tmp_path, entries)])
    for patient, expected_radius_mm in [("a", 20), ("b", 10)]:
        average_mm = shapes.get_average(patient, record.level, sample.has_arch, 300)
        assert np.linalg.norm(average_mm, axis=1) == pytest.approx(expected_radius_mm, abs=0.5)
    assert shapes.get_average("a", "T1", sample.has_arch, 300) is None
