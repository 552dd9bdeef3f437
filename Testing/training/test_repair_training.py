"""The training command of the repair network."""

import torch

from vertebra_fracture.inputs import write_nifti
from vertebra_fracture.inputs.phantom import make_synthetic_spine
from vertebra_fracture.models.repair_network import DEFAULT_REPAIR_WEIGHTS, load_repair_network
from vertebra_fracture_train.repair.__main__ import main


def test_command_updates_initial_weights(tmp_path):
    (tmp_path / "masks").mkdir()
    write_nifti(make_synthetic_spine(("L1", "L2"), {}, 2.0), tmp_path / "masks/phantom_seg.nii.gz")
    output_path = tmp_path / "repair.safetensors"
    arguments = [tmp_path / "masks", "--output", output_path, "--initial", DEFAULT_REPAIR_WEIGHTS, "--labels", "verse"]
    assert main([*map(str, arguments), "--steps", "3", "--batch-size", "2", "--learning-rate", "0.01"]) == 0
    initial, trained = (
        load_repair_network(path).encode_fine[0].weight for path in (DEFAULT_REPAIR_WEIGHTS, output_path)
    )
    assert torch.isfinite(trained).all()
    assert 0 < (trained - initial).abs().max() < 0.05
