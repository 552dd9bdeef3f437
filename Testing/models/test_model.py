import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from scipy import ndimage
from scipy.spatial import KDTree

from digests import hash_file
from vertebra_fracture import InputError
from vertebra_fracture.inputs import read_vertebrae
from vertebra_fracture.inputs.phantom import make_synthetic_spine
from vertebra_fracture.models import DEFAULT_MODEL_PATH, load_model
from vertebra_fracture.models.model_file import METADATA_KEY, read_tensors, write_tensors
from vertebra_fracture.quality import measure_spine

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture(scope="module")
def samples():
    spine = make_synthetic_spine(("T12", "L1", "L2"), {"L1": ("wedge", 0.5)})
    return [vertebra.sample for vertebra in measure_spine(read_vertebrae(spine)).vertebrae]


@pytest.fixture(scope="module")
def model():
    return load_model(device="cpu")


def assert_close(actual, expected, probability=1e-4, mm=0.01):
    for prediction, reference in zip(actual, expected, strict=True):
        assert prediction.probability == pytest.approx(reference.probability, abs=probability)
        np.testing.assert_allclose(
            prediction.surfaces.key_points_ras, reference.surfaces.key_points_ras, atol=mm, rtol=0
        )


def test_the_default_model_reports_its_hash_and_device(model):
    assert model.identity.sha256 == hash_file(DEFAULT_MODEL_PATH)
    assert (model.device, model.warnings) == ("cpu", ())


def test_predictions_repeat_and_depend_on_neither_the_batch_nor_the_order_of_points(model, samples):
    batch_predictions = model.predict(samples)
    assert_close(model.predict(samples), batch_predictions, probability=0, mm=0)
    single_predictions = [model.predict([replace(sample, points_mm=sample.points_mm[::-1])])[0] for sample in samples]
    assert_close(single_predictions, batch_predictions)
    assert model.predict([]) == []


def test_key_points_and_the_patch_lie_on_the_vertebra(model, samples):
    for sample, prediction in zip(samples, model.predict(samples), strict=True):
        surfaces = prediction.surfaces
        assert KDTree(surfaces.points_ras).query(surfaces.key_points_ras)[0].mean() < 1.5
        assert KDTree(surfaces.key_points_ras).query(surfaces.points_ras)[0].mean() < 2
        patch = surfaces.render_patch()
        regions, _ = ndimage.label(patch.voxels < 0.4 * np.median(patch.sample(surfaces.points_ras)))
        center = tuple(patch.to_ijk(sample.body.frame.center_ras).round().astype(int))
        assert regions[center] not in (0, regions[0, 0, 0]), "the shell encloses the body's centre"


def test_prediction_and_rendering_use_one_thread(model, samples, monkeypatch):
    thread_counts, bmm = [], torch.bmm
    monkeypatch.setattr(torch, "bmm", lambda *a, **k: thread_counts.append(torch.get_num_threads()) or bmm(*a, **k))
    torch.set_num_threads(2)
    with torch.nn.modules.module.register_module_forward_hook(lambda *_: thread_counts.append(torch.get_num_threads())):
        (prediction,) = model.predict(samples[:1])
        prediction_call_count = len(thread_counts)
        prediction.surfaces.render_patch()
    assert 0 < prediction_call_count < len(thread_counts) and set(thread_counts) == {1}
    assert torch.get_num_threads() == 2


def test_a_gpu_that_cannot_be_used_falls_back_with_a_message(model, samples):
    fallback_model = load_model(device="cuda:99")
    assert fallback_model.device == "cpu"
    assert "the GPU (cuda:99) failed, so the CPU is used" in fallback_model.warnings[0]
    assert_close(fallback_model.predict(samples), model.predict(samples))


@needs_gpu
def test_the_gpu_agrees_with_the_cpu(model, samples):
    gpu_model = load_model()
    assert_close(gpu_model.predict(samples), model.predict(samples), probability=0.01, mm=0.2)
    assert gpu_model.device == "cuda"


def test_an_unknown_device_is_refused():
    with pytest.raises(InputError, match="unknown device 'gpu0'"):
        load_model(device="gpu0")


def flip_bit(content):
    return content[:-999] + bytes([content[-999] ^ 1]) + content[-998:]


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda content: b"", "damaged"),
        (lambda content: content[: len(content) // 2], "damaged"),
        (lambda content: pickle.dumps({"weights": [1.0]}), "not a safetensors file"),
        (flip_bit, "does not match its checksum"),
        (lambda content: content.replace(b"threshold", b"thresholt"), "does not match its checksum"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, corrupt, message):
    (tmp_path / "model").write_bytes(corrupt(DEFAULT_MODEL_PATH.read_bytes()))
    with pytest.raises(InputError, match=message):
        load_model(tmp_path / "model")


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        (None, "not a VertebraFracture model"),
        ({METADATA_KEY: "{"}, "damaged"),
        ({METADATA_KEY: json.dumps({"format": 99})}, "update"),
    ],
)
def test_a_foreign_or_newer_file_is_refused(tmp_path, metadata, message):
    save_file({"weight": torch.ones(2)}, tmp_path / "model", metadata)
    with pytest.raises(InputError, match=message):
        load_model(tmp_path / "model")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors, record: record.update(preprocessing=99), "preprocessing version 99"),
        (lambda tensors, record: record.update(threshold=7), "threshold=7.0 is not between 0 and 1"),
        (lambda tensors, record: record["architecture"].update(encoder="mesh"), "unknown encoder 'mesh'"),
        (lambda tensors, record: record.pop("architecture"), "do not match"),
        (lambda tensors, record: tensors.pop("decoder.shape.logits"), "do not match"),
        (lambda tensors, record: tensors["decoder.shape.logits"].fill_(torch.nan), "not finite"),
    ],
)
def test_a_file_with_a_valid_checksum_and_invalid_content_is_rejected(tmp_path, change, message):
    tensors, record = read_tensors(DEFAULT_MODEL_PATH, "model file")
    change(tensors, record)
    write_tensors(tmp_path / "model", tensors, record)
    with pytest.raises(InputError, match=message):
        load_model(tmp_path / "model")


def test_a_missing_file_and_a_directory_are_rejected(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        load_model(tmp_path / "model")
    with pytest.raises(InputError, match="is not a file"):
        load_model(tmp_path)
