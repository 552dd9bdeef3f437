from copy import deepcopy

import pytest
import torch

import direct_forms as direct
from vertebra_fracture.models.networks.classifiers import MlpClassifier
from vertebra_fracture.models.networks.conv_encoder import ConvEncoder
from vertebra_fracture.models.networks.decoders import ConvDecoder, PointDecoder, ShapeDecoder
from vertebra_fracture.models.networks.graph_encoder import EdgeConv, GraphEncoder, find_nearest_neighbors
from vertebra_fracture.models.networks.grid import VERTEBRA_GRID as GRID
from vertebra_fracture.models.networks.point_encoder import PointEncoder


@pytest.fixture(autouse=True)
def torch_seed():
    torch.manual_seed(0)


def build_pbshape():
    return ShapeDecoder(GRID, PointDecoder(GRID, 1920), torch.zeros(1920))


@pytest.mark.parametrize(
    ("build", "count"),
    [
        (lambda: ConvEncoder(GRID.shape), 6_949_808),
        (PointEncoder, 2_803_904),
        (GraphEncoder, 4_556_160),
        (lambda: ConvDecoder(GRID), 155_337),
        (lambda: PointDecoder(GRID, 3840), 62_307),
        (build_pbshape, 62_243 + 1920),  # Table 1 leaves out the values
        (lambda: MlpClassifier(2048), 541_122),
    ],
)
def test_parameter_counts_match_table_1(build, count):
    assert sum(parameter.numel() for parameter in build().parameters()) == count


@torch.no_grad()
def test_blocks_have_the_papers_shapes():
    embedding = ConvEncoder(GRID.shape)(torch.rand(1, 96, 64, 80))
    assert embedding.shape == (1, 2048)
    assert ConvDecoder(GRID).decode_patches(embedding).shape == (1, 96, 64, 80)
    assert PointDecoder(GRID, 3840).decode_points_mm(embedding).shape == (1, 3840, 3)
    assert build_pbshape().decode_points_mm(embedding).shape == (1, 1920, 3)
    assert build_pbshape().decode_patches(embedding).shape == (1, 96, 64, 80)


def assert_same_with_gradients(module, optimized, reference, *inputs):
    """Assert equal outputs, gradients and running statistics, with the same dropout seed."""
    results = []
    for forward in (optimized, reference):
        copy = deepcopy(module)
        torch.manual_seed(1)
        output = forward(copy, *inputs)
        differentiable = [*copy.parameters(), *(tensor for tensor in inputs if tensor.requires_grad)]
        results.append(
            (output, torch.autograd.grad(output, differentiable, torch.randn(output.shape)), list(copy.buffers()))
        )
    torch.testing.assert_close(*results)


def test_point_encoder_equals_the_direct_form():
    points = torch.rand(3, 200, 3, dtype=torch.float64)
    assert_same_with_gradients(PointEncoder(4).double(), PointEncoder.forward, direct.run_point_encoder, points)


@pytest.mark.parametrize("training", [True, False])
def test_edge_convolution_equals_concatenated_edge_features(training):
    edge = EdgeConv(5, 16).double().train(training)
    for tensor in (edge.norm.weight, edge.norm.bias, edge.norm.running_mean):
        torch.nn.init.normal_(tensor)  # negative gains too
    features = (1 + torch.randn(2, 70, 5, dtype=torch.float64)).requires_grad_()
    assert_same_with_gradients(edge, EdgeConv.forward, direct.run_edge_conv, features, find_nearest_neighbors(features))


def test_graph_encoder_equals_the_direct_form():
    points = torch.rand(3, 100, 3, dtype=torch.float64)
    assert_same_with_gradients(GraphEncoder(4).double(), GraphEncoder.forward, direct.run_graph_encoder, points)


@pytest.mark.parametrize("count", [20, 64, 163, 600])
def test_nearest_neighbors_equal_those_of_the_dense_matrix(count):
    features = torch.randn(2, count, 6, dtype=torch.float64)
    assert torch.equal(
        find_nearest_neighbors(features).sort().values, direct.find_nearest_neighbors(features).sort().values
    )
