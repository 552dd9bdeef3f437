"""The stages of the built-in segmenter, on inputs with known results."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from scipy import ndimage

from vertebra_fracture.core import InputError, Volume
from vertebra_fracture.ct.builtin import Output, create_network, load_network, prediction, serialize_network
from vertebra_fracture.ct.builtin.instances import extract_instances
from vertebra_fracture.ct.builtin.network import FORMAT_NAME
from vertebra_fracture.ct.builtin.resampling import create_subgrid, resample_onto
from vertebra_fracture.models import fuse_for_inference

GRID = Volume(np.zeros((90, 60, 90), bool), np.diag([1.5, 1.5, 1.5, 1]))


def create_prediction(body_starts, arch_boxes=()):
    """Return the output for bodies of 20 x 20 x 14 voxels, and for arches, given as index boxes."""
    probabilities = np.zeros((len(Output), *GRID.voxels.shape), np.float16)
    for x, y, z in body_starts:
        probabilities[: Output.CORE, x : x + 20, y : y + 20, z : z + 14] = 1
        probabilities[Output.CORE, x + 5 : x + 15, y + 5 : y + 15, z + 4 : z + 10] = 1
    for box in arch_boxes:
        probabilities[Output.VERTEBRA][box] = 1
    return prediction.ColumnPrediction(GRID, probabilities, np.zeros(GRID.voxels.shape, np.float16))


@pytest.mark.parametrize("spacing_mm", [(0.5, 0.5, 0.75), (1.5, 0.75, 4.5)])
def test_resampling_keeps_the_position_of_a_linear_image(spacing_mm):
    shape = (np.array([45, 45, 45]) / spacing_mm).astype(int)
    source = Volume(np.zeros(shape), np.diag([*spacing_mm, 1]))
    gradient = np.array([1.0, -2.0, 3.0])
    values = source.to_ras(np.moveaxis(np.indices(shape), 0, -1)) @ gradient
    source = Volume(np.asfortranarray(values[::-1])[::-1], source.ijk_to_ras)  # a view, as after reorientation
    grid = create_subgrid(source, shape // 4, 3 * shape // 4, 1.5)
    expected = grid.to_ras(np.moveaxis(np.indices(grid.voxels.shape), 0, -1)) @ gradient
    np.testing.assert_allclose(resample_onto(source, grid), expected, atol=1e-3)


def test_tiles_join_to_the_whole_image(monkeypatch):
    monkeypatch.setattr(prediction, "TILE_VOXELS", 1)
    ct, fractions = Volume(np.random.default_rng(0).integers(0, 99, GRID.voxels.shape), GRID.ijk_to_ras), []
    joined = prediction._predict_tiles(lambda tile_hu: tile_hu[None], ct, GRID, fractions.append)
    np.testing.assert_allclose(joined[0], ct.voxels, atol=0.01)
    assert len(fractions) == 3


def test_a_body_beside_the_column_is_dropped_and_a_missed_body_leaves_a_gap():
    instances = extract_instances(create_prediction([(5, 30, 70), (5, 30, 52), (5, 30, 16), (68, 30, 34)]), GRID)
    assert [instance.center_ras[2] / 1.5 for instance in instances] == [76.5, 58.5, 22.5]
    assert all(instance.volume.voxels.sum() == 20 * 20 * 14 for instance in instances)


def test_an_arch_follows_its_pedicle_and_not_the_nearest_body():
    upper_arch = [np.s_[10:16, 8:30, 52:58], np.s_[10:16, 8:14, 36:58]]
    lower_arch = [np.s_[10:16, 14:30, 36:42]]
    output = create_prediction([(5, 30, 50), (5, 30, 32)], upper_arch + lower_arch)
    output.probabilities[Output.CONTACT, 10:16, 12:16, 36:42] = 1
    upper, lower = (instance.volume for instance in extract_instances(output, GRID))
    joint_ras = GRID.to_ras(np.array([[12, 9, 38], [12, 20, 38]]))
    assert upper.contains(joint_ras).tolist() == [True, False]
    assert lower.contains(joint_ras).tolist() == [False, True]


@pytest.mark.parametrize(("second_start", "expected_count"), [((25, 30, 30), 1), ((5, 30, 44), 2)])
def test_touching_parts_are_one_body_side_by_side_and_two_when_stacked(second_start, expected_count):
    instances = extract_instances(create_prediction([(5, 30, 30), second_start]), GRID)
    assert len(instances) == expected_count
    assert sum(instance.volume.voxels.sum() for instance in instances) == 2 * 20 * 20 * 14


def test_a_blurred_or_disputed_outline_scores_as_less_certain():
    output = create_prediction([(5, 30, 60), (5, 30, 36), (5, 30, 12)])
    body = output.probabilities[Output.BODY]
    body[:, :, 30:56] = ndimage.gaussian_filter(body[:, :, 30:56].astype(float), 1.5)
    output.disagreement[5:25, 30:50, 12:19] = 1
    sharp, blurred, disputed = extract_instances(output, GRID)
    assert sharp.ambiguity_mm == sharp.disagreement_mm == 0
    assert blurred.ambiguity_mm > 1
    assert disputed.disagreement_mm > 2


def test_a_weights_file_restores_the_network_and_fusion_keeps_its_output(tmp_path):
    torch.manual_seed(0)
    network, volumes = create_network((4, 6)), torch.randn(2, 3, 8, 8, 8)
    network(3 * volumes)  # updates the running statistics
    (path := tmp_path / "weights.safetensors").write_bytes(serialize_network(network, {"ct_count": 3}))
    restored, provenance = load_network(path)
    assert provenance == {"ct_count": 3}
    torch.testing.assert_close(fuse_for_inference(restored)(volumes), network.eval()(volumes), atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [({}, "not a valid segmenter weights file"), ({FORMAT_NAME: json.dumps({"version": 99})}, "format version 99")],
)
def test_a_foreign_or_newer_weights_file_is_rejected(tmp_path, metadata, message):
    save_file({"weight": torch.zeros(1)}, tmp_path / "weights.safetensors", metadata)
    with pytest.raises(InputError, match=message):
        load_network(tmp_path / "weights.safetensors")
