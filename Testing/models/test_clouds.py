import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import direct_forms as direct
from vertebra_fracture.core.body import Frame
from vertebra_fracture.core.volume import Volume
from vertebra_fracture.models.networks.clouds import compute_cell_means, sample_farthest_points
from vertebra_fracture.models.networks.grid import VERTEBRA_GRID, create_patch_volume, sample_intensity_patch
from vertebra_fracture.models.networks.patch import convert_mm_to_unit, convert_unit_to_mm, voxelize_surfaces

FRAME = Frame(np.array([10.0, -40.0, 300.0]), Rotation.from_rotvec([0.3, -0.2, 0.5]).as_matrix())


@pytest.fixture(params=["scattered", "on a grid"])
def points(request):
    scattered = np.random.default_rng(0).normal(0, 15, (2000, 3))
    return np.unique(scattered.round(2 if request.param == "scattered" else 0).astype(np.float32), axis=0)


def compute_cells(points):
    return compute_cell_means(torch.tensor(points)[None], torch.full((1, len(points)), 1 / len(points)))[0]


def test_farthest_points_equal_the_plain_loop(points):
    np.testing.assert_array_equal(
        sample_farthest_points(points, 500), direct.sample_farthest_points(torch.tensor(points), 500)
    )


def test_subsampling_is_invariant_to_point_order(points):
    shuffled = np.random.default_rng(1).permutation(points)
    np.testing.assert_array_equal(sample_farthest_points(shuffled, 300), sample_farthest_points(points, 300))
    torch.testing.assert_close(compute_cells(shuffled), compute_cells(points))


def test_a_small_surface_is_repeated(points):
    sampled = sample_farthest_points(points[:50], 120)
    assert sampled.shape == (120, 3)
    assert len(np.unique(sampled, axis=0)) == 50


def test_cells_keep_the_centroid(points):
    cells = compute_cells(points)
    assert cells.shape[1] < len(points)
    np.testing.assert_allclose(cells[:3] @ cells[3], points.mean(axis=0), atol=1e-4)


def test_unit_coordinates_round_trip(points):
    np.testing.assert_allclose(
        convert_unit_to_mm(convert_mm_to_unit(torch.tensor(points), VERTEBRA_GRID), VERTEBRA_GRID), points, atol=1e-4
    )


def test_voxelization_sets_the_containing_voxel_and_ignores_outside_points():
    points_mm = np.array([[31.0, -52.4, 12.0], [0, 500, 0], [-500, 0, 0]])
    patch = create_patch_volume(voxelize_surfaces(torch.tensor(points_mm)[None], VERTEBRA_GRID)[0].numpy(), FRAME)
    np.testing.assert_array_equal(np.argwhere(patch.voxels), patch.to_ijk(FRAME.to_ras(points_mm[:1])).round())


def test_the_intensity_patch_is_aligned_with_the_ct():
    ijk_to_ras = np.diag([2.0, 2.0, 2.0, 1.0])
    ijk_to_ras[:3, 3] = FRAME.center_ras - 20
    ct = Volume(np.broadcast_to(10.0 * np.arange(21), (21, 21, 21)), ijk_to_ras)
    patch = create_patch_volume(sample_intensity_patch(ct, FRAME), FRAME)
    actual = patch.sample(FRAME.center_ras + np.array([[0, 0, 0], [5, 3, 10], [0, 0, -32]]))
    np.testing.assert_allclose(actual, [100, 150, -1000], atol=1)
