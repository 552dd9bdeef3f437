"""Training of the built-in segmenter for a few steps, on synthetic scans."""

import json

import numpy as np
import pytest
import torch

from vertebra_fracture import Pipeline
from vertebra_fracture.ct import BUILTIN, find_builtin_weights
from vertebra_fracture.ct.builtin import Output, load_network
from vertebra_fracture.inputs import make_synthetic_ct, make_synthetic_spine, write_nifti
from vertebra_fracture.inputs.labelmap import split_labels
from vertebra_fracture.inputs.phantom import VERSE_NUMBERS
from vertebra_fracture_train.cli import main
from vertebra_fracture_train.segmenter.builtin import training
from vertebra_fracture_train.segmenter.builtin.cases import Layer
from vertebra_fracture_train.segmenter.builtin.deformation import collapse_body
from vertebra_fracture_train.segmenter.builtin.patch import RandomSource
from vertebra_fracture_train.segmenter.builtin.sampling import PatchSampler
from vertebra_fracture_train.segmenter.builtin.targets import create_case

LEVELS = ["T12", "L1", "L2"]
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def spine():
    return make_synthetic_spine(LEVELS, {}, 1.5)


@pytest.fixture(scope="module")
def cases(spine):
    masks = split_labels(spine, "verse")
    return [create_case(masks, make_synthetic_ct(spine)), create_case(masks, None)]


def test_a_case_has_a_core_per_body_and_ignores_the_column_beyond_its_labels(cases):
    for case in cases:
        center_bits = case.layers[tuple(np.rint(case.centers_mm.T / case.spacing_mm).astype(int))]
        assert (center_bits >> Layer.CORE & 1).tolist() == [1, 1, 1]
        assert (case.layers >> Layer.IGNORED & 1).any() == case.has_ct
        assert (case.layers >> Layer.RIB & 1).any() != case.has_ct


def test_augmented_images_stay_aligned_with_their_targets(cases):
    inputs, targets, weights = PatchSampler(cases, (32, 40, 32), 0, CPU).draw_batch(48)
    assert inputs.isfinite().all() and targets.min() >= 0 and targets.max() < 1.001 and weights.min() > -0.001
    vertebra, image = targets[:, Output.VERTEBRA], inputs[:, 1]
    inside_mean = (image * vertebra).sum() / vertebra.sum()
    for axis in (1, 2, 3):
        for shift in (-1, 1):
            assert inside_mean > (image.roll(shift, axis) * vertebra).sum() / vertebra.sum()


def test_a_simulated_collapse_lowers_the_body_without_folding(cases):
    case, heights_mm = cases[0], np.linspace(-40, 40, 161)
    line_mm = case.centers_mm[1, :, None] + case.axes[1, 2, :, None] * heights_mm
    for seed in range(20):
        positions_mm = torch.tensor(line_mm, dtype=torch.float32).view(3, 1, 1, -1)
        source_mm = collapse_body(positions_mm, case, 1, RandomSource(seed, CPU)).view(3, -1).numpy()
        source_heights_mm = case.axes[1, 2] @ (source_mm - case.centers_mm[1, :, None])
        assert (np.diff(source_heights_mm) > 0).all()
        half_height_mm = case.half_sizes_mm[1, 2]
        assert (np.abs(source_heights_mm) < half_height_mm).sum() < (np.abs(heights_mm) < half_height_mm).sum()


def test_fine_tuning_resumes_scores_a_held_out_patient_and_gives_a_segmenter(spine, tmp_path, monkeypatch, capsys):
    def interrupt(message):
        if message.startswith("Step 1,"):
            raise KeyboardInterrupt

    scans, output = tmp_path / "scans", tmp_path / "model"
    for name in ("anna", "ben", "cleo"):
        write_nifti(spine, scans / f"{name}_seg.nii.gz", {VERSE_NUMBERS[level]: level for level in LEVELS})
    for name in ("anna", "ben"):
        write_nifti(make_synthetic_ct(spine), scans / f"{name}_ct.nii.gz")
    command = ["segmenter", str(scans), "--output", str(output), "--backend", "builtin", "--preset", "small"]
    command += ["--held-out", "ben", "--device", "cpu", "--steps", "2"]
    monkeypatch.setattr(training, "CHECKPOINT_INTERVAL_S", 0)
    with monkeypatch.context() as patch:
        patch.setattr("vertebra_fracture.cli.console.print_progress", interrupt)
        assert main(command) == 1
    assert main([*command[:-1], "3"]) == 2
    assert main(command) == 0
    messages = capsys.readouterr().err
    assert "holds a segmenter that" in messages and "Step 2," in messages and "Step 1," not in messages

    network, provenance = load_network(output / "segmenter.safetensors")
    assert (provenance["ct_count"], provenance["mask_only_count"]) == (1, 1)
    change = network.head.weight - load_network(find_builtin_weights(BUILTIN))[0].head.weight
    assert 0 < change.abs().max() < 0.02
    assert not (output / "work").exists()
    assert list(json.loads((tmp_path / "model_held_out" / "scores.json").read_text())["scans"]) == ["ben"]
    assert Pipeline(segmenter=output).run(scans / "ben_ct.nii.gz").segmenter == "builtin (retrained)"


@pytest.mark.parametrize("options", [["--minutes", "5"], ["--backend", "builtin", "--spacing", "2"]])
def test_an_option_of_the_other_backend_is_rejected(tmp_path, options, capsys):
    assert main(["segmenter", str(tmp_path / "scans"), "--output", str(tmp_path / "model"), *options]) == 2
    assert options[-2] in capsys.readouterr().err
