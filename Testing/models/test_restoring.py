"""The shipped model. Phantoms show that it behaves as designed; they are no evidence about real fractures."""

from copy import deepcopy
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from mask_edits import DEFAULT_LEVELS, load_verse, make_phantom, measure_by_level, resample_masks
from poor_masks import compress_heights, scale_masks
from shared_data import needs_data
from vertebra_fracture.models import DEFAULT_MODEL_PATH, load_model
from vertebra_fracture.models.model_file import read_tensors
from vertebra_fracture.models.networks.restoring.genant_features import compute_genant_features
from vertebra_fracture.models.networks.restoring.pillars import VertebraWindows
from vertebra_fracture.models.networks.transfer import create_tensor
from vertebra_fracture.morphometry.norms import interpolate_norm

get_model = cache(lambda: load_model(device="cpu"))


def get_samples(masks):
    return [vertebra.sample for vertebra in measure_by_level(masks).values() if vertebra.sample]


@cache
def create_samples():
    """Return five samples: L1 is a severe wedge, and L3 moderately biconcave."""
    samples = get_samples(make_phantom(DEFAULT_LEVELS, 1.0, L1=("wedge", 0.5), L3=("biconcave", 0.25)))
    return [replace(sample, collapse_score=None) for sample in samples]


def get_flags(predictions):
    return [prediction.probability >= get_model().identity.threshold for prediction in predictions]


def test_the_collapse_score_corrects_a_moderate_loss_and_not_a_severe_one():
    samples = create_samples()
    low, neutral, high = (
        get_model().predict([replace(sample, collapse_score=score) for sample in samples]) for score in (0.0, None, 1.0)
    )
    assert low[0].probability < neutral[0].probability < high[0].probability < 0.4
    assert low[3].probability < high[3].probability
    assert low[1].grade_probabilities == high[1].grade_probabilities


def test_the_probability_depends_on_the_embedding_and_on_the_heights():
    network, samples = get_model().network, create_samples()
    with torch.no_grad():
        embeddings = network.compute_embeddings(network.build_inputs(samples, [None] * 5))
        height_features = create_tensor(network.classifier.compute_height_features(samples))
        complete, without_embedding, without_heights = (
            network.classifier.predict_probabilities(*inputs)
            for inputs in (
                (embeddings, height_features),
                (0 * embeddings, height_features),
                (embeddings, 0 * height_features),
            )
        )
    assert get_flags(complete) == [False, True, False, True, False]
    assert without_embedding[3].probability < complete[3].probability - 0.2
    assert without_heights[3].probability < complete[3].probability - 0.2
    assert [output.heights_probability for output in without_embedding] == [
        output.heights_probability for output in complete
    ]


def test_no_measured_height_reaches_the_shape_probability():
    def change_heights(sample):
        body = replace(sample.body, upper_mm=sample.body.upper_mm - [0, 0, 8])
        return replace(sample, body=body, expected_mm=1.2 * sample.expected_mm)

    before, after = (
        get_model().predict(create_samples()),
        get_model().predict(list(map(change_heights, create_samples()))),
    )
    assert [output.shape_probability for output in after] == [output.shape_probability for output in before]
    assert [output.shape_probability > 0.5 for output in before] == [False, True, False, True, False]
    assert all(output.heights_probability > 0.9 for output in after)


def test_the_restored_body_regains_its_height_and_an_intact_one_stays():
    def measure_anterior_wall_mm(sample, points_ras):
        right_mm, anterior_mm, superior_mm = sample.body.frame.to_local(points_ras).T
        return np.ptp(superior_mm[(np.abs(right_mm) < 8) & (anterior_mm > 0.3 * sample.body.depth_mm)])

    intact, wedge = (prediction.surfaces for prediction in get_model().predict(create_samples()[:2]))
    assert np.linalg.norm(intact.restored_points_ras - intact.key_points_ras, axis=1).max() < 1.5
    original_mm = measure_anterior_wall_mm(
        healthy := get_samples(make_phantom())[1], healthy.body.frame.to_ras(healthy.points_mm)
    )
    assert measure_anterior_wall_mm(create_samples()[1], wedge.key_points_ras) < 0.7 * original_mm
    assert measure_anterior_wall_mm(create_samples()[1], wedge.restored_points_ras) == pytest.approx(
        original_mm, rel=0.15
    )
    arch = create_samples()[1].body.frame.to_local(wedge.key_points_ras)[:, 1] < -create_samples()[1].body.depth_mm
    np.testing.assert_array_equal(wedge.restored_points_ras[arch], wedge.key_points_ras[arch])


def test_neighbors_raise_the_probability_of_a_uniform_collapse():
    with_neighbors = get_samples(make_phantom(DEFAULT_LEVELS, 1.0, L2=("crush", 0.27)))[2]
    isolated = replace(with_neighbors, above=(), below=())
    context_prediction, isolated_prediction = get_model().predict([with_neighbors, isolated])
    assert context_prediction.shape_probability > isolated_prediction.shape_probability + 0.1


def test_the_range_contains_the_probability_and_is_wider_on_thick_slices():
    masks = make_phantom(DEFAULT_LEVELS, 1.0, L1=("wedge", 0.17), L3=("biconcave", 0.12))
    widths = []
    for predictions in (
        get_model().predict(get_samples(variant)) for variant in (masks, resample_masks(masks, (1, 1, 5)))
    ):
        assert all(
            output.probability_range[0] < output.probability < output.probability_range[1] for output in predictions
        )
        assert all(sum(output.grade_probabilities) == pytest.approx(1) for output in predictions)
        widths.append(sum(high - low for low, high in (output.probability_range for output in predictions)))
    assert widths[1] > 1.2 * widths[0]


@needs_data
def test_uniform_loss_is_flagged_from_genants_cut_point_and_small_size_is_not():
    masks, levels = load_verse("014"), ["L2", "L4"]
    assert not any(get_flags(get_model().predict(get_samples(compress_heights(masks, levels, 0.15)))))
    assert get_flags(get_model().predict(get_samples(compress_heights(masks, levels, 0.32)))) == [
        False,
        True,
        False,
        True,
        False,
    ]
    assert not any(get_flags(get_model().predict(get_samples(scale_masks(masks, 0.8)))))


def test_genant_features_increase_with_every_kind_of_collapse():
    expected_mm, losses = interpolate_norm(12).heights_mm, np.linspace(0.1, 0.7, 13)[:, None, None]
    along = np.linspace(0, 1, 11)
    for profile in (1 - along, np.sin(np.pi * along), np.ones(11)):
        features = compute_genant_features(expected_mm * (1 - losses * profile), expected_mm).mean(axis=1)
        assert (np.diff(features) > 0).all()
        np.testing.assert_allclose(features[3:], losses[3:, 0, 0], atol=0.09)


def test_windows_store_each_vertebra_once():
    windows = VertebraWindows.from_samples(deepcopy(sample) for sample in create_samples())
    assert [sample.level for sample in windows.vertebrae] == list(DEFAULT_LEVELS)
    assert windows.indices[1].tolist() == [1, 1, 0, 1, 2, 3, 4]
    assert windows.present[1].tolist() == [0, 0, 1, 1, 1, 1, 1]


def test_the_shipped_file_names_no_scan_and_no_patient():
    record = read_tensors(DEFAULT_MODEL_PATH, "model file")[1]
    assert list(record["trained_on"]) == ["fingerprints"]
    assert not any(name in str(record).lower() for name in ("verse", "lumase", "s0327", "gl003"))
