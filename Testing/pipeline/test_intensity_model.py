import pytest

from example_studies import get_phantom
from vertebra_fracture import InputError, analyze
from vertebra_fracture.core.volume import Volume
from vertebra_fracture.models.model_file import ModelMetadata, TrainingProvenance, write_network
from vertebra_fracture.models.networks.architecture import Architecture
from vertebra_fracture.models.networks.factory import build_network


def test_intensity_model_rejects_unusable_ct(tmp_path):
    network = build_network(Architecture("image", None, "mlp", "narrow", 64))
    write_network(tmp_path / "model", network, ModelMetadata("image", TrainingProvenance()))
    spine, ct = get_phantom()
    assert not any(finding.reason for finding in analyze(spine, ct, "verse", tmp_path / "model").vertebrae)
    for unusable_ct, cause in [
        (ct.crop((slice(None), slice(None), slice(ct.voxels.shape[2] // 2))), "does not cover"),
        (Volume(ct.voxels + 1024, ct.ijk_to_ras), "not in Hounsfield units"),
    ]:
        with pytest.raises(InputError, match=f"reads CT intensities.*{cause}"):
            analyze(spine, unusable_ct, "verse", tmp_path / "model")
