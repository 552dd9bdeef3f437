"""Every network keeps its tensors on one device, and its operation count does not depend on the batch size."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

import pretend_gpu
from pretend_gpu import FakeGpuMode
from vertebra_fracture import load_model
from vertebra_fracture.models.networks.architecture import CLASSIFIER_NAMES, ENCODER_NAMES, PAIR_NAMES
from vertebra_fracture.models.networks.factory import build_network
from vertebra_fracture.models.runner import ResidentNetwork
from vertebra_fracture_train.common.presets import PRESETS
from vertebra_fracture_train.engine.loop import compute_gradients
from vertebra_fracture_train.engine.processes import ProcessGroup
from vertebra_fracture_train.objectives.classification import create_fitting_stage
from vertebra_fracture_train.training.pretrain import STAGE_FACTORIES

SMALL = PRESETS["small"].apply_overrides(points=64, pretrain_steps=3)
PRETRAININGS = {
    "conv-conv": SMALL.apply_overrides(encoder="conv", decoder="conv"),
    "graph-point": SMALL.apply_overrides(encoder="graph", decoder="point"),
    "point-pbshape": SMALL.apply_overrides(pretrain_augmentation="affine"),
    **{pair: PRESETS["default"].apply_overrides(encoder=pair) for pair in PAIR_NAMES},
}


@pytest.fixture(params=["fake", "cuda"])
def gpu(request, monkeypatch):
    """A device, and the context in which to use it."""
    if request.param == "cuda":
        if not torch.cuda.is_available():
            pytest.skip("there is no GPU")
        return torch.device("cuda"), nullcontext()
    autocast = torch.autocast
    monkeypatch.setattr(torch, "autocast", lambda _, *args, **kwargs: autocast("cpu", *args, **kwargs))
    return pretend_gpu.DEVICE, FakeGpuMode()


def compute_first_losses(create_stages, device, batch_size, counter=None):
    """Return the losses of steps 0 and 1 of each stage, and the operation and transfer counts of step 1."""
    torch.manual_seed(0)
    losses, counts = [], []
    for stage in create_stages(ProcessGroup(device)):
        stage = replace(stage, batches=replace(stage.batches, size=batch_size))
        parameters = [member for member in stage.objective.to(device).train().parameters() if member.requires_grad]
        for dropout in (member for member in stage.objective.modules() if isinstance(member, torch.nn.Dropout)):
            dropout.p = 0
        losses += [compute_gradients(stage.objective, stage, step, parameters) for step in (0, 1)]
        if counter:
            counter.operations = counter.transfers = 0
            compute_gradients(stage.objective, stage, 1, parameters)
            counts.append((counter.operations, counter.transfers))
    return losses, counts


def assert_gpu_compatible(create_stages, gpu):
    device, context = gpu
    expected, _ = compute_first_losses(create_stages, torch.device("cpu"), 2)
    with context as counter:
        (actual, counts), (_, larger_batch_counts) = (
            compute_first_losses(create_stages, device, batch_size, counter) for batch_size in (2, 5)
        )
    assert actual == pytest.approx(expected, rel=1e-3 if counter else 0.05)
    assert counts == larger_batch_counts
    assert all(operations > 50 and 1 <= transfers <= 4 for operations, transfers in counts)


@pytest.mark.parametrize("name", PRETRAININGS)
def test_pretraining(phantom_dataset, gpu, name):
    settings = PRETRAININGS[name].apply_overrides(precision="full")

    def create_stages(processes):
        network = build_network(replace(settings.architecture, classifier=None))
        return STAGE_FACTORIES[settings.decoder](network, phantom_dataset.select_assessed(), settings, processes)

    assert_gpu_compatible(create_stages, gpu)


@pytest.mark.parametrize(
    ("encoder", "classifier", "frozen"),
    [("image", "mlp", False), ("point", "graded", False), *(("point", name, True) for name in CLASSIFIER_NAMES)],
)
def test_fitting(phantom_dataset, gpu, encoder, classifier, frozen):
    settings = SMALL.apply_overrides(encoder=encoder, classifier=classifier, fit_copies=2, precision="full")
    graded = phantom_dataset.select_assessed().filter_records(lambda record: record.grade is not None)

    def create_stages(processes):
        network = build_network(replace(settings.architecture, decoder=None))
        return [create_fitting_stage(network, graded, settings, processes, frozen)]

    assert_gpu_compatible(create_stages, gpu)


@pytest.mark.parametrize("encoder", [*ENCODER_NAMES, "default"])
def test_prediction(phantom_dataset, scan, gpu, encoder):
    device, context = gpu
    if encoder == "default":
        network = load_model(device="cpu").network
    else:
        network = build_network(SMALL.apply_overrides(encoder=encoder).architecture).eval()
    predict = partial(network.predict, [phantom_dataset.read_sample(i) for i in range(3)], [scan[1]] * 3)
    expected = predict()
    with context as counter:
        resident = ResidentNetwork(network, device)

        def embed(inputs):
            return resident.run(type(network).compute_embeddings, (inputs,))

        if counter:
            predict(embed)  # transfers the cached constants
            counter.transfers = 0
        actual = predict(embed)
    assert not counter or 2 <= counter.transfers <= 4
    for prediction, reference in zip(actual, expected, strict=True):
        assert prediction.probability == pytest.approx(reference.probability, abs=0.01)
        np.testing.assert_allclose(
            prediction.surfaces.key_points_ras, reference.surfaces.key_points_ras, atol=0.5, rtol=0
        )


def test_the_fake_gpu_rejects_mixed_devices():
    with FakeGpuMode(), pytest.raises(RuntimeError, match="two devices"):
        torch.ones(2).to(pretend_gpu.DEVICE) + torch.ones(2)
