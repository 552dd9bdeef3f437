import pytest
import torch
from torch.nn import functional

import direct_forms as direct
from vertebra_fracture.models.networks.splat import render_cropped_patch, render_patches, splat_values

SHAPE = (12, 8, 10)


def sample_points_and_values(low, high, count=40):
    generator = torch.Generator().manual_seed(0)
    points = low + (high - low) * torch.rand(3, count, 3, generator=generator, dtype=torch.float64)
    return points.requires_grad_(), torch.rand(2, count, generator=generator, dtype=torch.float64, requires_grad=True)


def test_splat_is_the_adjoint_of_grid_sample():
    points, values = sample_points_and_values(-1.3, 1.3)
    volume = torch.randn(3, 2, *SHAPE, dtype=torch.float64, generator=torch.Generator().manual_seed(1))
    sampled = functional.grid_sample(volume, points.flip(2)[:, :, None, None], align_corners=False)
    splatted = splat_values(((points + 1) * torch.tensor(SHAPE) - 1) / 2, values, SHAPE).transpose(0, 1)
    torch.testing.assert_close((splatted * volume).sum(), (sampled[..., 0, 0] * values).sum())
    torch.testing.assert_close(splatted, direct.splat_values(points, values.expand(3, -1, -1), SHAPE))


def test_splat_passes_gradcheck():
    assert torch.autograd.gradcheck(
        lambda *inputs: splat_values(*inputs, (4, 3, 5)), sample_points_and_values(-1, 5, 5)
    )


def test_rendering_passes_gradcheck():
    inputs = sample_points_and_values(-1.2, 1.2, 4)
    assert torch.autograd.gradcheck(lambda points, values: render_patches(points, values[0], (4, 3, 5), 0.001), inputs)


@pytest.mark.parametrize("extent", [(-1.3, 1.3), (-0.05, 0.05), (0.8, 1.2), (-1.2, -0.9), (3, 4), (-4, -3)])
def test_rendering_and_its_gradients_equal_the_direct_form(extent):
    shape = (24, 16, 20)
    points, values = sample_points_and_values(*extent)
    actual, expected = (
        render_patches(points, values[0], shape, 0.001),
        direct.render_patches(points, values[0], shape, 0.001),
    )
    torch.testing.assert_close(actual, expected)
    box, origin = render_cropped_patch(points[0], values[0], shape, 0.001)
    padded = torch.zeros_like(actual[0])
    padded[tuple(slice(start, start + size) for start, size in zip(origin, box.shape, strict=True))] = box
    torch.testing.assert_close(padded, expected[0])
    output_gradient = torch.randn(3, *shape, dtype=torch.float64, generator=torch.Generator().manual_seed(2))
    torch.testing.assert_close(
        *(torch.autograd.grad(patch, (points, values), output_gradient) for patch in (actual, expected))
    )
