import numpy as np
import pytest
import torch
from torch.nn import functional

import direct_forms as direct
from vertebra_fracture.models.networks.grid import VERTEBRA_GRID as GRID
from vertebra_fracture.models.networks.inputs import ImageInputs, NetworkInputs
from vertebra_fracture.models.networks.patch import compute_target_patches, voxelize_surfaces
from vertebra_fracture.models.networks.transfer import create_tensor
from vertebra_fracture_train.common.presets import VOLUME_LOSSES
from vertebra_fracture_train.engine.augmentation import apply_affines, apply_collapses, sample_affine
from vertebra_fracture_train.engine.losses import compute_chamfer_loss, compute_volume_loss


@pytest.fixture(autouse=True)
def torch_seed():
    torch.manual_seed(0)


def test_chamfer_and_its_gradients_equal_the_dense_matrix():
    clouds = [torch.randn(2, count, 3, dtype=torch.float64, requires_grad=True) for count in (300, 200)]
    actual, expected = compute_chamfer_loss(*clouds), direct.compute_chamfer_loss(*clouds)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(actual, clouds), torch.autograd.grad(expected, clouds))


def test_the_target_equals_the_direct_form():
    points_mm = 30 * torch.randn(2, 5000, 3)
    torch.testing.assert_close(
        compute_target_patches(points_mm, GRID), direct.compute_target_patches(voxelize_surfaces(points_mm, GRID))
    )


def test_volume_losses_have_their_standard_values():
    patch, target = 0.05 + 0.9 * torch.rand(1, 20, 20, 20), (torch.rand(1, 20, 20, 20) > 0.7).float()
    entropy = functional.binary_cross_entropy(patch, target, reduction="none")
    expected = {
        "smooth-l1": direct.compute_smooth_l1_loss(patch, target),
        "bce": entropy.mean(),
        "focal": ((1 - (-entropy).exp()) ** 2 * entropy).mean(),
        "dice": 1 - 2 * (patch * target).sum() / (patch + target).sum(),
    }
    actual = {name: compute_volume_loss(name, patch, target) for name in VOLUME_LOSSES}
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=0)


@pytest.mark.parametrize("name", VOLUME_LOSSES)
def test_volume_losses_have_a_negative_gradient_at_an_empty_patch(name):
    patch, target = torch.zeros(4, 4, 4, requires_grad=True), torch.full((4, 4, 4), 0.7)
    compute_volume_loss(name, patch, target).backward()
    assert ((patch.grad < 0) & patch.grad.isfinite()).all()


def test_moving_the_points_equals_moving_the_volume():
    points_mm = torch.tensor([25.0, -50.0, 15.0]) + 2 * torch.randn(1, 3000, 3)
    affines = np.eye(4) + 4 * (sample_affine(np.random.default_rng(0))[None] - np.eye(4))
    patches = voxelize_surfaces(points_mm, GRID)
    sources = create_tensor(np.linalg.inv(affines)[:, [2, 1, 0, 3]][:, :, [2, 1, 0, 3]])
    resampled = apply_affines(ImageInputs(points_mm, None, None, patches), sources, GRID).patches_hu
    voxelized = voxelize_surfaces(
        apply_affines(NetworkInputs(points_mm, None, None), create_tensor(affines), GRID).points_mm, GRID
    )
    before, by_volume, by_points = (
        np.average(np.indices(GRID.shape).reshape(3, -1), axis=1, weights=voxels.flatten())
        for voxels in (patches, resampled, voxelized)
    )
    assert np.linalg.norm(by_points - by_volume) < 0.3 < 3 < np.linalg.norm(by_points - before)


def test_a_simulated_collapse_lowers_the_body_and_leaves_the_arch(phantom_dataset):
    sample = phantom_dataset.read_sample(0)
    points_mm = torch.tensor(sample.points_mm)
    inputs = NetworkInputs(points_mm[None], None, torch.tensor([[sample.body.width_mm, sample.body.depth_mm, 25.0]]))
    collapsed_mm = apply_collapses(inputs, torch.tensor([[0.3, 0.1, 0.05, 0, 0, -0.2]]))[0]
    body, arch = points_mm[:, 1] > 0, points_mm[:, 1] < -sample.body.depth_mm
    assert collapsed_mm[body, 2].std() < 0.9 * points_mm[body, 2].std()
    assert (collapsed_mm - points_mm)[arch].std(dim=0).max() < 1e-4
