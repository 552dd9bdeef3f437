"""The mesh filters equal those of ndimage."""

import numpy as np
import pytest
from scipy import ndimage

from vertebra_fracture.morphometry import fill_holes
from vertebra_fracture.outputs.filters import FILTER_PADDING, blur_voxels, compute_ridge_values, erode_voxels

INTERIOR = (slice(FILTER_PADDING, -FILTER_PADDING),) * 3


@pytest.fixture(params=[(9, 12, 15), (1, 7, 2)])
def voxels(request):
    return np.pad(np.random.default_rng(0).random(request.param, np.float32), FILTER_PADDING)


def test_blur(voxels):
    stack = np.stack([voxels + 1, voxels**2])
    expected = ndimage.gaussian_filter(stack, 0.7, radius=2, axes=(1, 2, 3))
    np.testing.assert_allclose(blur_voxels(stack, 0.7, 2), expected, atol=1e-6)


def test_ridge_values(voxels):
    expected = ndimage.uniform_filter(ndimage.maximum_filter(voxels, 7), 3)
    np.testing.assert_allclose(compute_ridge_values(voxels)[INTERIOR], expected[INTERIOR], atol=1e-6)


def test_erosion(voxels):
    footprint = np.isin(((np.indices((5, 5, 5)) - 2) ** 2).sum(0), (0, 3, 4))
    np.testing.assert_array_equal(erode_voxels(voxels), ndimage.minimum_filter(voxels, footprint=footprint))


@pytest.mark.parametrize("threshold", [0, 0.2, 0.4, 0.7, 1])
def test_hole_filling(voxels, threshold):
    np.testing.assert_array_equal(fill_holes(voxels > threshold), ndimage.binary_fill_holes(voxels > threshold))
