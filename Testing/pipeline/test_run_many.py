import pytest

from graded_phantoms import create_spine
from vertebra_fracture import InputError, Pipeline


def test_run_many_yields_in_order_until_an_input_is_invalid(tmp_path):
    pipeline, spines = Pipeline(), [create_spine(0.5), create_spine(0.0)]
    studies = pipeline.run_many([*spines, tmp_path / "absent.nii.gz"], labels="verse")
    assert [next(studies) for _ in spines] == [pipeline.run(spine, labels="verse") for spine in spines]
    with pytest.raises(InputError, match="absent"):
        next(studies)
