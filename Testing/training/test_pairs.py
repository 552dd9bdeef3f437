"""Every architecture through pretrain, fit and analyze."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch

from shared_data import DATA, needs_data
from training_runs import MINIMAL_SETTINGS, read_losses
from vertebra_fracture import InputError, analyze, load_model
from vertebra_fracture.inputs import read_vertebrae
from vertebra_fracture.models.networks.architecture import DECODER_NAMES, ENCODER_NAMES
from vertebra_fracture.models.networks.factory import build_network
from vertebra_fracture.quality import measure_spine
from vertebra_fracture_train.common.presets import PRESETS
from vertebra_fracture_train.data.dataset import Record, write_dataset
from vertebra_fracture_train.training.fit import fit_model
from vertebra_fracture_train.training.pretrain import pretrain_autoencoder, read_autoencoder

SHORT_RUN = {"points": 128, "pretrain_steps": 10, "pretrain_batch_size": 2, "progress": False, "device": "cpu"}
SMALL = PRESETS["small"].apply_overrides(
    **SHORT_RUN, fit_steps=20, fit_batch_size=8, fit_learning_rate=0.001, fit_copies=4
)


@pytest.fixture(scope="module")
def real_dataset(tmp_path_factory):
    spine = measure_spine(read_vertebrae(DATA / "train/verse/sub-verse004_seg-vert_msk.nii.gz"))
    samples = {vertebra.mask.level: vertebra.sample for vertebra in spine.vertebrae}
    entries = [
        (Record("004", "004", None, level, grade), samples[level], None) for level, grade in (("L1", 3), ("L2", 0))
    ]
    return write_dataset(tmp_path_factory.mktemp("real"), entries)


@needs_data
@pytest.mark.parametrize(("encoder", "decoder"), list(product(ENCODER_NAMES[:3], DECODER_NAMES)))
def test_a_pair_learns_real_vertebrae_and_works_in_analyze(real_dataset, scan, tmp_path, encoder, decoder):
    settings = SMALL.apply_overrides(
        encoder=encoder, decoder=decoder, pretrain_augmentation="none", pretrain_chamfer_share=0
    )
    pretrain_autoencoder(real_dataset, tmp_path / "run", settings)
    losses = read_losses(tmp_path / "run")
    assert max(losses[-3:]) < 0.95 * losses[0]

    fit_model(real_dataset, tmp_path / "model", settings, tmp_path / "run")
    model = load_model(tmp_path / "model")
    frozen = read_autoencoder(tmp_path / "run")[0].encoder.state_dict()
    torch.testing.assert_close(model.network.encoder.state_dict(), frozen, rtol=0, atol=0)
    fractured, normal = model.predict([real_dataset.read_sample(0), real_dataset.read_sample(1)])
    assert normal.probability < 0.2 < 0.8 < fractured.probability == fractured.shape_probability

    surfaces = analyze(scan[0], model=model).vertebrae[1].surfaces
    key_points = None if surfaces.key_points_ras is None else len(surfaces.key_points_ras)
    assert key_points == {"conv": None, "point": 960, "pbshape": 480}[decoder]
    assert (surfaces.key_values is not None, surfaces.render_patch is None) == (
        decoder == "pbshape",
        decoder == "point",
    )


@needs_data
def test_the_papers_preset_trains_at_its_own_size(real_dataset, tmp_path):
    settings = PRESETS["paper"].apply_overrides(**SHORT_RUN, restarts=0, pretrain_augmentation="none")
    pretrain_autoencoder(real_dataset, tmp_path, settings)
    assert max(read_losses(tmp_path)[-3:]) < 0.95 * read_losses(tmp_path)[0]


def test_the_body_region_ignores_arch_and_size_and_renders_the_whole_vertebra(phantom_dataset):
    network, sample = (
        build_network(SMALL.apply_overrides(points=2048).architecture).eval(),
        phantom_dataset.read_sample(0),
    )
    body = sample.body
    in_arch = sample.points_mm[:, 1] < -body.depth_mm
    larger = replace(body, width_mm=2 * body.width_mm, depth_mm=2 * body.depth_mm)
    variants = [
        replace(sample, points_mm=sample.points_mm[~in_arch]),
        replace(sample, body=larger, points_mm=2 * sample.points_mm),
    ]
    inputs = network.build_inputs([sample, *variants], [None] * 3)
    torch.testing.assert_close(inputs.points_mm, inputs.points_mm[:1].expand(3, -1, -1))
    patch = network.predict([sample], [None])[0].surfaces.render_patch()
    assert np.median(patch.sample(body.frame.to_ras(sample.points_mm[in_arch]))) > 0.5


@pytest.mark.parametrize("encoder", ENCODER_NAMES)
def test_an_end_to_end_baseline_learns_and_works_in_analyze(phantom_dataset, scan, tmp_path, encoder):
    steps = 100 if encoder in ("graph", "point") else 30  # their running statistics must converge
    fit_model(
        phantom_dataset,
        tmp_path / "model",
        SMALL.apply_overrides(encoder=encoder, points=64, fit_batch_size=4, fit_steps=steps),
    )
    healthy, collapsed, _ = analyze(scan[0], ct=scan[1], model=tmp_path / "model").vertebrae
    assert healthy.probability < 0.3 < 0.7 < collapsed.probability
    assert (collapsed.surfaces.key_points_ras, collapsed.surfaces.render_patch) == (None, None)
    if encoder == "image":
        with pytest.raises(InputError, match="needs the CT"):
            analyze(scan[0], model=tmp_path / "model")


@pytest.mark.parametrize(
    ("device", "encoder", "decoder"),  # bfloat16 convolutions are slow on most CPUs
    [("cpu", "point", "point"), ("cpu", "graph", "pbshape"), ("cuda", "conv", "conv"), ("cuda", "graph", "point")],
)
def test_mixed_precision_gives_nearly_the_same_loss(phantom_dataset, tmp_path, encoder, decoder, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    settings = MINIMAL_SETTINGS.apply_overrides(encoder=encoder, decoder=decoder, pretrain_steps=1, device=device)
    for precision in ("mixed", "full"):
        pretrain_autoencoder(
            phantom_dataset.filter_records(lambda record: record.grade == 0),
            tmp_path / precision,
            settings.apply_overrides(precision=precision),
        )
    mixed, full = read_losses(tmp_path / "mixed"), read_losses(tmp_path / "full")
    assert mixed != full
    assert mixed == pytest.approx(full, rel=0.1)
