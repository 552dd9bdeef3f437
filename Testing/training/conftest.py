import pytest

from vertebra_fracture.inputs import read_vertebrae
from vertebra_fracture.inputs.phantom import make_synthetic_ct, make_synthetic_spine
from vertebra_fracture.models.networks.grid import sample_intensity_patch
from vertebra_fracture.quality import measure_spine
from vertebra_fracture_train.data.dataset import Record, write_dataset


@pytest.fixture(scope="session")
def scan():
    """A phantom mask, whose L1 is collapsed, and its CT."""
    mask = make_synthetic_spine(("T12", "L1", "L2"), {"L1": ("wedge", 0.5)}, spacing_mm=1.5)
    return mask, make_synthetic_ct(mask)


@pytest.fixture(scope="session")
def phantom_dataset(scan, tmp_path_factory):
    mask, ct = scan
    samples = [vertebra.sample for vertebra in measure_spine(read_vertebrae(mask)).vertebrae]
    entries = [
        (
            Record("scan", f"patient {grade}", None, sample.level, grade),
            sample,
            sample_intensity_patch(ct, sample.body.frame),
        )
        for sample, grade in zip(samples, (0, 3, None), strict=True)
    ]
    entries.append((Record("scan", "patient cut", None, "L3", 3, reason="cut"), None, None))
    return write_dataset(tmp_path_factory.mktemp("phantoms"), entries)
