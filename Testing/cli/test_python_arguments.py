import pytest
import torch

from example_studies import get_phantom
from vertebra_fracture import InputError, analyze, load_model


def test_a_torch_device_is_accepted():
    assert load_model(device=torch.device("cpu")).device == "cpu"


def test_invalid_arguments_are_rejected_with_their_cause():
    with pytest.raises(InputError, match="neither a readable file nor one of"):
        analyze(get_phantom()[0], labels=20)


def test_a_directory_without_a_ct_causes_only_a_warning(tmp_path):
    study = analyze(get_phantom()[0], ct=tmp_path, labels="verse")
    assert "the CT was left out" in study.warnings[0]
    assert study.category == "fracture"
